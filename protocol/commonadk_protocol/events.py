"""What happens in a run. In a trace, events have exactly the fields that commonadk 0.0.2 reads."""

import itertools
import json
import time
from dataclasses import dataclass, field
from typing import Any, ClassVar

next_seq = itertools.count(1).__next__
"""Numbers the events that are made outside a run. A run numbers its own events."""


_DETAILS = frozenset({"thread", "call", "runtime", "worker", "failed", "result", "scripted"})


def _detail(default: Any = None) -> Any:
    """Declare a field that event streams and the journal have, and that a trace file leaves out."""
    return field(default=default, compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class Event:
    kind: ClassVar[str]
    is_stored: ClassVar[bool] = True
    seq: int = field(default_factory=next_seq)
    ts: float = field(default_factory=time.time)
    run_id: str
    thread: int = _detail(0)
    """The conversation: 0 is the user's, and each delegation has another."""

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in in_full(self).items() if not (self.is_stored and name in _DETAILS)}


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
    runtime: str | None = _detail()


@dataclass(frozen=True, kw_only=True)
class AgentFinished(Event):
    kind = "agent_finished"
    agent_name: str
    output_summary: str | None = None
    failed: bool = _detail(False)


@dataclass(frozen=True, kw_only=True)
class TextDelta(Event):
    """A piece of a model's text. `turn` tells parallel speakers apart."""

    kind = "text_delta"
    is_stored = False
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
    worker: str | None = _detail()
    scripted: bool = _detail(False)
    """Whether a script or the mock's echo answered. Such a call has no cost."""

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | ({"scripted": True} if self.scripted else {})


@dataclass(frozen=True, kw_only=True)
class ToolRequested(Event):
    """A model has asked for a tool call. The ToolCall event with the same `call` reports how it ended."""

    kind = "tool_requested"
    is_stored = False
    agent_name: str
    tool_name: str
    arguments: dict[str, Any]
    call: int


@dataclass(frozen=True, kw_only=True)
class ToolCall(Event):
    kind = "tool_call"
    agent_name: str
    tool_name: str
    arguments: dict[str, Any] | None = None
    result_summary: str | None = None
    duration_ms: float | None = None
    error: str | None = None
    call: int | None = _detail()
    worker: str | None = _detail()
    result: str | None = _detail()
    """The whole result, as the model gets it. Only a live event stream has this field."""


@dataclass(frozen=True, kw_only=True)
class PlanUpdated(Event):
    """An agent's plan, when it changes and when the agent takes it up again. Each step has `step` and `status`."""

    kind = "plan_updated"
    is_stored = False
    agent_name: str
    steps: list[dict[str, str]]


@dataclass(frozen=True, kw_only=True)
class StateUpdated(Event):
    """The session's `state`, when a run takes it up and when it changes."""

    kind = "state_updated"
    is_stored = False
    state: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ModelSwitched(Event):
    """An agent goes on with another of its models."""

    kind = "model_switched"
    agent_name: str
    from_model: str
    to_model: str
    error: str


@dataclass(frozen=True, kw_only=True)
class Transfer(Event):
    kind = "transfer"
    from_agent: str
    to_agent: str
    transfer_kind: str
    call: int | None = _detail()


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
    """The run has paused for a person. It goes on later."""

    kind = "run_waiting"
    is_stored = False
    requests: list[dict[str, Any]]


_KINDS = {cls.kind: cls for cls in Event.__subclasses__()}


def in_full(event: Event) -> dict[str, Any]:
    return {"type": event.kind, **vars(event)}


def event_from_dict(data: dict[str, Any]) -> Event:
    fields = dict(data)
    kind = fields.pop("type", None)
    if kind not in _KINDS:
        raise ValueError(f"unknown event type {kind!r}")
    return _KINDS[kind](**fields)


# msgpack cannot carry every JSON number.
_AS_JSON = {
    ToolRequested.kind: "arguments",
    ToolCall.kind: "arguments",
    RunWaiting.kind: "requests",
    StateUpdated.kind: "state",
}
_as_json = json.JSONEncoder(ensure_ascii=False).encode


def to_wire(event: Event) -> dict[str, Any]:
    data = in_full(event)
    if name := _AS_JSON.get(event.kind):
        data[name] = _as_json(data[name])
    return data


def from_wire(data: dict[str, Any]) -> Event:
    """Rebuild an event without its constructor, which is slow for a frozen class. `data` has every field already."""
    event = object.__new__(_KINDS[data["type"]])
    fields = vars(event)
    fields.update(data)
    if name := _AS_JSON.get(fields.pop("type")):
        fields[name] = json.loads(fields[name])
    return event


def ms_since(start: float) -> float:
    """A `duration_ms`, from a reading of `time.perf_counter()`."""
    return round((time.perf_counter() - start) * 1000, 3)
