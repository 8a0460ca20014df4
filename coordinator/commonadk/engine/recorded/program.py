"""What a recorded turn runs: one object of an SDK, with any number of agents within it."""

from abc import ABC, abstractmethod

from commonadk.engine.context import RunContext
from commonadk.engine.services import Line
from commonadk.engine.state.records import Thread, ToolUse
from commonadk.engine.turns.backoff import ProviderFault
from commonadk.engine.turns.calls import Calls
from commonadk.engine.turns.crash_policy import CrashPolicy
from commonadk.engine.turns.retries import Retries
from commonadk.errors import RunFailed
from commonadk_protocol import messages as m

from .attempts import Attempts
from .steps import Steps


class Program(ABC):
    """What a recorded turn runs. One instance lasts for the whole turn, through all its replays."""

    def __init__(self, context: RunContext, thread: Thread, calls: Calls, crashes: CrashPolicy) -> None:
        self.context, self.thread, self.crashes = context, thread, crashes
        self.agents = [thread.agent]
        self.steps = Steps(context.run_state, thread)
        self.attempts = Attempts(context.run_state, self.steps)
        self.calls = {thread: calls}
        """The calls of the turn's thread, and of each delegate's thread that the SDK runs."""
        self.is_stale = False
        """What the SDK was told differs from the journal, so the turn must be replayed before it continues."""

    @property
    def is_over(self) -> bool:
        return bool(self.thread.handoff) or self.context.run_state.answer_of(self.thread) is not None

    @property
    def must_be_left(self) -> bool:
        """Whether its agents are to go on from their histories, before another model call."""
        return False

    def thread_within(self, call: int | None) -> Thread:
        if call is None:
            return self.thread
        use = self.context.run_state.uses[call]
        return self.context.run_state.threads[use.child or use.thread]

    def calls_of(self, thread: Thread) -> Calls:
        if thread not in self.calls:
            self.calls[thread] = Calls(self.context, thread, self.crashes)
        return self.calls[thread]

    async def prepare(self) -> None:  # noqa: B027
        """Called once, before any execution. It may give the turn its answer."""

    def begin(self, reason: Exception | None) -> None:
        """Prepare for an execution or a replay, or raise if it is unsafe. `reason` is what ended the previous one."""
        self.steps, self.is_stale = Steps(self.context.run_state, self.thread), False
        self.attempts = Attempts(self.context.run_state, self.steps)

    @abstractmethod
    def start_message(self, turn: int) -> m.StartExisting | m.StartBuilt: ...

    def changes_state(self, line: Line) -> bool:
        """Whether the turn itself may change the session's state, and so must wait for the calls that may."""
        return False

    @abstractmethod
    def asks_model(self, thread: Thread, asked: m.Continue) -> None:
        """Called before a model call that has no recorded reply."""

    def may_record(self, thread: Thread, report: m.Replied | m.Unanswered, label: str, is_secret: bool) -> bool:
        """Handle the end of a model call that is not an aside. Returns whether to record its reply for replay."""
        return not is_secret

    @abstractmethod
    def add(self, thread: Thread, report: m.Invoke) -> ToolUse:
        """Add a new tool call to the run. It may get its result at once, or wait for a person."""

    def delegates_within(self, use: ToolUse) -> bool:
        """Whether the SDK itself runs this call as a delegation. If so, the delegate's thread is opened."""
        return False

    @abstractmethod
    async def returned(self, use: ToolUse, report: m.Returned, worker: str) -> None: ...

    def accept(self, answer: m.Answered) -> None:  # noqa: B027
        """Take what comes with an answer that is about to count. Raises if it cannot."""

    def keep(self, answer: m.Answered) -> None:  # noqa: B027
        """Save what the session keeps of this answer beside the conversation, such as the SDK's state."""

    @abstractmethod
    async def ended(self, held: list[ToolUse]) -> None:
        """Called when the worker has ended the turn. Raises if the turn cannot continue as it should."""

    async def wait_out(self, fault: ProviderFault, retries: Retries) -> None:
        await retries.after(fault)

    def failed(self, error: RunFailed) -> None:  # noqa: B027
        """Called when the turn is about to fail."""

    @abstractmethod
    async def conclude(self) -> None:
        """Clean up once the program `is_over`."""
