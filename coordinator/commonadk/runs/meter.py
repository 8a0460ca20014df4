"""Turns one agent's model calls into events, and charges them to the run's budget."""

from commonadk_protocol import events
from commonadk_protocol.messages import Replied

from .budget import Budget
from .crew import Member
from .recorder import Recorder


class Meter:
    def __init__(self, member: Member, budget: Budget, recorder: Recorder, thread: int) -> None:
        self._thread = thread
        self._worker: str | None = None
        self._member = member
        self._budget = budget
        self._recorder = recorder
        self._held: Replied | None = None
        self._spent = 0.0

    def replied(self, reply: Replied, worker: str) -> None:
        """Where the SDK has a figure of its own, the event waits for it until `settle()`."""
        self.settle()
        self._held, self._worker = reply, worker
        if not self._member.priced_by_sdk:
            self.settle()

    def settle(self, sdk_total: float | None = None) -> None:
        """`sdk_total` is the SDK's figure for all the calls that this meter has seen."""
        reply, self._held = self._held, None
        if reply is None:
            return
        usage, cost = reply.usage, None
        if usage:
            cost = self._member.cost_usd(usage) if sdk_total is None else round(max(sdk_total - self._spent, 0), 10)
        self._spent += cost or 0
        self._budget.charge(usage.prompt_tokens + usage.completion_tokens if usage else 0, cost or 0)
        if usage is None and self._budget.counts_usage:
            self._recorder.warn(f"{self._member.model.label} reported no usage, so `limits:` cannot count it")
        elif usage and cost is None:
            self._budget.unpriced = self._member.model.label
        self._recorder.emit(
            events.LLMCall,
            agent_name=self._member.name,
            model=self._member.model.label,
            prompt_tokens=usage and usage.prompt_tokens,
            completion_tokens=usage and usage.completion_tokens,
            total_tokens=usage and usage.prompt_tokens + usage.completion_tokens,
            cost_usd=None if self._member.is_scripted else cost,  # the budget has it, so that a script can try a limit
            scripted=self._member.is_scripted,
            duration_ms=reply.duration_ms,
            thread=self._thread,
            worker=self._worker,
        )
