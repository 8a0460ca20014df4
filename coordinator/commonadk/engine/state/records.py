"""All that is kept of a run. The journal leaves defaults out, so a new field needs one, and none may change."""

from dataclasses import dataclass, field
from typing import Any, Literal

from commonadk_protocol.clients import Role

Status = Literal["running", "waiting", "finished", "failed", "cancelled"]
ENDED = ("finished", "failed", "cancelled")
STEP = "step"
"""The tool's name in the call that runs a flow's step."""


@dataclass(eq=False, kw_only=True)
class Start:
    """What was asked for, so that the run goes on in the same way whoever resumes it."""

    number: int = 0
    prompt: str
    agent: str | None = None
    session: str | None = None
    timeout: float | None = None
    target: str | None = None
    everywhere: bool = False
    pins: list[str] = field(default_factory=list)
    locked: bool = False
    model: str | None = None
    scripted: str | None = None
    project: str | None = None
    output_schema: str | None = None
    """A JSON Schema, as text. It replaces that of whichever agent answers the user."""
    history: list[dict[str, Any]] | None = None
    """The conversation so far, from a client that keeps it itself."""
    message_id: str | None = None
    """Set if the run came through A2A. `serve` carries such runs on by itself."""
    traceparent: str | None = None
    variables: dict[str, str] | None = None
    """A digest of each declared variable that is no secret, as the run's calls had it."""
    user: str | None = None
    values: str | None = None
    state: str | None = None
    """`values` and `state` are JSON objects. The keys of this state replace the session's as the run begins."""
    credentials: str | None = None
    """Those in the state that its session had, as a JSON list, so that they can be masked wherever the run is shown."""
    keeps_requests: bool = False
    addresses: dict[str, str] | None = None
    """The variables that say where its providers are, without any login."""
    has_stand_ins: bool = False
    """Whether its client gives results in place of some tools' own, so that no other can carry it on."""
    is_unattended: bool = False
    """Whether it is detached or served, so that it needs no client to go on."""
    served: bool = False
    """Whether a server has started it, so that its user's limits apply."""

    @property
    def kept_session(self) -> str | None:
        return self.session if self.history is None else None


@dataclass(eq=False, kw_only=True)
class Thread:
    """A conversation: the user's, which is number 0, or a delegate's. Handoffs stay within one."""

    number: int
    path: list[str]
    """The agents that control went through. The last one has the turn."""
    depth: int = 0
    """How many delegations are waiting above."""
    caller: int | None = None
    """The thread that waits for its answer."""
    speaking: bool = False
    handoff: str | None = None
    """Who gets the conversation once the latest reply's calls are done."""
    asking: list[list[str]] = field(default_factory=list)
    """The agent and the model of each model call in flight."""
    retries: int = 0
    """How often an answer has not fitted its schema."""
    structured: bool = False
    """Whether it has ended with an answer that fits its schema."""
    sent: int | None = None
    """For a remote agent's turn: how many of the thread's calls there were when its latest message may have left."""
    task: str | None = None
    """That agent's task, once it is known and until it is over."""
    brief: dict[str, Any] | None = None
    """For an agent's helper: its `kind`, which is "spawn" or "summary", `instructions`, `tools` and `model`."""
    delivers: str | None = None
    """The agent whose deliverable its answer becomes."""
    needs_review: bool = False
    first_step: int = 0
    """For an existing agent or an island: the number of the first step that can be of the present turn."""
    parts: list[str] = field(default_factory=list)
    """The inner agents of an existing agent that have begun and not finished."""
    island: dict[str, Any] | None = None
    """While an island has the turn: its `root`, its graph's `digest`, and how many `entries` the thread had before."""
    model: int = 0
    """Which of its agent's models has the turn: 0 is the first choice, and the others are its backups."""
    hides_files: bool = False
    """That model's provider has refused a request with files, so it gets only those that it needs."""
    is_flow: bool = False
    """Whether a flow has the turn."""
    is_step: bool = False
    input: str | None = None
    """For a flow's step whose `input:` is no text: that value, as JSON."""
    reply_text: str | None = None
    """Within an island: the latest reply's text, until one of that reply's calls makes it a message."""

    @property
    def agent(self) -> str:
        return self.path[-1]

    @property
    def next_speaker(self) -> str:
        """Who gets the session's next message. A flow cannot hand back, and must not run again on a "thanks"."""
        return self.path[-2] if self.is_flow and self.path[1:] else self.agent


@dataclass(eq=False, kw_only=True)
class Message:
    """A prompt or a reply. A reply's calls are the ToolUses that name it."""

    number: int
    thread: int
    role: Literal["user", "assistant"]
    text: str


@dataclass(eq=False, kw_only=True)
class ToolUse:
    """A call of a function, an edge or a builtin."""

    number: int
    thread: int
    reply: int | None
    """The message that it belongs to. One that belongs to none is no part of the conversation."""
    agent: str
    tool: str
    """The user's name for the tool."""
    name: str
    """The tool's name in the history, which is legal for every provider."""
    called_as: str | None = None
    """The model's name for it, where the agent's `configure` has changed that."""
    arguments: str
    """JSON text, as the model wrote it or as a person has edited it."""
    proposed: str | None = None
    """The model's arguments, if a person has edited them."""
    state: Literal["ready", "waiting", "started", "done", "unknown"] = "ready"
    result: str = ""
    failed: bool = False
    started_at: float | None = None
    child: int | None = None
    """The thread of a delegation."""
    lost_to: str | None = None
    """For a handoff, the destination of an earlier one in the same reply."""
    request: Literal["approval", "question", "review"] | None = None
    decision: Literal["approved", "denied", "answered"] | None = None
    decided_at: float | None = None
    decided_by: str | None = None
    reason: str | None = None
    """Why it waits for approval, if that is by a `when:`."""
    role: Role | None = None
    """The least role that may grant its approval."""
    parameters: str | None = None
    """For an existing agent's tool that may wait: its JSON Schema, as the model was offered it."""
    decision_key: str | None = None
    """The key of the message that decided it, by which a repeat of that message is known."""
    was_unknown: bool = False
    """It waits for approval because the same call had an unknown outcome in an earlier run of the session."""
    harmless: bool = False
    """Making it twice does no more than making it once."""
    own: bool = False
    """The tool is the SDK's own, and the project does not list it. So it can run only within its turn."""
    unreported: bool = False
    """Made by an existing agent, whose answer has not come yet."""
    redone_from: int | None = None
    """Its work has failed, so the first thread from this number on that makes the same call gets this result."""
    replay_of: int | None = None
    """The call whose result it got instead of running. Its own number stands for one of an earlier run."""
    notice: str | None = None
    """What its model is told after a recorded `value`: that the call did not run."""
    redoes: list[int] = field(default_factory=list)
    """For a delegation: those of earlier attempts at the same work, whose calls its delegate does not make again."""
    unasked: bool = False
    """Made by the coordinator and not by a model: a task, a wait for tasks, a review, a summary or a step."""
    task_of: int | None = None
    """For a background task, the call that started it."""
    told: bool = False
    """Whether its caller has heard how that task ended."""
    part: str | None = None
    """The inner agent of an existing one that made it."""
    value: str | None = None
    """Its result in that SDK's own form, as JSON. For a flow's step: a digest of how that step is written."""
    guarded: bool = False
    """Its agent has guardrails, which may block or change its result."""
    unchecked: dict[str, Any] | None = None
    """Until the guardrails have seen the result: the real `result`, and the rest of what its event will say."""
    is_filtered: bool = False
    """Its guardrails have changed its result, or may have stopped it. So no recording gets the tool's own."""
    is_inert: bool = False
    """It reaches nothing but the project, the run's records and its SDK's own state, and so never needs a stand-in."""
    stand_in: bool | None = None
    """Whether the run's client has given its result. None until that was asked."""
    call_id: str | None = None
    """The id that this client has chosen for it, so that it has one id in several runs."""
    state_changes: str | None = None
    """What it did to the session's state, as `shared.set_state` returns that."""

    @property
    def as_asked(self) -> str:
        return self.proposed or self.arguments

    @property
    def is_step(self) -> bool:
        return self.unasked and self.tool == STEP

    @property
    def real_result(self) -> str:
        return self.unchecked["result"] if self.unchecked else self.result

    @property
    def is_open(self) -> bool:
        return self.state not in ("done", "unknown")


@dataclass(eq=False, kw_only=True)
class Step:
    """Something that an existing agent has done, which it is given back if its turn is run again."""

    number: int
    thread: int
    kind: Literal["model", "call", "act", "state", "verdict", "retry"]
    scope: str = ""
    """The SDK's name for the unit of work."""
    within: int | None = None
    """The call of the tool that was running."""
    attempt: str = ""
    """The attempts that it was made in, as attempts.py writes them. A `retry` is the beginning of the last of these."""
    key: list[str] = field(default_factory=list)
    """How it is recognised: a request's digests, or a call's name and id."""
    use: int | None = None
    value: Any = None
    """The reply, compressed; what the act was; the new parts of the state; or a guardrail's verdict."""
    ending: list[str] | None = None
    """For a model call: the digest of its text, its finish reason and, if it was cut, the text."""
    spent: list[int] = field(default_factory=list)
    """For a saved state: the steps that it has put behind it."""
    is_pause: bool = False
    """The SDK itself has asked for a person."""
    is_direct: bool = False
    """The agent's code has made this call, and no model."""
    is_concurrent: bool = False
    """Another model call was in flight beside it, so their order says nothing."""
    is_spent: bool = False
    """It lies behind a saved state, a finished call or a retry, and so will not be asked for again."""


@dataclass(eq=False, kw_only=True)
class Choice:
    """What a flow's `if` or `until` gave. The state that it read may have changed since."""

    number: int
    thread: int
    key: str
    holds: bool


@dataclass(eq=False, kw_only=True)
class Attachment:
    """A file of the run. Its bytes are stored apart."""

    number: int
    id: str
    name: str
    media_type: str
    size: int
    is_made: bool = False
    """Whether the crew has made it. Otherwise the run's caller has sent it."""
    call: int | None = None
    """The call that returned it."""


@dataclass(eq=False, kw_only=True)
class Note:
    """What a session keeps beside its conversation: a plan, a deliverable, a summary or unfinished work."""

    number: int
    key: str
    value: Any


@dataclass(eq=False, kw_only=True)
class Stop:
    """A failure, with all that it closed, so that it can be withdrawn and the run resumed."""

    number: int
    first_event: int
    last_event: int
    seconds: float
    """The run's clock at that moment."""
    calls: int = 0
    """How many calls the run had made."""
    open_calls: list[list[Any]] = field(default_factory=list)
    """The number of each open call, and the state that it had."""
    given_up: list[int] = field(default_factory=list)
    """The calls that it gave a `redone_from`."""
    speaking: list[int] = field(default_factory=list)
    """The threads in which an agent had the turn."""
    withdrawn: bool = False


Record = Start | Thread | Message | ToolUse | Step | Choice | Attachment | Note | Stop
