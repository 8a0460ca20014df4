"""The coordinator's side of one agent's turn: it writes the history, runs edges and permits model calls."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any

from commonadk_protocol import events
from commonadk_protocol import messages as m
from commonadk_protocol.codec import MessageTooLarge
from commonadk_protocol.conversation import Call, Prompt, Reply, parse_arguments
from commonadk_protocol.events import ms_since

from ..errors import FleetError, suggest
from .crew import Edge
from .endings import blame, lost, refusal, unusable
from .meter import Meter
from .names import legal_name
from .stage import Outcome, Place, Stage, failed, handoff_outcome, turn_numbers
from .workers import OpenTurn


@dataclass
class _Pending:
    """A call of the latest reply that has no result yet."""

    call: Call
    label: str
    arguments: dict[str, Any] | None
    edge: Edge | None
    since: float


class Turn:
    """Ends with `answer` or with `handoff` set, having appended the agent's replies to `history`."""

    def __init__(self, stage: Stage, place: Place, history: list[Prompt | Reply]) -> None:
        self.place = place
        self.answer: str | None = None
        self.handoff: str | None = None
        self._stage = stage
        self._member = stage.crew.member(place.path[-1])
        self._history = history
        self._budget = stage.budget
        self._recorder = stage.recorder
        self._pending: dict[int, _Pending] = {}
        self._delegations: dict[int, asyncio.Task[None]] = {}
        self._awaiting_model = False
        self._mid_reply = False

    async def play(self) -> None:
        try:
            # More than once only after a call that could not run: see the worker's Turn.finish_alone.
            while self.answer is None and self.handoff is None:
                await self._dispatch()
                self._abandon_calls("the SDK did not run this call")
        except (FleetError, MessageTooLarge) as error:
            raise lost(error, self._member) from None
        finally:
            self._abandon_calls("the turn ended before this call did")
            if self._awaiting_model:
                self._meter.unanswered()

    async def _dispatch(self) -> None:
        self._budget.model_call(self.place.path)
        self._number = next(turn_numbers)
        self._meter = Meter(self._member, self._budget, self._recorder)
        self._inbox: asyncio.Queue[m.TurnReport | Exception] = asyncio.Queue()
        self._worker: OpenTurn = await self._stage.workers.open(self._start_message(), self._inbox.put_nowait)
        self._awaiting_model = True
        try:
            while self._handle(await self._inbox.get()):
                pass
        finally:
            self._meter.settle()
            self._worker.close()
            await self._end_delegations()

    def _start_message(self) -> m.StartTurn:
        member = self._member
        tools = [tool.offer for tool in member.tools.values()]
        if (
            not tools
            and member.model.spec.needs_a_tool
            and any(isinstance(e, Reply) and e.calls for e in self._history)
        ):
            tools = [m.NO_TOOLS]
        return m.StartTurn(
            turn=self._number,
            agent=member.name,
            instructions=member.instructions,
            model=member.model.spec,
            tools=tools,
            history=self._history,
            tool_timeout=self._budget.limits.tool_timeout,
        )

    def _handle(self, report: m.TurnReport | Exception) -> bool:
        """False once the worker's part is over."""
        self._meter.settle(report.total_usd if isinstance(report, m.Priced) else None)
        match report:
            case m.Delta():
                self._mid_reply = True
                if self._recorder.wants_deltas:
                    name = self._member.name
                    self._recorder.emit(events.TextDelta, agent_name=name, turn=self._number, text=report.text)
            case m.Replied():
                self._record_reply(report)
            case m.Returned():
                if report.call in self._pending:
                    self._finish_call(report.call, Outcome(report.result, report.failed), report.duration_ms)
            case m.Invoke():
                self._invoke(report.call)
            case m.Continue():
                if self.handoff:
                    return False
                self._budget.model_call(self.place.path)
                self._awaiting_model = True
                self._worker.send(m.Proceed(turn=self._number))
            case m.Ended():
                self._check_ending(report.failure)
                return False
            case Exception():
                raise report
        return True

    def _record_reply(self, reply: m.Replied) -> None:
        self._awaiting_model = self._mid_reply = False
        self._meter.replied(reply)
        if problem := unusable(reply):
            raise blame(self._member, f"{self._member.model.label} {problem}", "UnusableReply")
        calls = [self._record_call(index, asked) for index, asked in enumerate(reply.calls)]
        self._history.append(Reply(text=reply.text, calls=calls))
        if not calls:
            self.answer = reply.text

    def _record_call(self, index: int, asked: m.RequestedCall) -> Call:
        """Only legal names and sound JSON enter the history, whatever the model wrote."""
        call = Call(name=legal_name(asked.name), arguments="{}")
        tool = self._member.tools.get(asked.name)
        label, edge = (tool.label, tool.edge) if tool else (asked.name, None)
        pending = self._pending[index] = _Pending(call, label, None, edge, time.perf_counter())
        try:
            pending.arguments = parse_arguments(asked.arguments)
        except ValueError as error:
            self._finish_call(index, failed(f"the arguments of {asked.name} are not a valid JSON object: {error}"))
            return call
        if pending.arguments:
            call.arguments = asked.arguments
        if tool is None:
            self._finish_call(
                index, failed(f"there is no tool `{asked.name}`{suggest(asked.name, self._member.tools)}")
            )
        elif edge and edge.kind == "handoff":
            self.handoff = self.handoff or edge.to  # here, as an SDK may start calls in any order
        return call

    def _invoke(self, index: int) -> None:
        pending = self._pending.get(index)
        if pending is None or pending.edge is None:
            self._worker.send(m.Answer(turn=self._number, call=index, result="Error: there is no such tool"))
        elif pending.edge.kind == "delegate":
            self._delegations[index] = asyncio.create_task(self._run_delegate(index, pending, pending.edge.to))
        else:
            self._answer(index, handoff_outcome(pending.edge.to, self.handoff))

    async def _run_delegate(self, index: int, pending: _Pending, to: str) -> None:
        try:
            self._answer(index, await self._stage.delegate(self.place, to, pending.arguments))
        except Exception as error:
            self._inbox.put_nowait(error)

    async def _end_delegations(self) -> None:
        """Wait for them, so that no event of theirs comes after the end of the run."""
        running = [task for task in self._delegations.values() if not task.done()]
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)

    def _answer(self, index: int, outcome: Outcome) -> None:
        self._finish_call(index, outcome)
        self._worker.send(m.Answer(turn=self._number, call=index, result=outcome.result))

    def _abandon_calls(self, cause: str) -> None:
        for index in list(self._pending):
            self._finish_call(index, failed(cause))

    def _finish_call(self, index: int, outcome: Outcome, duration_ms: float | None = None) -> None:
        pending = self._pending.pop(index)
        pending.call.result, pending.call.failed = outcome.result, outcome.failed
        taken = ms_since(pending.since) if duration_ms is None else duration_ms
        self._stage.called(self._member.name, pending.label, pending.arguments, outcome, taken)

    def _check_ending(self, failure: m.Failure | None) -> None:
        if failure is None:
            if self._awaiting_model:
                raise blame(self._member, "the SDK ended its loop without a reply from the model", "NoReply")
        elif self._mid_reply:
            cause = f"the reply of {self._member.model.label} broke off: {failure.message}"
            raise blame(self._member, cause, "ProviderError")
        else:
            if failure.status or failure.error_type == "ProviderUnreachable":
                self._awaiting_model = False  # a refused request uses no tokens
            raise refusal(failure, self._member)
