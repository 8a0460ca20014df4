"""Runs an existing agent's turn on one worker: records its model calls, and gives back those that it repeats."""

import asyncio
import json
from dataclasses import dataclass

from commonadk_protocol import messages as m
from commonadk_protocol.inbox import Inbox

from ...project.existing import filled
from ..calls import Calls
from ..endings import blame, refusal, unusable_answer
from ..meter import Meter
from ..output import asking_for
from ..records import Step, Thread, ToolUse
from ..secrets import has_seal
from ..stage import Place, Stage, turn_numbers
from ..tries import Tries
from . import memory
from .steps import Steps, reply_of
from .tool_calls import Event, ToolCalls, close_calls


@dataclass
class _ModelCall:
    step: Step
    turn: int
    """Tells its text from that of a call beside it."""


class ExistingDispatch:
    def __init__(self, stage: Stage, thread: Thread, steps: Steps, calls: Calls, tries: Tries) -> None:
        self.alone = tries.model_alone
        self.has_progressed = False
        self._stage, self._thread, self._steps, self._calls, self._tries = stage, thread, steps, calls, tries
        self._progress, self._recorder, self._member = stage.progress, stage.recorder, stage.member(thread)
        self._config = stage.crew.project.agents[thread.agent].config
        self._entrypoint = f"{self._config.runtime}:{self._config.entrypoint}"
        self._number = next(turn_numbers)
        self._inbox: Inbox[m.TurnReport | Event | Exception] = Inbox()
        self._asking: dict[int | None, _ModelCall] = {}  # by the worker's number
        self._failed: m.Unanswered | None = None
        self._shown = ""  # of the latest reply

    @property
    def held(self) -> list[ToolUse]:
        return self._tools.held

    async def play(self) -> None:
        stage, thread = self._stage, self._thread
        async with stage.workers.open([thread.agent], self._number, self._inbox.put, self.alone) as line:
            self._send, self._meter = line.send, Meter(stage, thread, line.worker)
            self._tools = ToolCalls(stage, thread, self._steps, self._calls, self._tries, line, self._inbox.put)
            try:
                self._send(self._start_message())
                while await self._take(await self._inbox.get()):
                    pass
            finally:
                self._tools.leave()

    def _start_message(self) -> m.StartExisting:
        progress, thread, member = self._progress, self._thread, self._member
        state, prompt = memory.recall(progress, thread, self._entrypoint)
        given, saved = self._config.input, self._steps.state
        edges = [(tool.edge, tool.offer) for tool in member.tools.values() if tool.edge]
        return m.StartExisting(
            turn=self._number,
            traceparent=self._recorder.traceparent(thread.number),
            agent=member.name,
            run_id=progress.run_id,
            session=progress.start.session,
            conversation=(not thread.number and progress.start.session) or f"{progress.run_id}-{thread.number}",
            prompt=asking_for(self._stage.output_schema(thread), prompt),
            input=None if given is None else json.dumps(filled(given, progress.last_prompt(thread).text)),
            output=self._config.output,
            state=state | saved,
            is_resumed=bool(saved),
            is_nested=self._is_nested(),
            edges=[m.InnerEdge.model_validate({**vars(edge), "tool": offer}) for edge, offer in edges],
            model=member.model.spec if member.model.spec.name or member.model.spec.scripted else None,
            tool_timeout=self._stage.budget.limits.tool_timeout,
            deltas=self._recorder.wants_deltas,
        )

    def _is_nested(self) -> bool:
        above = self._thread
        while above.caller is not None:
            if (above := self._progress.threads[above.caller]).agent == self._thread.agent:
                return True
        return False

    async def _take(self, report: m.TurnReport | Event | Exception) -> bool:
        """False once the worker's part is over."""
        match report:
            case Exception():
                raise report
            case m.Continue():
                await self._permit(report)
            case m.Delta():
                self._show(self._asking[report.step], report.text, is_last=False)
            case m.Replied() | m.Unanswered():
                await self._meter.take(report, Place.of(self._thread), self._send)
                self._take_reply(report)
            case m.Saved():
                self._steps.saved(report)
                await self._progress.store.saved()
                self._send(m.Proceed(turn=self._number, call=report.call))
                await self._tools.admit_waiting()
            case m.Warned():
                self._recorder.warn(report.text)
            case m.Answered():
                await self._calls.close()  # a delegate whose answer it has not waited for
                self._take_answer(report)
            case m.Ended():
                self._check_ending(report.failure)
                return False
            case m.Invoke() | m.Returned() | m.Passed() | m.Acting() | asyncio.Task():
                await self._tools.take(report)
        return True

    async def _permit(self, asked: m.Continue) -> None:
        assert asked.at and asked.request
        step = self._steps.model_call(asked.at.scope, self._tools.number_of(asked.at.within), asked.request, asked.part)
        if played := reply_of(step):
            self._send(m.Proceed(turn=self._number, call=asked.call, played=played))
            return
        self._asking[asked.call], self._shown = _ModelCall(step, next(turn_numbers)), ""
        self._recorder.enter_part(self._thread, asked.part, self._steps.busy_parts())
        await self._meter.take(asked, Place.of(self._thread), self._send)

    def _take_reply(self, report: m.Replied | m.Unanswered) -> None:
        if not (call := self._asking.pop(report.step, None)):  # it was made by a thread that belongs to no turn
            return None
        if isinstance(report, m.Unanswered):
            self._failed = report
            return self._steps.replied(call.step, None)
        self._show(call, "")
        self._tries.replied(self.alone)
        self.has_progressed = True
        # A stream has a secret in pieces, which cannot be sealed. Such a reply is asked for again, if need be.
        said = "".join((report.text, *(asked.arguments for asked in report.calls)))
        secrets = self._recorder.secrets
        is_secret = (
            has_seal(said) or secrets.mask(said) != said or (report.recorded and secrets.is_in(report.recorded.body))
        )
        return self._steps.replied(call.step, None if is_secret else report.recorded)

    def _take_answer(self, answer: m.Answered) -> None:
        progress, thread = self._progress, self._thread
        if use := self._steps.unrepeated():
            self._recorder.warn(
                f"agent {thread.agent}: it went on without its earlier call of {use.tool}, which stays done"
            )
        if not thread.handoff:
            if error := unusable_answer(answer, self._member):
                raise error
            close_calls(self._stage, self._steps)
            self._recorder.leave_parts(thread)
            if self._shown.strip() != answer.text.strip():
                self._recorder.delta(thread, thread.agent, self._number, answer.text)
            progress.say(thread, "assistant", answer.text)
        if answer.state is not None:
            memory.keep(progress, thread, self._entrypoint, answer.state, has_answered=not thread.handoff)

    def _check_ending(self, failure: m.Failure | None) -> None:
        self._meter.close(were_made=False)
        if self._thread.handoff:
            return
        if failure:
            self._steps.forget_failures()
            self._stage.budget.refund(bool(self._failed and failure.error_type.startswith(("Provider", "BadReply"))))
            raise refusal(failure, self._member, self._meter.label(self._failed) if self._failed else "its model")
        if not (self.held or self._progress.answer_of(self._thread) is not None):
            raise blame(self._member, "its turn ended without an answer", "NoReply")

    def _show(self, call: _ModelCall, text: str, is_last: bool = True) -> None:
        self._shown += text
        self._recorder.delta(self._thread, self._thread.agent, call.turn, text, is_last)
