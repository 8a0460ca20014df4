"""The gate of a recorded turn: each call is journalled and then runs, waits for a person, or gets its old result."""

import asyncio
from collections.abc import Callable
from itertools import filterfalse
from typing import Any

from commonadk.engine.context import RunContext
from commonadk.engine.services import Line
from commonadk.engine.state import files, replay, shared
from commonadk.engine.state.recorder import Outcome
from commonadk.engine.state.records import Step, ToolUse
from commonadk.engine.turns import running, stand_ins
from commonadk.engine.turns.calls import Calls
from commonadk.engine.turns.failures import blame
from commonadk_protocol import messages as m

from .program import Program
from .steps import Steps

FinishedTask = asyncio.Task[Any]
"""A finished task: a brokered call has been handled, or a new call's wait for the replay has timed out."""

_CATCH_UP_SECONDS = 5


class ToolCalls:
    def __init__(self, program: Program, line: Line, deliver: Callable[[FinishedTask], None]) -> None:
        self.held: list[ToolUse] = []
        self._program, self._context, self._thread, self._steps = (
            program,
            program.context,
            program.thread,
            program.steps,
        )
        self._line, self._deliver = line, deliver
        self._run_state, self._recorder = program.context.run_state, program.context.recorder
        self._invoked: dict[int, Step] = {}  # by the worker's number for the call
        self._edges: dict[ToolUse, list[m.Invoke]] = {}  # several, if a retry has joined the call
        self._offered: dict[ToolUse, m.Invoke] = {}  # calls that the run's client may have a stand-in for
        self._early: list[m.Invoke] = []  # new calls, which wait until the recorded ones have been replayed
        self._timer: asyncio.Task[None] | None = None

    def number_of(self, call: int | None) -> int | None:
        """Translate the worker's number for a call into the run's."""
        return None if call is None else self._invoked[call].use

    async def take(self, report: m.Invoke | m.Returned | m.Passed | m.Acting | FinishedTask) -> None:
        match report:
            case m.Invoke():
                self._program.attempts.enter(report.at.attempts if report.at else [])
                self._early.append(report)
            case m.Returned():
                await self._returned(report)
            case m.Passed():
                self._passed(report)
            case m.Acting():
                await self._let_act(report)
            case asyncio.Task() if not report.cancelled() and (use := report.result()) in self._edges:
                await self._answer_edge(use)
            case asyncio.Task() if not report.cancelled() and (invoke := self._offered.pop(report.result(), None)):
                await self._let_run(invoke, report.result())
            case asyncio.Task() if report is self._timer and (cause := self._obstacle(self._early[0])):
                raise blame(self._context.member(self._thread), cause, "UnknownOutcome")
        await self.admit_waiting()

    async def admit_waiting(self) -> None:
        """Admit the calls that nothing blocks. A new call waits for the replay, as it may redo a recorded one."""
        count = len(self._early)
        while report := next((each for each in self._early if self._may_enter(each)), None):
            self._early.remove(report)
            await self._invoke(report)
        if len(self._early) < count or not self._timer:
            self.close()
            if self._early:
                self._timer = asyncio.create_task(asyncio.sleep(_CATCH_UP_SECONDS))
                self._timer.add_done_callback(self._deliver)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def _may_enter(self, report: m.Invoke) -> bool:
        """A model's call waits for the same one of an earlier attempt, whose result it will get."""
        alike = () if report.is_direct or report.pause else self._program.attempts.open_alike(report)
        running = (self._steps.use_of(step) for step in alike if not step.is_direct and self._is_running(step))
        is_early = any(not use.harmless for use in running) and not self._earlier(report)
        return not (is_early or self._obstacle(report))

    def _is_running(self, step: Step) -> bool:
        """Whether this worker has been told to run the tool, or is about to be."""
        use = self._steps.use_of(step)
        return use in self._offered or (use.own and use.state == "started" and step in self._invoked.values())

    def _obstacle(self, report: m.Invoke) -> str | None:
        assert report.at and report.asked
        place = report.at.scope, self.number_of(report.at.within)
        if self._earlier(report):
            return None
        if done := self._steps.unrepeated(*place):
            cause = f"when it was run again it did not repeat its call of {done.tool}, and made another"
            return f"its outcome is unknown: {cause}. That may be the same work, so it was not let run"
        if not report.pause and (edited := self._steps.edited(report.asked.name)):
            cause = f"a person changed the arguments of {edited.tool}, and its code then called it with yet others"
            return f"{cause}. That call would lack the person's changes, so it did not run"
        if approved := self._steps.approved(*place, report.asked.name):
            cause = f"when it was run again it called {approved.tool} with other arguments than were approved"
            return f"{cause}, so that did not run. If they hold the time or a random id, have the tool make those"
        return None

    def _earlier(self, report: m.Invoke) -> Step | None:
        """The recorded step that this call repeats, or one that an earlier attempt has left open and it takes over."""
        assert report.at and report.asked
        recorded = self._steps.tool_call(report.at.scope, self.number_of(report.at.within), report.asked, report)
        return recorded or next(filterfalse(self._is_running, self._program.attempts.open_alike(report)), None)

    async def _invoke(self, report: m.Invoke) -> None:
        assert report.at
        step = self._invoked[report.call] = self._earlier(report) or await self._add(report)
        use = self._steps.use_of(step)
        self._program.attempts.place(step, report.at)
        if report.pause == "approval":
            self._steps.give_back(step)
            if use.state == "ready" and not use.decision:  # the running tool has itself asked for approval
                self._context.hold_for_approval(use)
            if use.state == "waiting" and report.parameters:  # the gate may have seen the call first, with no schema
                self._run_state.change(use, parameters=report.parameters)
            if use.state == "waiting" or use.decision == "denied":
                return await self._answer(report, use)
            return self._send(report)
        self._steps.claim(step, report.at.scope, self.number_of(report.at.within))
        calls = self._calls_of(use)
        await calls.apply_conditions(use)
        is_function = running.is_left_to_sdk(self._context, use, self._line)
        if use.is_open and use.state != "waiting" and not is_function:
            if self._program.delegates_within(use):
                return self._send(report)
            self._edges.setdefault(use, []).append(report)
            return calls.start_once(use).add_done_callback(self._deliver)
        if use.state == "started" and not self._may_run_again(use):
            cause = self._recorder.mask(str(self._program.crashes.latest or "the run was interrupted"))
            self._recorder.finish(use, replay.cut_short(use, cause))
            self._steps.returned(use)
        return await self._let_run(report, use)

    async def _let_run(self, report: m.Invoke, use: ToolUse) -> None:
        if use.state not in ("ready", "started"):
            return await self._answer(report, use)
        if report.guarded:
            self._run_state.change(use, guarded=True)
        if report.harmless:
            self._run_state.change(use, is_inert=True)
        if stand_ins.is_due(self._context, use):
            self._offered[use] = report
            return self._context.errand(stand_ins.for_call(self._context, use)).add_done_callback(self._deliver)
        await running.permit(self._run_state, [use])
        call_id, edited = shared.call_id(self._run_state, use), use.proposed and use.arguments
        if not self._line.send(m.Answer(turn=report.turn, call=report.call, call_id=call_id, edited=edited)):
            running.never_ran(self._run_state, [use])
        return None

    async def _add(self, report: m.Invoke) -> Step:
        assert report.at and report.asked
        within, name = self.number_of(report.at.within), report.asked.name
        for old in (old for old in self._program.attempts.delegations(report) if old.name == name and old.is_open):
            await self._calls_of(old).stop(old)  # or the delegate would do the same work twice, side by side
            await self._answer_edge(old)
        use = self._program.add(self._program.thread_within(within), report)
        how = {"key": [name, report.id or ""], "is_pause": bool(report.pause), "is_direct": report.is_direct}
        return self._steps.add("call", report.at.scope, within, use=use.number, **how)

    async def _answer_edge(self, use: ToolUse) -> None:
        for report in self._edges.pop(use, ()):
            await self._answer(report, use)

    def _calls_of(self, use: ToolUse) -> Calls:
        return self._program.calls_of(self._run_state.threads[use.thread])

    def _may_run_again(self, use: ToolUse) -> bool:
        """Whether a call that was cut short is safe to rerun.

        It is if it is harmless, or is an existing agent's tool that was seen only to run models, tools or delegates,
        whose results are replayed.
        """
        is_seen_through = use.own and self._steps.has_any_within(use) and not self._steps.act(within=[use.number])
        return use.harmless or is_seen_through

    async def _returned(self, report: m.Returned) -> None:
        use = self._steps.use_of(step := self._invoked[report.call])
        if report.paused:
            running.never_ran(self._run_state, [use])
            self._steps.give_back(step)
        else:
            await self._program.returned(use, report, self._line.worker)
        if report.paused or not use.is_open:
            self._steps.returned(use, report.paused)

    def _passed(self, report: m.Passed) -> None:
        for call, result in report.results:
            if (use := self._steps.use_of(self._invoked[call])).unchecked:
                self._recorder.release(use, use.real_result if result is None else result)

    async def _let_act(self, report: m.Acting) -> None:
        if (within := self.number_of(report.at.within)) is None:
            await stand_ins.for_act(self._context, self._thread, report.what)
        if within is None or not self._run_state.uses[within].harmless:
            self._steps.add("act", report.at.scope, within, value=report.what)
            await self._run_state.store.saved(synced=True)
        self._line.send(m.Proceed(turn=report.turn, call=report.call))

    async def _answer(self, report: m.Invoke, use: ToolUse) -> None:
        if use.is_open:
            self.held.append(use)
            self._send(report, held=True)
        else:
            hands_off = not (use.failed or use.child) and self._calls_of(use).is_handoff(use)
            linked = await files.linked_in(self._run_state, use.real_result)
            result = {"result": use.real_result, "failed": use.failed, "value": use.value, "files": linked}
            self._send(report, **result, notice=use.notice, hands_off=hands_off, is_stand_in=bool(use.stand_in))

    def _send(self, report: m.Invoke, **answer: object) -> None:
        self._line.send(m.Answer.model_validate({"turn": report.turn, "call": report.call, **answer}))


def close_calls(context: RunContext, steps: Steps, answer: str = "") -> None:
    """Close the calls that are still open as the turn ends, and release the withheld results."""
    for step in (step for step in steps.all if step.kind == "call"):
        if (use := steps.use_of(step)).state == "ready" and step.is_pause:  # an approved pause that led to no tool call
            context.recorder.finish(use, Outcome("approved"))
        elif use.is_open:
            context.recorder.abandon_call(use)
        if use.unchecked:  # no model was sent the result, so what the guardrails made of it is unknown
            is_no_secret = step.is_direct or use.real_result == "null" or use.real_result.strip() in answer
            context.recorder.release(use, use.result)
            context.run_state.change(use, is_filtered=not is_no_secret)
