"""Structured output: asking for it, and finding it in an answer. It is plain text to every SDK and provider."""

import contextlib
import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from pydantic_core import from_json

from commonadk.engine.services import Checker
from commonadk.project.schemas.json_schema import Schema, Uncheckable, frozen
from commonadk_protocol.conversation import ANSWER_AGAIN

_REASONING = re.compile(
    r"[<\[](/?)(think|thinking|thought|reasoning|reflection|scratchpad|analysis(?=>))[>\]]", re.IGNORECASE
)
_FENCED = re.compile(r"^[ \t]*```([\w-]*)[ \t]*\r?\n(.*?)\n[ \t]*```[ \t\r]*$", re.DOTALL | re.MULTILINE)
_WITHIN_A_STRING = re.compile(r'\s*+(?:[^"{\[]*+[{\[][^"]*+)?(?:"(?:[^"\\]|\\.)*+"[^"]*+)*+"(?:[^"\\]|\\.)*+')
_TAGGED = re.compile(r"<(answer|json|output|result)>(.*)</\1>", re.DOTALL)
_OPENING = re.compile(r"""\{\s*+(?:["'}]|\w++\s*+:)|\[\s*+[\]\[{"\d-]""")  # and not a {name} or a [link]
_MAX_PLACES = 100


def asking_for(schema: Schema | None, instructions: str) -> str:
    if schema is None:
        return instructions
    demand = "Give your final answer as JSON alone, with no text around it. It must fit this JSON Schema:"
    return f"{instructions}\n\n{demand}\n{json.dumps(schema, ensure_ascii=False)}".lstrip("\n")


def json_in(answer: str, schema: Schema) -> str:
    """The answer itself or else the one JSON value in it, apart from reasoning and the schema. Raises ValueError."""
    with contextlib.suppress(ValueError):
        return _sound(answer)
    text = _without_reasoning(answer).strip()
    try:
        return _sound(tagged[2] if (tagged := _TAGGED.fullmatch(text)) else text)
    except ValueError:
        if text.count("```") > _MAX_PLACES or not (
            found := [each for each in _values_in(text) if _parse(each) != schema]
        ):
            raise
    if len({frozen(_parse(each)) for each in found}) > 1:
        raise ValueError("it holds several JSON values that differ")
    return found[-1]


async def problem_with(text: str, schema: Schema, checker: Checker) -> str | None:
    try:
        return "; ".join(f"{misfit.path}: {misfit.message}" for misfit in await checker.check(schema, text)) or None
    except Uncheckable as error:
        return f"it {error}"


def correction(problem: str) -> str:
    return f"{ANSWER_AGAIN}: {problem}\nAnswer again, with JSON alone that fits the schema."


def _without_reasoning(text: str) -> str:
    """Some servers leave the opening tag out. Reasoning that never ends has no answer after it."""
    kept, start, opened = [], 0, None
    for number, tag in enumerate(islice(_REASONING.finditer(text), _MAX_PLACES)):
        line = max(text.rfind("\n", start, tag.start()), start)
        if opened is None and _WITHIN_A_STRING.fullmatch(text, line, tag.start()):
            continue
        if opened is None and not tag[1]:
            kept.append(text[start : tag.start()])
            opened = tag[2].lower()
        elif tag[1] and (opened == tag[2].lower() or not number):
            start, opened = tag.end(), None
    return "\n".join(kept if opened else [*kept, text[start:]])


def _values_in(text: str) -> Iterator[str]:
    """Raises ValueError at one that is broken, since a part of it or an earlier draft could pass for the answer."""
    parts = _FENCED.split(text)
    for language, block in zip(parts[1::3], parts[2::3], strict=True):
        if language.lower() in ("", "json", "jsonc", "json5") or _OPENING.match(block.lstrip()):
            yield _sound(block)
    prose, at = "\n".join(parts[::3]), 0
    for _ in range(_MAX_PLACES):
        if not (opening := _OPENING.search(prose, at)):
            return
        start = opening.start()
        try:
            at = json.JSONDecoder().raw_decode(prose, start)[1]
        except (ValueError, RecursionError) as error:
            raise ValueError(f"it is not valid JSON: {error}") from None
        before = prose[prose.rfind("\n", 0, start) + 1 : start].rstrip(" \t*")
        if prose[start] == "{" or before[-1:] in ("", ":", "`", ">") or "{" in prose[start:at]:  # and no "see [1]"
            yield _sound(prose[start:at])
    raise ValueError("it holds too many JSON values")


def _sound(text: str) -> str:
    _parse(text := text.strip())
    return text


def _parse(text: str) -> Any:
    try:
        json.dumps(value := from_json(text, allow_inf_nan=False), allow_nan=False)  # 1e999 is read as infinity
    except ValueError as error:
        raise ValueError(f"it is not valid JSON: {error}") from None
    return value
