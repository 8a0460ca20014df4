"""What a recorded turn runs: one object of an SDK, with any number of agents within it."""

from abc import ABC, abstractmethod

from commonadk.engine.context import RunContext
from commonadk.engine.state.records import Thread, ToolUse
from commonadk.engine.turns.backoff import Backoff, ProviderFault
from commonadk.engine.turns.calls import Calls
from commonadk.engine.turns.crash_policy import CrashPolicy
from commonadk_protocol import messages as m

from .steps import Steps


class Program(ABC):
    """It lasts for the turn, however often that is run again."""

    def __init__(self, context: RunContext, thread: Thread, calls: Calls, crashes: CrashPolicy) -> None:
        self.context, self.thread, self.crashes = context, thread, crashes
        self.agents = [thread.agent]
        self.steps = Steps(context.run_state, thread)
        self.calls = {thread: calls}
        """Of the turn's thread, and of those of the delegates that the SDK runs."""
        self.is_stale = False
        """The SDK has been told something else than the journal has, and so must be run again before it goes on."""

    @property
    def is_over(self) -> bool:
        return bool(self.thread.handoff) or self.context.run_state.answer_of(self.thread) is not None

    def thread_within(self, call: int | None) -> Thread:
        if call is None:
            return self.thread
        use = self.context.run_state.uses[call]
        return self.context.run_state.threads[use.child or use.thread]

    def calls_of(self, thread: Thread) -> Calls:
        if thread not in self.calls:
            self.calls[thread] = Calls(self.context, thread, self.crashes)
        return self.calls[thread]

    def begin(self, reason: Exception | None) -> None:
        """Before each time that it is run. Raises if it must not be. `reason` is what ended the time before."""
        self.steps, self.is_stale = Steps(self.context.run_state, self.thread), False

    @abstractmethod
    def start_message(self, turn: int) -> m.StartExisting | m.StartBuilt: ...

    @abstractmethod
    def asks_model(self, thread: Thread, asked: m.Continue) -> None:
        """A model call that the journal has no reply to."""

    def may_record(self, thread: Thread, report: m.Replied | m.Unanswered, label: str, is_secret: bool) -> bool:
        """Take the end of a model call that is no aside. Returns whether its reply is to be given back."""
        return not is_secret

    @abstractmethod
    def add(self, thread: Thread, report: m.Invoke) -> ToolUse:
        """A new tool call. It may be done at once, or wait for a person."""

    def delegates_within(self, use: ToolUse) -> bool:
        """Whether this is an edge that the SDK takes itself. Its thread is then open."""
        return False

    @abstractmethod
    async def returned(self, use: ToolUse, report: m.Returned, worker: str) -> None: ...

    def keep(self, answer: m.Answered) -> None:  # noqa: B027
        """What a session keeps beside the conversation."""

    @abstractmethod
    async def ended(self, held: list[ToolUse]) -> None:
        """The worker's part is over. Raises if the turn cannot go on as it should."""

    async def wait_out(self, fault: ProviderFault, backoff: Backoff) -> None:
        await backoff.wait(fault)

    @abstractmethod
    async def conclude(self) -> None:
        """Once it `is_over`."""
