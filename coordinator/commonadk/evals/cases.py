"""A file of cases: what to ask, and what is expected."""

import datetime
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import BeforeValidator, Field, JsonValue, PrivateAttr, model_validator

from commonadk.errors import InvalidRequest, ValidationError, suggest
from commonadk.project.files.document import Document, Key
from commonadk.project.files.fields import Name, Number, Section
from commonadk.project.files.report import Report, shown

_TEXT_KEYS = {
    "name",
    "prompt",
    "user",
    "agent",
    "equals",
    "contains",
    "not_contains",
    "matches",
    "judge",
    "deny",
    "error",
}
_DATA_KEYS = {"context", "output", "tools", "canned", "approve", "answer"}  # within these, the keys are the user's


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _call(value: Any) -> Any:
    """`name` and `{name: arguments}` are short for an ExpectedCall."""
    if isinstance(value, dict) and len(value) == 1:
        [(name, arguments)] = value.items()
        return {"name": name, "arguments": arguments}
    if isinstance(value, str):
        return {"name": value}
    raise ValueError("each must be a name, or `NAME: {ARGUMENT: VALUE}`")


def _route(value: Any) -> Any:
    if isinstance(value, dict) and value and not value.keys() & Route.model_fields.keys():
        raise ValueError(
            "must be a list, as in `[TOOL: {ARGUMENT: VALUE}]`, or have exactly, in_order, any_order or never"
        )
    return value if isinstance(value, dict) else {"in_order" if value else "exactly": _listed(value)}


def _canned(value: Any) -> Any:
    return (
        [{"tool": tool, "result": "null" if result is None else result} for tool, result in value.items()]
        if isinstance(value, dict)
        else value
    )


def _decision(value: Any) -> Any:
    if isinstance(value, dict | Decision):
        return value
    if value not in ("approve", "deny"):
        raise ValueError("each must be `approve`, `deny`, or as in `{answer: TEXT}`")
    return {"approve": {}} if value == "approve" else {"deny": ""}


Texts = Annotated[list[Name], BeforeValidator(_listed)]


class ExpectedCall(Section):
    name: Name
    arguments: dict[str, JsonValue] = {}


ExpectedCalls = Annotated[list[Annotated[ExpectedCall, BeforeValidator(_call)]], BeforeValidator(_listed)]


class Route(Section):
    exactly: ExpectedCalls | None = None
    """These and no others, in this order. Each is a name, or `TOOL: {ARGUMENT: VALUE}` with some of its arguments."""
    in_order: ExpectedCalls = []
    """These in this order, with any others between."""
    any_order: ExpectedCalls = []
    """These in any order, with any others between."""
    never: ExpectedCalls = []
    """None of these."""

    @property
    def named(self) -> list[ExpectedCall]:
        return [*(self.exactly or ()), *self.in_order, *self.any_order, *self.never]


class Expect(Section):
    status: Literal["finished", "failed", "waiting"] = "finished"
    """How the run ends. The checks of text are of the error if it is `failed`."""
    equals: str | None = None
    """The whole answer, but for spaces at its ends."""
    contains: Texts = []
    """A text that the answer has, or a list of them."""
    not_contains: Texts = []
    """A text that it does not have, or a list of them."""
    matches: re.Pattern[str] | None = None
    """A regular expression that is found in the answer."""
    output: JsonValue = None
    """The structured output, or the answer read as JSON. A mapping may have more keys than these."""
    tools: Annotated[Route, BeforeValidator(_route)] | None = None
    """The tools that are called. A list is short for `in_order`, and `[]` means none. Edges count only if named."""
    agents: Annotated[Route, BeforeValidator(_route)] | None = None
    """The agents that get a turn, in the same forms. An inner agent, `AGENT/NAME`, counts only if named."""
    max_cost_usd: Annotated[Number, Field(ge=0)] | None = None
    """The most that the model calls may cost."""
    max_seconds: Annotated[Number, Field(gt=0)] | None = None
    """The longest that the run may take, once its workers are up."""
    judge: Texts = []
    """A statement that a model must find true of the answer, or a list of them."""
    function: Annotated[list[Any], BeforeValidator(_listed)] = []
    """`module:name` of your own check, in a file beside this one, or a list of them."""

    @model_validator(mode="before")
    @classmethod
    def _has_values(cls, data: Any) -> Any:
        """Elsewhere a key without a value counts as absent. Here that would be a check that cannot fail."""
        for key in (key for key, value in data.items() if value is None) if isinstance(data, dict) else ():
            raise ValueError(f"`{key}` has no value; put a text that begins with # in quotes, and write none as []")
        return data


class Canned(Section):
    tool: Name
    """A tool, a remote agent or a plain function."""
    arguments: dict[str, JsonValue] = {}
    """It applies only to a call that has these."""
    result: JsonValue = None
    """What the call returns."""
    error: str | None = None
    """The message that it fails with instead."""

    @model_validator(mode="after")
    def _has_one_outcome(self) -> Self:
        if (self.result is None) == (self.error is None):
            raise ValueError("give either `result` or `error`")
        return self


class Decision(Section):
    approve: dict[str, JsonValue] | None = None
    """Approve, with these arguments changed. A plain `approve` changes none."""
    deny: str | None = None
    """Deny, for this reason. A plain `deny` gives none."""
    answer: JsonValue = None
    """Answer a question."""

    @model_validator(mode="after")
    def _has_one_verb(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError("give one of `approve`, `deny` and `answer`")
        return self


CannedResults = Annotated[list[Canned], BeforeValidator(_canned)]
Decisions = Annotated[list[Annotated[Decision, BeforeValidator(_decision)]], BeforeValidator(_listed)]


class CaseTurn(Section):
    prompt: str = ""
    """What to ask."""
    attach: Texts = []
    """Files to send with it, by their paths from this file."""
    decisions: Decisions = []
    """What a person says to each approval, question and review, in their order."""
    expect: Expect = Expect()
    """The checks. Without any, the run only has to finish."""


class Case(CaseTurn):
    name: str = ""
    """For the report. It is the beginning of the prompt by default."""
    turns: list[CaseTurn] = []
    """A conversation, in place of `prompt`, `attach`, `decisions` and `expect`. Each turn has those keys."""
    agent: str | None = None
    """The agent that gets the first prompt, if it is not the entry."""
    user: str | None = None
    """The Context's `user`."""
    context: dict[str, JsonValue] | None = None
    """The Context's `values`."""
    canned: CannedResults = []
    """Results that tools give without running. `TOOL: RESULT` pairs are short for a list."""

    _folder: Path = PrivateAttr(default_factory=Path)
    _judge: str | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _has_prompts(self) -> Self:
        if self.turns and (own := sorted(self.model_fields_set & CaseTurn.model_fields.keys())):
            raise ValueError(f"a case with `turns` has `{own[0]}` within each turn")
        if not all(turn.prompt.strip() for turn in self.conversation):
            raise ValueError("each turn needs a `prompt`" if self.turns else "a case needs a `prompt`, or `turns`")
        self.name = " ".join(self.name.split()) or " ".join(self.conversation[0].prompt.split())[:60]
        return self

    @property
    def conversation(self) -> list[CaseTurn]:
        return self.turns or [self]

    def __str__(self) -> str:
        return self.name


class Cases(Section):
    version: Annotated[int, Field(ge=1, le=1)] = 1
    """The file's format."""
    judge: str | None = None
    """The model that judges. It is the project's `default_model` by default."""
    canned: CannedResults = []
    """Canned results for every case. A case's own come first."""
    cases: Annotated[list[Case], Field(min_length=1)]
    """What to run."""


Given = str | os.PathLike[str] | Iterable[Case | Mapping[str, Any]]
Problems = Callable[[Case], Iterable[tuple[Key, str]]]
"""Finds what is wrong with a case, each with its place in that case."""


def read_cases(path: str | os.PathLike[str], problems: Problems = lambda case: ()) -> list[Case]:
    """The cases of a file, with what it has for all of them. Raises ValidationError."""
    text = (report := Report()).read_text(path := Path(path).expanduser())
    if text and re.match(r"(?:(?:#.*|---)?\n)*- ", text):
        raise ValidationError([f"{shown(path)}: the list of cases must be under `cases:`"])
    document = None if text is None else Document.parse(text, path, report)
    if document:
        document.data = _as_written(document, document.data, (), is_text=False, is_data=False)
    found = document and document.validate(Cases)
    report.raise_errors()
    assert document and found
    for case in found.cases:
        case.canned, case._folder, case._judge = case.canned + found.canned, path.absolute().parent, found.judge
    for key, problem in _problems(found.cases, problems):
        document.error(("cases", *key), problem)
    report.raise_errors()
    return found.cases


def cases_of(given: Given, problems: Problems) -> list[Case]:
    if isinstance(given, str | os.PathLike):
        return read_cases(given, problems)
    try:
        cases = Cases.model_validate({"cases": [given] if isinstance(given, Case | Mapping) else [*given]}).cases
    except pydantic.ValidationError as invalid:
        raise ValidationError([f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in invalid.errors()]) from None
    if errors := [f"case {cases[int(key[0])]}: {problem}" for key, problem in _problems(cases, problems)]:
        raise ValidationError(errors)
    return cases


def chosen_cases(cases: list[Case], only: Iterable[str] | str) -> list[Case]:
    """Those whose name is one of `only` or, if none is, has it."""
    names, chosen = [case.name for case in cases], set[str]()
    for word in [only] if isinstance(only, str) else only:
        if not (found := [word] if word in names else [name for name in names if word.lower() in name.lower()]):
            raise InvalidRequest(f"no case has `{word}` in its name{suggest(word, names)}")
        chosen.update(found)
    return [case for case in cases if case.name in chosen or not chosen]


def _problems(cases: list[Case], problems: Problems) -> Iterator[tuple[Key, str]]:
    counts = Counter[str]()
    for index, case in enumerate(cases):
        counts[case.name] += 1
        if counts[case.name] > 1:
            yield (index,), f"two cases are named `{case.name}`; give each a `name` of its own"
        yield from (((index, *key), problem) for key, problem in problems(case))


def _as_written(document: Document, value: Any, key: Key, is_text: bool, is_data: bool) -> Any:
    """`contains: 19.90` means that text. A date, 01234 and 12:30 are texts anywhere, whatever YAML makes of them."""

    def inner(name: Any, each: Any) -> Any:
        is_plain_answer = name == "answer" and not isinstance(each, dict | list)
        is_own_text = (name in _TEXT_KEYS or is_plain_answer) and not is_data
        return _as_written(document, each, (*key, name), is_own_text, is_data or name in _DATA_KEYS)

    if isinstance(value, dict):
        return {name: inner(name, each) for name, each in value.items()}
    if isinstance(value, list):
        return [_as_written(document, each, (*key, index), is_text, is_data) for index, each in enumerate(value)]
    if not isinstance(value, datetime.date | int | float):
        return value
    written = document.written(*key) or str(value)
    return written if is_text or isinstance(value, datetime.date) or re.search(r"^0\d|:", written) else value
