"""Runs a recorded turn on one worker: records new model calls, and replays the replies of repeated ones."""

import asyncio
import contextlib
from dataclasses import dataclass

from commonadk.engine.context import turn_numbers
from commonadk.engine.limits.meter import Meter
from commonadk.engine.state import files
from commonadk.engine.state.records import Step, Thread, ToolUse
from commonadk.engine.state.secrets import has_seal
from commonadk.engine.turns.failures import blame, failed_on_cut, refusal, unusable_answer
from commonadk_protocol import messages as m
from commonadk_protocol.inbox import Inbox

from .program import Program
from .steps import reply_of, was_cut
from .tool_calls import FinishedTask, ToolCalls, close_calls


@dataclass
class _ModelCall:
    step: Step
    thread: Thread
    is_aside: bool
    turn: int
    """Tells this call's streamed text from that of a concurrent call."""


class RecordedDispatch:
    def __init__(self, program: Program) -> None:
        self.alone = program.crashes.model_alone
        self.has_progressed = False
        self._program, self._context, self._thread, self._steps = (
            program,
            program.context,
            program.thread,
            program.steps,
        )
        self._run_state, self._recorder = program.context.run_state, program.context.recorder
        self._number = next(turn_numbers)
        self._inbox: Inbox[m.TurnReport | FinishedTask | Exception] = Inbox()
        self._meters: dict[Thread, Meter] = {}
        self._asking: dict[int | None, _ModelCall] = {}  # by the worker's number for the call
        self._failed: m.Unanswered | None = None
        self._has_answered = False
        self._shown = ""  # the text of the latest reply that has been streamed so far

    @property
    def held(self) -> list[ToolUse]:
        return self._tools.held

    async def run(self) -> None:
        async with (
            self._context.workers.open(self._program.agents, self._number, self._inbox.put, self.alone) as line,
            self._context.state_lock if self._program.changes_state(line) else contextlib.nullcontext(),
        ):
            start, thread = self._program.start_message(self._number), self._thread
            start.traceparent, start.deltas = self._recorder.traceparent(thread.number), self._recorder.wants_deltas
            results = (use.result for use in self._steps.uses())
            await files.send_along(self._run_state, thread, start, [*files.seen_in(self._run_state, thread), *results])
            self._send, self._worker = line.send, line.worker
            self._tools = ToolCalls(self._program, line, self._inbox.put)
            try:
                self._send(start)
                while await self._take(await self._inbox.get()):
                    pass
            finally:
                self._tools.close()

    async def _take(self, report: m.TurnReport | FinishedTask | Exception) -> bool:
        """Handle one report. Returns False once the worker has ended the turn."""
        match report:
            case Exception():
                raise report
            case m.Continue():
                await self._permit(report)
            case m.Delta():
                self._show(self._asking[report.step], report.text, is_last=False)
            case m.Sent():
                await self._meter(self._asking[report.step].thread).take(report, self._send)
            case m.Received():
                await self._meter(self._thread).take(report, self._send)
            case m.Replied() | m.Unanswered():
                await self._take_reply(report)
            case m.Saved():
                self._program.attempts.enter(report.attempts)
                self._steps.saved(report)
                await self._run_state.store.saved()
                self._send(m.Proceed(turn=self._number, call=report.call))
                await self._tools.admit_waiting()
            case m.Judged():
                at, attempt = report.at, self._program.attempts.enter(report.at.attempts)
                verdict = self._steps.verdict(at.scope, self._tools.number_of(at.within), attempt, report.verdict)
                self._send(m.Proceed(turn=self._number, call=report.call, verdict=verdict))
            case m.Warned():
                self._recorder.warn(report.text)
            case m.Answered() if not self._program.is_stale:
                await self._take_answer(report)
            case m.Ended():
                await self._check_ending(report.failure)
                return False
            case m.Invoke() | m.Returned() | m.Passed() | m.Acting() | asyncio.Task():
                await self._tools.take(report)
        return True

    async def _permit(self, asked: m.Continue) -> None:
        assert asked.at and asked.request
        self._program.is_stale |= self._program.must_be_left
        if self._program.is_stale and not asked.aside:
            self._send(m.Proceed(turn=self._number, call=asked.call, held=True))
            return
        within = self._tools.number_of(asked.at.within)
        self._program.attempts.enter(asked.at.attempts)
        step = self._steps.model_call(asked.at.scope, within, asked.request, asked.part)
        self._program.attempts.place(step, asked.at)
        if played := reply_of(step):
            self._send(m.Proceed(turn=self._number, call=asked.call, played=played))
            return
        thread = self._program.thread_within(within)
        self._asking[asked.call] = _ModelCall(step, thread, asked.aside, next(turn_numbers))
        self._shown = "" if thread is self._thread else self._shown
        self._program.asks_model(thread, asked)
        await self._meter(thread).take(asked, self._send)

    async def _take_reply(self, report: m.Replied | m.Unanswered) -> None:
        call = self._asking.pop(report.step, None)  # None if the call came from a thread that belongs to no turn
        await (meter := self._meter(call.thread if call else self._thread)).take(report, self._send)
        if not call:
            return
        recorded, is_secret = None, False
        if isinstance(report, m.Unanswered):
            self._failed = report
        else:
            self._show(call, "")
            self._program.crashes.replied(self.alone)
            self._steps.note_ending(call.step, report)
            recorded, is_secret = report.recorded, self._holds_secret(report)
        if call.is_aside:
            recorded = None if is_secret else recorded
        elif not self._program.may_record(call.thread, report, meter.label(report), is_secret):
            recorded = None
        self.has_progressed |= is_secret or bool(recorded)
        self._steps.replied(call.step, recorded, has_failed=isinstance(report, m.Unanswered))

    def _holds_secret(self, reply: m.Replied) -> bool:
        """A streamed reply has a secret in pieces, which cannot be sealed. So a reply with a secret is not recorded."""
        said = "".join((reply.text, *(asked.arguments for asked in reply.calls)))
        secrets = self._recorder.secrets.of_fleet
        return (
            has_seal(said) or secrets.mask(said) != said or bool(reply.recorded and secrets.is_in(reply.recorded.body))
        )

    async def _take_answer(self, answer: m.Answered) -> None:
        thread, self._has_answered = self._thread, True
        if use := self._steps.unrepeated():
            self._recorder.warn(
                f"agent {thread.agent}: it went on without its earlier call of {use.tool}, which stays done"
            )
        if not thread.handoff:
            for calls in list(self._program.calls.values()):
                await calls.close()  # stop any delegate that the agent did not wait for
            if (source := self._steps.source_of(answer.text)) and source.ending:
                answer.finish_reason = answer.finish_reason or source.ending[1]
            if error := unusable_answer(answer, self._context.member(thread)):
                if source:
                    self._steps.withdraw(source)
                raise error
            self._program.accept(answer)
            close_calls(self._context, self._steps, answer.text)
            self._recorder.leave_parts(thread)
            if self._shown.strip() != answer.text.strip():
                self._recorder.delta(thread, thread.agent, self._number, answer.text)
            self._run_state.say(thread, "assistant", answer.text)
        self._program.keep(answer)

    async def _check_ending(self, failure: m.Failure | None) -> None:
        program, member = self._program, self._context.member(self._thread)
        for meter in self._meters.values():
            meter.close(were_made=False)
        if failure and not (self._thread.handoff or program.is_stale):
            self._steps.forget_failures()
            self._context.budget.refund(bool(self._failed and failure.error_type.startswith(("Provider", "BadReply"))))
            label = self._meter(self._thread).label(self._failed) if self._failed else "its model"
            if reply := self._steps.last_reply():  # the agent failed right after this reply
                is_cut = was_cut(reply)
                self._steps.withdraw(reply)
                if is_cut:
                    raise failed_on_cut(member, failure)
            raise refusal(failure, member, label)
        await program.ended(self.held)
        if not (self.held or program.is_stale or self._thread.handoff or self._has_answered):
            raise blame(member, "its turn ended without an answer", "NoReply")

    def _meter(self, thread: Thread) -> Meter:
        if thread not in self._meters:
            self._meters[thread] = Meter(self._context, thread, self._worker)
        return self._meters[thread]

    def _show(self, call: _ModelCall, text: str, is_last: bool = True) -> None:
        self._shown += text * (call.thread is self._thread)
        self._recorder.delta(call.thread, call.thread.agent, call.turn, text, is_last)
