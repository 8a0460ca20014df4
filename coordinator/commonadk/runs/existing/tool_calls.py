"""An existing agent's gate: each call is journalled and let run, held for a person, or given its earlier result."""

import asyncio
from collections.abc import Callable
from typing import Any

from commonadk_protocol import messages as m

from .. import replay
from ..calls import Calls
from ..endings import blame
from ..recorder import Outcome
from ..records import Step, Thread, ToolUse
from ..stage import Stage
from ..tools import Tool
from ..tries import Tries
from ..workers import Line
from .steps import Steps

Event = asyncio.Task[Any]
"""An edge has been seen to, or a new call has waited long enough."""

_CATCH_UP_SECONDS = 5


class ToolCalls:
    def __init__(
        self,
        stage: Stage,
        thread: Thread,
        steps: Steps,
        calls: Calls,
        tries: Tries,
        line: Line,
        deliver: Callable[[Event], None],
    ) -> None:
        self.held: list[ToolUse] = []
        self._stage, self._thread, self._steps, self._calls, self._tries = stage, thread, steps, calls, tries
        self._line, self._deliver = line, deliver
        self._progress, self._recorder = stage.progress, stage.recorder
        self._config = stage.crew.project.agents[thread.agent].config
        self._invoked: dict[int, Step] = {}  # by the worker's number
        self._edges: dict[ToolUse, m.Invoke] = {}
        self._early: list[m.Invoke] = []  # new calls, which wait until the earlier ones have been made again
        self._timer: asyncio.Task[None] | None = None

    def number_of(self, call: int | None) -> int | None:
        """The run's number for a call of the worker's."""
        return None if call is None else self._invoked[call].use

    async def take(self, report: m.Invoke | m.Returned | m.Passed | m.Acting | Event) -> None:
        match report:
            case m.Invoke():
                self._early.append(report)
            case m.Returned():
                self._returned(report)
            case m.Passed():
                self._passed(report)
            case m.Acting():
                await self._let_act(report)
            case asyncio.Task() if not report.cancelled() and (invoke := self._edges.pop(use := report.result(), None)):
                self._answer(invoke, use)
            case asyncio.Task() if report is self._timer and (cause := self._obstacle(self._early[0])):
                raise blame(self._stage.member(self._thread), cause, "UnknownOutcome")
        await self.admit_waiting()

    async def admit_waiting(self) -> None:
        """A new call that comes in place of an earlier one may be the same work, which must not be done twice."""
        count = len(self._early)
        while report := next((each for each in self._early if not self._obstacle(each)), None):
            self._early.remove(report)
            await self._invoke(report)
        if len(self._early) < count or not self._timer:
            self.leave()
            if self._early:
                self._timer = asyncio.create_task(asyncio.sleep(_CATCH_UP_SECONDS))
                self._timer.add_done_callback(self._deliver)

    def leave(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def _obstacle(self, report: m.Invoke) -> str | None:
        assert report.at and report.asked
        place = report.at.scope, self.number_of(report.at.within)
        if self._earlier(report):
            return None
        if done := self._steps.unrepeated(*place):
            cause = f"when it was run again it did not repeat its call of {done.tool}, and made another"
            return f"its outcome is unknown: {cause}. That may be the same work, so it was not let run"
        if approved := self._steps.approved(*place, report.asked.name):
            cause = f"when it was run again it called {approved.tool} with other arguments than were approved"
            return f"{cause}, so that did not run. If they hold the time or a random id, have the tool make those"
        return None

    def _earlier(self, report: m.Invoke) -> Step | None:
        assert report.at and report.asked
        return self._steps.tool_call(report.at.scope, self.number_of(report.at.within), report.asked, report)

    async def _invoke(self, report: m.Invoke) -> None:
        assert report.at
        step = self._invoked[report.call] = self._earlier(report) or self._add(report)
        use = self._steps.use_of(step)
        if report.pause == "approval":
            self._steps.give_back(step)
            if use.state == "ready" and not use.decision:  # the tool has begun, and has itself asked for this
                self._progress.change(use, state="waiting", request="approval")
            if use.state == "waiting" or use.decision == "denied":
                return self._answer(report, use)
            return self._send(report)
        self._steps.claim(step, report.at.scope, self.number_of(report.at.within))
        if use.is_open and use.state != "waiting" and not use.own:
            self._edges[use] = report
            return self._calls.start_once(use).add_done_callback(self._deliver)
        if use.state == "started" and not self._may_run_again(use):
            cause = self._recorder.mask(str(self._tries.latest or "the run was interrupted"))
            self._recorder.finish(use, replay.cut_short(use, cause))
            self._steps.returned(use)
        if use.state not in ("ready", "started"):
            return self._answer(report, use)
        if report.guarded:
            self._progress.change(use, guarded=True)
        await self._calls.let_run([use])
        if not self._line.send(m.Answer(turn=report.turn, call=report.call)):
            self._calls.never_ran([use])
        return None

    def _add(self, report: m.Invoke) -> Step:
        assert report.at and report.asked
        progress, thread, asked = self._progress, self._thread, report.asked
        self._recorder.enter_part(thread, part := report.at.part, self._steps.busy_parts())
        if asked.own:
            use = self._calls.record(thread.agent, None, asked.name, asked.arguments, own=True, part=part)
            self._judge(use, report)
        else:
            edge = self._stage.member(thread).tools[asked.name].edge
            reply = progress.say(thread, "assistant", "") if edge and edge.kind == "handoff" else None
            use = self._calls.add(thread.agent, reply, asked)
        progress.change(use, unreported=use.reply is None)
        within, key = self.number_of(report.at.within), [asked.name, report.id or ""]
        return self._steps.add("call", report.at.scope, within, use=use.number, key=key, is_pause=bool(report.pause))

    def _judge(self, use: ToolUse, report: m.Invoke) -> None:
        """Whether a new call has a result already, or waits for a person."""
        progress, is_question = self._progress, report.pause == "question"
        progress.change(use, harmless=report.harmless or is_question or use.tool in self._config.idempotent)
        tool = Tool(use.tool, m.FunctionTool(name=use.name, function=use.tool))
        if not (is_question or report.harmless) and (
            recorded := replay.recorded(use, tool, progress, self._stage.crew)
        ):
            self._recorder.finish(use, recorded)
            if report.is_direct or not recorded.result.startswith(replay.NOT_RUN_AGAIN):  # which is for a model to read
                progress.change(use, value=recorded.value)
            if recorded.unknown:
                self._tries.insisted(use.tool, recorded.result)
        elif report.pause or use.was_unknown or use.tool in self._config.approval:
            progress.change(use, state="waiting", request=report.pause or "approval")

    def _may_run_again(self, use: ToolUse) -> bool:
        """A tool that only runs models, tools or delegates, as far as it has got, can be given their results."""
        return use.harmless or (self._steps.has_any_within(use) and not self._steps.act(within=[use.number]))

    def _returned(self, report: m.Returned) -> None:
        use = self._steps.use_of(step := self._invoked[report.call])
        self._steps.returned(use, report.paused)
        if report.paused:
            self._calls.never_ran([use])
            self._steps.give_back(step)
            return
        self._progress.change(use, value=report.value)
        self._calls.returned(use, report, self._line.worker)

    def _passed(self, report: m.Passed) -> None:
        for call, result in report.results:
            if (use := self._steps.use_of(self._invoked[call])).unchecked:
                self._recorder.release(use, use.real_result if result is None else result)

    async def _let_act(self, report: m.Acting) -> None:
        within = self.number_of(report.at.within)
        if within is None or not self._progress.uses[within].harmless:
            self._steps.add("act", report.at.scope, within, value=report.what)
            await self._progress.store.saved(synced=True)
        self._line.send(m.Proceed(turn=report.turn, call=report.call))

    def _answer(self, report: m.Invoke, use: ToolUse) -> None:
        if use.is_open:
            self.held.append(use)
            self._send(report, held=True)
        else:
            self._send(report, result=use.real_result, failed=use.failed, value=use.value)

    def _send(self, report: m.Invoke, **answer: object) -> None:
        self._line.send(m.Answer.model_validate({"turn": report.turn, "call": report.call, **answer}))


def close_calls(stage: Stage, steps: Steps) -> None:
    """As the turn ends."""
    for step in (step for step in steps.all if step.kind == "call"):
        if (use := steps.use_of(step)).state == "ready" and step.is_pause:  # which was for no tool
            stage.recorder.finish(use, Outcome("approved"))
        elif use.is_open:
            stage.recorder.abandon_call(use)
        if use.unchecked:  # no model was sent it, so nothing shows what its guardrails have made of it
            stage.recorder.release(use, use.result)
