"""What a worker says during a turn."""

from typing import Literal

from pydantic import Field, NonNegativeInt

from .parts import Attempt, Failure, FileData, Fingerprint, Played, Position, RequestedCall, TurnMessage, Usage, Verdict


class Delta(TurnMessage):
    type: Literal["delta"] = "delta"
    text: str
    step: NonNegativeInt | None = None


class OfModelCall(TurnMessage):
    agent: str
    model: str | None = None
    """The model's name in the request, if that is not the agent's model."""
    url: str | None = None
    """Where the request went, if the agent's own client did not make it."""
    part: str | None = None
    step: int | None = None
    """The `call` of the `continue` that began a recorded model call. `part` is an existing agent's inner agent."""


class Continue(OfModelCall):
    """Asks the coordinator for permission to make a model call."""

    type: Literal["continue"] = "continue"
    call: NonNegativeInt
    aside: bool = False
    """Whether a tool or a guardrail makes this model call, so that it is not the next step of the conversation."""
    at: Position | None = None
    request: Fingerprint | None = None


class Sent(OfModelCall):
    """The request of a model call that has been permitted."""

    type: Literal["sent"] = "sent"
    call: NonNegativeInt
    format: str
    path: str
    is_streamed: bool
    request: str
    """Its body, as JSON, with links in place of files. `null` if that is too large for a message."""
    is_of_tool: bool = False
    """Whether a tool's own code makes it."""


class Received(TurnMessage):
    """The provider's answer to the `sent` of the same `call`."""

    type: Literal["received"] = "received"
    call: NonNegativeInt
    status: int
    """0 if the connection failed, or the reply broke off."""
    reply: str
    """As JSON: the document that the provider sends when it does not stream, or the text of a failure."""
    unchecked: str | None = None
    """For a guarded agent: the reply's text, which is kept only as far as its guardrails let it pass."""


class Replied(OfModelCall):
    type: Literal["replied"] = "replied"
    text: str = ""
    calls: list[RequestedCall] = Field(default_factory=list)
    usage: Usage | None = None
    finish_reason: str | None = None
    """Why the reply ended, in the provider's own word."""
    has_calls: bool = False
    aside: bool = False
    duration_ms: float
    recorded: Played | None = None


class Unanswered(OfModelCall):
    """Reports a model call that failed or was abandoned."""

    type: Literal["unanswered"] = "unanswered"
    billable: bool
    failure: Failure | None = None


class Invoke(TurnMessage):
    """Asks the coordinator whether a tool call may run. The reply is an `Answer`."""

    type: Literal["invoke"] = "invoke"
    call: NonNegativeInt
    asked: RequestedCall | None = None
    """The call itself, unless `replied` has already reported it."""
    harmless: bool = False
    guarded: bool = False
    """Whether the result is withheld until `passed` reports what the guardrails have left of it."""
    parameters: str | None = None
    """The tool's JSON Schema as the model was offered it, for an existing agent's tool that may wait for a person.

    It has `readOnly` if the worker could not run this call with other arguments.
    """
    at: Position | None = None
    id: str | None = None
    is_direct: bool = False
    pause: Literal["approval", "question"] | None = None
    """Set if the SDK is asking for a person, so no tool is to run yet.

    This field and the three above it are only for recorded turns.
    """


class Acting(TurnMessage):
    """An existing agent's code is about to do what must not be done twice."""

    type: Literal["acting"] = "acting"
    call: NonNegativeInt
    at: Position
    what: str


class Saved(TurnMessage):
    """Asks the coordinator to journal a checkpoint of an existing agent's state."""

    type: Literal["saved"] = "saved"
    call: NonNegativeInt
    parts: dict[str, str]
    """The parts of the agent's state that are new."""
    done: list[str] = []
    paused: list[str] = []
    attempts: list[Attempt] = []


class Judged(TurnMessage):
    """An existing agent's guardrail has judged an answer. `Proceed` has the verdict that counts."""

    type: Literal["judged"] = "judged"
    call: NonNegativeInt
    at: Position
    verdict: Verdict


class Replay(TurnMessage):
    """Asks for the reply that makes the turn's `unchecked` calls, in the form that the SDK's request expects."""

    type: Literal["replay"] = "replay"
    call: NonNegativeInt
    path: str
    model: str
    is_streamed: bool
    offered: list[str]
    aliases: dict[str, str] = {}
    """Maps our names for tools to their names in the SDK's request. `offered` lists that request's tools."""


class Passed(TurnMessage):
    """What a model was sent, where a guardrail has changed or just released it."""

    type: Literal["passed"] = "passed"
    prompt: str | None = None
    text: str | None = None
    results: list[tuple[NonNegativeInt, str | None]] = []
    """Pairs of a call's number and its result. The result is None if it is unchanged."""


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
    files: list[FileData] = []
    state: str | None = None
    """The session's state as JSON, if the call has changed it."""


class Ended(TurnMessage):
    type: Literal["ended"] = "ended"
    failure: Failure | None = None


class Ran(TurnMessage):
    """Reports a tool call that never reached the gate, because the SDK or its middleware gave it this result."""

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
    """The finish reason of the reply that the answer was taken from."""
    state: dict[str, str] | None = None
    """An existing agent's own state, in parts."""
    is_json: bool = False
    """Whether an existing agent's answer was a value and no text."""
    files: list[FileData] = []
    shared_state: str | None = None
    """The session's state as JSON, if a plain function has changed it."""


ModelReport = Continue | Sent | Received | Replied | Unanswered
TurnReport = (
    ModelReport
    | Delta
    | Replay
    | Invoke
    | Acting
    | Saved
    | Judged
    | Returned
    | Passed
    | Ran
    | Warned
    | Answered
    | Ended
)
