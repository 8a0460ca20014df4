"""Structured output: asking for it, and finding it in an answer. It is plain text to every SDK and provider."""

import json
import re
from typing import Any

from pydantic_core import from_json

from commonadk_protocol.conversation import ANSWER_AGAIN

from ..project.json_schema import BrokenReference, Schema, misfits

_FENCED = re.compile(r"^[ \t]*```[\w-]*[ \t]*\r?\n(.*?)\n[ \t]*```[ \t\r]*$", re.DOTALL | re.MULTILINE)
_MAX_FENCES = 100
_MAX_PROBLEMS = 5


def asking_for(schema: Schema | None, instructions: str) -> str:
    if schema is None:
        return instructions
    demand = "Give your final answer as JSON alone, with no text around it. It must fit this JSON Schema:"
    return f"{instructions}\n\n{demand}\n{json.dumps(schema, ensure_ascii=False)}".lstrip("\n")


def json_in(answer: str) -> str:
    """The answer itself or, as models often write it, its one fenced block. Raises ValueError."""
    text = answer.strip()
    try:
        _parse(text)
    except ValueError:
        if text.count("```") > _MAX_FENCES or len(blocks := _FENCED.findall(text)) != 1:
            raise
        _parse(text := blocks[0].strip())
    return text


def problem_with(text: str, schema: Schema) -> str | None:
    try:
        found = misfits(schema, _parse(text), _MAX_PROBLEMS)
    except BrokenReference:
        return "it cannot be checked: it is nested too deeply, or the schema has a broken `$ref`"
    return "; ".join(f"{misfit.json_path}: {_brief(misfit.message)}" for misfit in found) or None


def correction(problem: str) -> str:
    return f"{ANSWER_AGAIN}: {problem}\nAnswer again, with JSON alone that fits the schema."


def _brief(message: str) -> str:
    return message if len(message) <= 300 else f"{message[:150]}...{message[-150:]}"  # the value comes first


def _parse(text: str) -> Any:
    try:
        json.dumps(value := from_json(text, allow_inf_nan=False), allow_nan=False)  # 1e999 is read as infinity
    except ValueError as error:
        raise ValueError(f"it is not valid JSON: {error}") from None
    return value
