"""What a worker says during a turn."""

from typing import Literal

from pydantic import Field, NonNegativeInt

from .parts import Failure, Fingerprint, Played, Position, RequestedCall, TurnMessage, Usage


class Delta(TurnMessage):
    type: Literal["delta"] = "delta"
    text: str
    step: NonNegativeInt | None = None


class OfModelCall(TurnMessage):
    agent: str
    model: str | None = None
    """The name in the request, where that is not the agent's model."""
    url: str | None = None
    """Where the request went, if no client of the agent's made it."""
    part: str | None = None
    step: int | None = None
    """An existing agent's inner one, and the `call` of the `continue` that began a recorded model call."""


class Continue(OfModelCall):
    type: Literal["continue"] = "continue"
    call: NonNegativeInt
    aside: bool = False
    """It is not the next step of the conversation, but the call of a tool or a guardrail."""
    at: Position | None = None
    request: Fingerprint | None = None


class Replied(OfModelCall):
    type: Literal["replied"] = "replied"
    text: str = ""
    calls: list[RequestedCall] = Field(default_factory=list)
    usage: Usage | None = None
    finish_reason: str | None = None
    """In the provider's own word."""
    has_calls: bool = False
    aside: bool = False
    duration_ms: float
    recorded: Played | None = None


class Unanswered(OfModelCall):
    type: Literal["unanswered"] = "unanswered"
    billable: bool
    failure: Failure | None = None


class Invoke(TurnMessage):
    type: Literal["invoke"] = "invoke"
    call: NonNegativeInt
    asked: RequestedCall | None = None
    """Unless `replied` has told of it."""
    harmless: bool = False
    guarded: bool = False
    """Its result counts only once `passed` has it."""
    at: Position | None = None
    id: str | None = None
    is_direct: bool = False
    pause: Literal["approval", "question"] | None = None
    """These four are of a recorded turn. With `pause`, its SDK asks for a person, and no tool is to run yet."""


class Acting(TurnMessage):
    """An existing agent's code is about to do what must not be done twice."""

    type: Literal["acting"] = "acting"
    call: NonNegativeInt
    at: Position
    what: str


class Saved(TurnMessage):
    type: Literal["saved"] = "saved"
    call: NonNegativeInt
    parts: dict[str, str]
    """Those of its state that are new."""
    done: list[str] = []
    paused: list[str] = []


class Replay(TurnMessage):
    """Asks for the reply that makes the turn's `unchecked` calls, in the form that the SDK's request expects."""

    type: Literal["replay"] = "replay"
    call: NonNegativeInt
    path: str
    model: str
    is_streamed: bool
    offered: list[str]
    aliases: dict[str, str] = {}
    """The tools of that request, and the names that it has for ours."""


class Passed(TurnMessage):
    """What a model was sent, where a guardrail has changed or just released it."""

    type: Literal["passed"] = "passed"
    prompt: str | None = None
    text: str | None = None
    results: list[tuple[NonNegativeInt, str | None]] = []
    """By call. None where it is unchanged."""


class Returned(TurnMessage):
    type: Literal["returned"] = "returned"
    call: NonNegativeInt
    result: str
    failed: bool = False
    timed_out: bool = False
    duration_ms: float
    value: str | None = None
    """An existing agent's result in its SDK's own form, as JSON."""
    paused: bool = False


class Ended(TurnMessage):
    type: Literal["ended"] = "ended"
    failure: Failure | None = None


class Ran(TurnMessage):
    """A call never came to the gate, since the SDK or its middleware gave the model this result."""

    type: Literal["ran"] = "ran"
    tool: str
    arguments: str
    result: str


class Warned(TurnMessage):
    type: Literal["warned"] = "warned"
    text: str


class Answered(TurnMessage):
    type: Literal["answered"] = "answered"
    text: str
    finish_reason: str | None = None
    """Of the reply that it was taken from."""
    state: dict[str, str] | None = None


ModelReport = Continue | Replied | Unanswered
TurnReport = (
    ModelReport | Delta | Replay | Invoke | Acting | Saved | Returned | Passed | Ran | Warned | Answered | Ended
)
