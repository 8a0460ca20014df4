"""What a client asks of a coordinator. See docs/reference/protocol.md."""

from collections.abc import Callable
from typing import Literal

from .conversation import Entry
from .messages import Data, decoder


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
    """As JSON, where the client has changed or assembled it in memory."""


class Prepare(CrewRequest):
    type: Literal["prepare"] = "prepare"


class RunRequest(CrewRequest):
    deltas: bool = False
    types: list[str | None] = []
    """The agents whose output the client checks itself. None stands for the run's own."""


class StartRun(RunRequest):
    type: Literal["start_run"] = "start_run"
    prompt: str
    agent: str | None = None
    session: str | None = None
    timeout: float | None = None
    output_schema: str | None = None
    history: list[Entry] | None = None
    """From a client that keeps the conversation itself."""
    detach: bool = False
    message_id: str | None = None
    """Of the message of a client's own client, who will be told the run's id once it is `admitted`."""
    key: str | None = None
    """No second run is started with the same one. The request then fails with `AlreadyStarted`."""
    traceparent: str | None = None


class Decision(Data):
    request: str
    approved: bool
    text: str = ""
    """An answer, or the reason for a denial."""
    key: str | None = None
    """Kept with the request, so that a message that comes again can be recognised."""


class ResumeRun(RunRequest):
    type: Literal["resume_run"] = "resume_run"
    run_id: str
    decision: Decision | None = None
    retry: bool = False
    """Whether a run that has failed goes on too."""


class Result(Request):
    """Answers a `call` or a `check` of the run that has this `id`."""

    type: Literal["result"] = "result"
    call: int
    result: str
    failed: bool = False
    timed_out: bool = False
    duration_ms: float | None = None


class Status(Request):
    type: Literal["status"] = "status"


class Hold(Request):
    """Open until it is cancelled. A fleet that a server started stays for as long as any request is."""

    type: Literal["hold"] = "hold"


class Cancel(Request):
    type: Literal["cancel"] = "cancel"
    resumable: bool = False


FromClient = Prepare | StartRun | ResumeRun | Status | Hold | Cancel | Result

decode_from_client: Callable[[bytes], list[FromClient]] = decoder(FromClient)
