"""What happens in a run. The stored kinds have exactly the fields that commonadk 0.0.2 reads."""

import itertools
import json
import time
from dataclasses import dataclass, field
from typing import Any, ClassVar

next_seq = itertools.count(1).__next__
"""For events made by hand. A run numbers its own."""


@dataclass(frozen=True, kw_only=True)
class Event:
    kind: ClassVar[str]
    seq: int = field(default_factory=next_seq)
    ts: float = field(default_factory=time.time)
    run_id: str

    def to_dict(self) -> dict[str, Any]:
        return {"type": self.kind, **vars(self)}


@dataclass(frozen=True, kw_only=True)
class RunStarted(Event):
    kind = "run_started"
    target: str
    agent_name: str
    prompt: str
    session_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class AgentStarted(Event):
    kind = "agent_started"
    agent_name: str


@dataclass(frozen=True, kw_only=True)
class AgentFinished(Event):
    kind = "agent_finished"
    agent_name: str
    output_summary: str | None = None


@dataclass(frozen=True, kw_only=True)
class TextDelta(Event):
    """A piece of a model's text, streamed and never stored. `turn` tells parallel speakers apart."""

    kind = "text_delta"
    agent_name: str
    turn: int
    text: str


@dataclass(frozen=True, kw_only=True)
class LLMCall(Event):
    kind = "llm_call"
    agent_name: str | None = None
    model: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    cost_usd: float | None = None
    duration_ms: float | None = None


@dataclass(frozen=True, kw_only=True)
class ToolCall(Event):
    kind = "tool_call"
    agent_name: str
    tool_name: str
    arguments: dict[str, Any] | None = None
    result_summary: str | None = None
    duration_ms: float | None = None
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class Transfer(Event):
    kind = "transfer"
    from_agent: str
    to_agent: str
    transfer_kind: str


@dataclass(frozen=True, kw_only=True)
class RunFinished(Event):
    kind = "run_finished"
    final_text: str | None = None
    total_prompt_tokens: int | None = None
    total_completion_tokens: int | None = None
    total_tokens: int | None = None
    total_cost_usd: float | None = None
    duration_ms: float | None = None
    usage_complete: bool = True


@dataclass(frozen=True, kw_only=True)
class RunError(Event):
    kind = "run_error"
    message: str
    error_type: str


@dataclass(frozen=True, kw_only=True)
class RunWaiting(Event):
    """The run has paused for a person. Streamed and never stored, as the run goes on later."""

    kind = "run_waiting"
    requests: list[dict[str, Any]]


_KINDS = {cls.kind: cls for cls in Event.__subclasses__()}


def event_from_dict(data: dict[str, Any]) -> Event:
    fields = dict(data)
    kind = fields.pop("type", None)
    if kind not in _KINDS:
        raise ValueError(f"unknown event type {kind!r}")
    return _KINDS[kind](**fields)


_AS_JSON = {ToolCall.kind: "arguments", RunWaiting.kind: "requests"}  # msgpack cannot carry every JSON number
_as_json = json.JSONEncoder(ensure_ascii=False).encode


def to_wire(event: Event) -> dict[str, Any]:
    data = event.to_dict()
    if name := _AS_JSON.get(event.kind):
        data[name] = _as_json(data[name])
    return data


def from_wire(data: dict[str, Any]) -> Event:
    """It has every field, so the constructor, which for a frozen class is slow, has nothing to add."""
    event = object.__new__(_KINDS[data["type"]])
    fields = vars(event)
    fields.update(data)
    if name := _AS_JSON.get(fields.pop("type")):
        fields[name] = json.loads(fields[name])
    return event


def ms_since(start: float) -> float:
    """A `duration_ms`, from a reading of `time.perf_counter()`."""
    return round((time.perf_counter() - start) * 1000, 3)
