"""What a tool may know of its run. A model never sees it, and cannot set it."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .files import File

MAX_JSON_BYTES = 2**20
"""For a run's `values`, and for a session's `state`."""

_MAX_DEPTH = 64

current_context: ContextVar["Context | None"] = ContextVar("current_context", default=None)


@dataclass(kw_only=True)
class Context:
    """A tool gets one by having a parameter of this type. A unit test makes its own."""

    user: str | None = None
    """Whom the run is for, if its caller has said."""
    session: str | None = None
    run_id: str = ""
    call_id: str = ""
    """No other call has it, and it is the same when this call runs again after a crash."""
    values: dict[str, Any] = field(default_factory=dict, repr=False)
    """What the run's caller has passed."""
    state: dict[str, Any] = field(default_factory=dict, repr=False)
    """JSON that the crew shares within a session. Changes are kept with the call's result, unless it raises."""
    files: list[File] = field(default_factory=list, repr=False)
    """The files of the agent's conversation, oldest first."""

    if not TYPE_CHECKING:  # which would then take any name for a field

        def __getattr__(self, name: str) -> Any:
            hint = "; a tool has it only if its own source reads that, or passes its Context on" * (name == "state")
            raise AttributeError(f"this Context has no `{name}`{hint}")

    @classmethod
    def current(cls) -> "Context":
        """The context of the existing agent whose code is running."""
        if (context := current_context.get()) is None:
            raise RuntimeError("there is a current Context only within an existing agent's run; a tool takes one")
        return context

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
        """It has no JSON Schema, so that no SDK can offer its fields to a model as arguments."""
        from pydantic_core import core_schema

        return core_schema.is_instance_schema(cls)


def as_json(what: str, value: Any) -> str:
    """`values` or `state` as JSON text. Raises ValueError."""
    import json

    if not isinstance(value, dict):
        raise ValueError(f"{what} must be a mapping, not {type(value).__name__}")
    try:
        text = json.dumps(value, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{what} cannot be written as JSON: {error}") from None
    if len(text) > MAX_JSON_BYTES:
        raise ValueError(f"{what} is over the limit of {MAX_JSON_BYTES >> 20} MiB of JSON")
    level: list[Any] = [value]
    for _ in range(_MAX_DEPTH):
        keys = (key for each in level if isinstance(each, dict) for key in each)
        if odd := next((type(key) for key in keys if not isinstance(key, str)), None):  # JSON would make it text
            raise ValueError(f"{what} has a key of type {odd.__name__}; JSON's keys are text")
        inner = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        if not (level := [item for item in inner if isinstance(item, dict | list | tuple)]):
            return text
    raise ValueError(f"{what} is nested more than {_MAX_DEPTH} levels deep")
