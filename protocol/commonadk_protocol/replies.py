"""What a coordinator sends to a client. See docs/reference/protocol.md.

These are dataclasses and not pydantic models, so that `commonadk run` does not pay for importing pydantic.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypedDict, get_args

from . import codec


class RunOutcome(TypedDict):
    """The result of `start_run` and `resume_run`, beside the run's events."""

    structured: bool
    """Whether the answer is JSON that fits a schema."""
    added: list[dict[str, Any]] | None
    """The entries that the run added to a history that its client sent."""
    answer: str | None
    """The whole answer, unmasked. It is set only if a secret was masked in the last event."""
    resumable: bool
    """Whether the run has failed and can be resumed."""


class CoordinatorStatus(TypedDict):
    pid: int
    runs: int
    queued: int
    servers: int
    target: str | None
    scripted: str | None
    pins: list[str]
    locked: bool
    listen: str | None
    ray: str | None
    journal: str | None
    """The address of a shared journal, without its login."""
    journal_is_reachable: bool
    draining: bool


class WorkerStatus(TypedDict):
    runtime: str
    sdk_version: str | None
    pid: int | None
    host: str | None
    state: str
    agents: list[str]
    turns: int
    problem: str | None


class HostStatus(TypedDict):
    name: str
    machine: str
    address: str
    runtimes: list[str]
    leaving: bool


class FleetStatus(TypedDict):
    """The result of `status`."""

    coordinator: CoordinatorStatus
    workers: list[WorkerStatus]
    hosts: list[HostStatus]


@dataclass
class Notice:
    """Progress or a warning. A `standing` one comes with every run, and a client shows it once.

    A `detail` is shown only with `--verbose`.
    """

    type: ClassVar = "notice"
    text: str
    standing: bool = False
    detail: bool = False


@dataclass
class Accepted:
    """The run is in the journal."""

    type: ClassVar = "accepted"
    run_id: str


@dataclass
class Admitted:
    """The run's `message_id` or `decision` is on disk, and can no longer be refused."""

    type: ClassVar = "admitted"


@dataclass
class RunEvent:
    """An event in its wire form. `past` marks one from before the run was resumed."""

    type: ClassVar = "event"
    event: dict[str, Any]
    past: bool


@dataclass
class RunEvents:
    """Several events, for a request that is `in_bulk`."""

    type: ClassVar = "events"
    events: list[dict[str, Any]]


@dataclass
class Artifact:
    """A file that the run has made. These come just before `done`."""

    type: ClassVar = "artifact"
    data: bytes
    name: str
    media_type: str


@dataclass
class CallTool:
    """Run a tool that lives in the client's process, and send a `result`."""

    type: ClassVar = "call"
    call: int
    agent: str
    tool: str
    arguments: str
    tool_timeout: float
    context: dict[str, Any] | None = None
    files: list[dict[str, Any]] = field(default_factory=list)
    only_check: bool = False
    """These three are as in `start_call`."""


@dataclass
class CheckOutput:
    """Check this JSON against the client's own output type, and send a `result`."""

    type: ClassVar = "check"
    call: int
    agent: str | None
    text: str


@dataclass
class Offer:
    """The run is about to do this. Send a `result`, with a `stand_in` if it is not to."""

    type: ClassVar = "offer"
    kind: Literal["model", "tool", "answer", "act", "definition"]
    agent: str
    name: str
    """That of the tool, or the wire format of the model call. For an answer it is `remote` or `function`."""
    given: str
    """As JSON: the request, the arguments, or what the agent is asked."""
    call: int = 0
    run_id: str = ""
    number: int = 0
    """The run's own number for a tool call, or for an answer's thread."""
    state: str = "{}"
    is_harmless: bool = False
    """Whether the call is idempotent, or reaches no further than the run's workspace."""
    path: str = ""
    is_streamed: bool = False


@dataclass
class StopCall:
    """Abandon a `call`, a `check` or an `offer`."""

    type: ClassVar = "stop_call"
    call: int


@dataclass
class Done:
    """The last reply to a request that was carried out."""

    type: ClassVar = "done"
    result: RunOutcome | FleetStatus | str | None


@dataclass
class Failed:
    """The last reply to a request that could not start, or was cut short."""

    type: ClassVar = "failed"
    kind: str
    message: str
    resumable: bool = False
    errors: list[str] = field(default_factory=list)


Callback = CallTool | CheckOutput | StopCall
Reply = Notice | Accepted | Admitted | RunEvent | RunEvents | Artifact | Callback | Offer | Done | Failed

_KINDS: dict[str, type[Reply]] = {kind.type: kind for kind in get_args(Reply)}


def encode(request: int, reply: Reply) -> bytes:
    return codec.pack({"type": reply.type, "id": request, **vars(reply)})


def decode(message: dict[str, Any]) -> Reply | None:
    """None for a message that answers no request, such as a heartbeat. Unknown fields are ignored."""
    kind = _KINDS.get(message["type"])
    return kind(**{name: message[name] for name in kind.__match_args__ if name in message}) if kind else None
