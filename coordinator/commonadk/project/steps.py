"""A flow's `steps:`, key by key. Each key's docstring goes into the editors' schemas and the manual."""

import keyword
import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from .expressions import expressions_in
from .files.fields import Condition, Integer, Name, Section

_GROUPS = ("parallel", "loop", "steps")


def _template(given: Any) -> Any:
    list(expressions_in(given))
    return given


class FlowStep(Section):
    run: Name | None = None
    """The agent, function or flow to run. Its name alone is short for this."""
    input: Annotated[JsonValue, AfterValidator(_template)] = None
    """What it is given in place of the prompt and the results so far. Each `${EXPRESSION}` is filled in."""
    as_: Name | None = Field(None, alias="as")
    """The name of its result, if not the agent's."""
    parallel: list["FlowStep"] = []
    """Steps that run at the same time."""
    loop: list["FlowStep"] = []
    """Steps that run in order, again and again."""
    steps: list["FlowStep"] = []
    """Steps that run in order, as one branch of `parallel` or under one `if`. A plain list is short for this."""
    if_: Condition | None = Field(None, alias="if")
    """An expression. The step is skipped unless it is true."""
    until: Condition | None = None
    """For a loop: an expression that ends it. It is checked after each round."""
    max: Annotated[Integer, Field(gt=0, le=1_000)] | None = None
    """For a loop: how many rounds it may have; 1,000 at most."""
    on_max: Literal["fail", "continue"] = "fail"
    """For a loop: what the flow does if `until` is still false after `max` rounds."""

    @model_validator(mode="before")
    @classmethod
    def _written_out(cls, given: Any) -> Any:
        if isinstance(given, dict):
            if empty := next((key for key in ("if", "until") if given.get(key, "") is None), None):
                raise ValueError(f"`{empty}` is empty")
            return {
                key: [value] if key in _GROUPS and isinstance(value, str) else value for key, value in given.items()
            }
        return {"run": given} if isinstance(given, str) else {"steps": given} if isinstance(given, list) else given

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if len(kinds := [key for key in ("run", *_GROUPS) if getattr(self, key)]) != 1:
            raise ValueError("a step has exactly one of `run`, `parallel`, `loop` and `steps`")
        if not self.run and (self.as_ or self.input is not None):
            raise ValueError(f"`input` and `as` go with `run`, and not with `{kinds[0]}`")
        if not self.loop and (self.until or self.max or self.on_max != "fail"):
            raise ValueError(f"`until`, `max` and `on_max` go with `loop`, and not with `{kinds[0]}`")
        if self.loop and not self.max:
            raise ValueError("a loop needs `max`, the number of rounds that it may have")
        if self.loop and not self.until and self.on_max == "fail":
            raise ValueError("a loop needs `until`, or else `on_max: continue` to run all of its rounds")
        return self

    @property
    def inner(self) -> list["FlowStep"]:
        return self.parallel or self.loop or self.steps

    @property
    def name(self) -> str:
        """Of its result, as expressions write it. For a group, that of its first step."""
        if not self.run:
            return self.inner[0].name
        name = re.sub(r"^(?=\d)|\W", "_", self.as_ or self.run)
        return name + "_" * keyword.iskeyword(name)


def runs_in(steps: Iterable[FlowStep]) -> Iterator[FlowStep]:
    """The steps that have `run`, however deep."""
    for step in steps:
        yield from [step] if step.run else runs_in(step.inner)


def members_of(steps: Iterable[FlowStep]) -> list[str]:
    return [*dict.fromkeys(step.run for step in runs_in(steps) if step.run)]
