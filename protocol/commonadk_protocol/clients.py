"""What a client asks of a coordinator. See docs/reference/protocol.md."""

from collections.abc import Callable
from typing import Literal

from .conversation import Entry
from .messages import Data, FileData, Played, decoder

Role = Literal["user", "approver", "admin"]
ROLES: tuple[Role, ...] = ("user", "approver", "admin")
"""Each has the rights of those before it."""


class Request(Data):
    id: int


class CrewRequest(Request):
    environ: dict[str, str] = {}
    target: str | None = None
    model: str | None = None
    scripted: str | None = None
    everywhere: bool = False
    pins: list[str] = []
    locked: bool = False
    project: str | None = None
    """The project as JSON, if the client has changed or assembled it in memory."""
    offline: dict[str, str] | None = None
    """Reach no provider and need no key. It has the variables that gave providers' addresses to the recorded run."""


class Prepare(CrewRequest):
    type: Literal["prepare"] = "prepare"


class RunRequest(CrewRequest):
    deltas: bool = False
    in_bulk: bool = False
    """Send `events` now and then, in place of each `event` as it happens."""
    types: list[str | None] = []
    """The agents whose output the client checks itself. None stands for the run's own output."""
    has_stand_ins: bool = False
    """Whether to send `offer` before anything that has an effect, and if `offline` before each model call."""


class StartRun(RunRequest):
    type: Literal["start_run"] = "start_run"
    prompt: str
    agent: str | None = None
    session: str | None = None
    timeout: float | None = None
    output_schema: str | None = None
    history: list[Entry] | None = None
    """The conversation so far, from a client that stores it itself."""
    detach: bool = False
    served: bool = False
    """Its client is a server, so `user_limits` apply. In a shared journal, it also goes on without that client."""
    message_id: str | None = None
    """The id of the A2A message that started the run. Its sender is told the run's id once the run is `admitted`."""
    key: str | None = None
    """An idempotency key. A second request with the same key starts no run, and fails with `AlreadyStarted`."""
    traceparent: str | None = None
    user: str | None = None
    values: str | None = None
    state: str | None = None
    """`values` and `state` are JSON objects. The keys of this state replace the session's."""
    files: list[FileData] = []
    """The files that `prompt` and `history` link to."""


class Decision(Data):
    request: str
    approved: bool
    text: str = ""
    """An answer, or the reason for a denial."""
    key: str | None = None
    """An idempotency key, stored with the request so that a repeat of this decision can be recognised."""
    by: str | None = None
    role: Role | None = None
    """That of a server's user. A client without one has the journal itself, and may grant anything."""
    changes: str | None = None
    removed: list[str] = []
    """For an approval: a JSON object of arguments to set, and the names of those to leave out."""


class ResumeRun(RunRequest):
    type: Literal["resume_run"] = "resume_run"
    run_id: str
    decision: Decision | None = None
    retry: bool = False
    """Whether to retry a run that has failed."""


class StandIn(Data):
    """What a run gets in place of a model's reply, a tool's result, an agent's answer or a tool's definition."""

    text: str = ""
    failed: bool = False
    """For an act or an answer: its agent fails, and `text` says why."""
    unknown: bool = False
    """For an answer: whether the agent that gave it had acted."""
    call_id: str | None = None
    """If it is set, the tool or the function runs after all, with this as its Context's `call_id`."""
    value: str | None = None
    state: str | None = None
    """Its changes to the state, as JSON: the keys that it sets, and a list of those that it removes."""
    files: list[FileData] = []
    played: Played | None = None
    is_question: bool = False
    is_json: bool = False


class Result(Request):
    """Answers a `call`, a `check` or an `offer` of the run that has this `id`."""

    type: Literal["result"] = "result"
    call: int
    result: str = ""
    stand_in: StandIn | None = None
    """None lets what was offered happen."""
    failed: bool = False
    timed_out: bool = False
    duration_ms: float | None = None
    files: list[FileData] = []
    state: str | None = None


class Status(Request):
    type: Literal["status"] = "status"


class Hold(Request):
    """A request that stays open until it is cancelled. A fleet that a server started stays up while any is open."""

    type: Literal["hold"] = "hold"


class Drain(Request):
    """Take no runs over any more, and hand the unattended ones to other coordinators. Done once none is left."""

    type: Literal["drain"] = "drain"
    seconds: float


class Metrics(Request):
    type: Literal["metrics"] = "metrics"


class Cancel(Request):
    type: Literal["cancel"] = "cancel"
    resumable: bool = False
    leaves: bool = False
    """The client only goes away, as if it had died."""


FromClient = Prepare | StartRun | ResumeRun | Status | Hold | Drain | Metrics | Cancel | Result

decode_from_client: Callable[[bytes], list[FromClient]] = decoder(FromClient)
