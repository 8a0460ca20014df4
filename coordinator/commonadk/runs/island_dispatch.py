"""Adds to a turn what an island needs: the SDK takes the inner edges, and this follows along."""

import time
from dataclasses import dataclass, field

from commonadk_protocol import events
from commonadk_protocol import messages as m
from commonadk_protocol.conversation import Reply
from commonadk_protocol.events import ms_since

from . import effects, replay
from .calls import Calls, handoff_outcome
from .dispatch import Dispatch
from .islands import island_of
from .recorder import Outcome, failed
from .records import Thread, ToolUse
from .stage import Place, Stage
from .tools import Tool
from .tries import Tries


@dataclass
class _Delegation:
    source: str
    tool: Tool
    speaker: str
    since: float = field(default_factory=time.perf_counter)
    calls: list[ToolUse] = field(default_factory=list)
    """Its own, and those of its delegates that have answered."""


class IslandDispatch(Dispatch):
    """The thread moves on with each native handoff."""

    def __init__(self, stage: Stage, thread: Thread, calls: Calls, tries: Tries) -> None:
        super().__init__(stage, thread, calls, tries)
        self._places = {thread.agent: Place.of(thread)}
        self._delegations: list[_Delegation] = []

    async def _start_message(self) -> m.StartTurn:
        island, history = island_of(self._stage.crew, self._thread.agent), self._progress.history(self._thread)
        if any(isinstance(entry, Reply) and entry.calls for entry in history):
            for agent in (island, *island.others):
                agent.tools += [m.NO_TOOLS] * (agent.model.needs_a_tool and not (agent.tools or agent.edges))
        island.max_model_calls += 1  # so that the run's own limit comes first
        return m.StartTurn(turn=self._number, **dict(island), history=history, deltas=self._recorder.wants_deltas)

    def _leave(self) -> None:
        for delegation in self._delegations[::-1]:
            outcome = failed("the delegate gave no answer")
            self._end_delegation(delegation, outcome)
            more = {"duration_ms": ms_since(delegation.since), "thread": self._thread.number}
            self._recorder.called(delegation.source, delegation.tool.label, None, outcome, **more)

    async def _handle(self, report: m.TurnReport) -> bool:
        if isinstance(report, m.Moved):
            self._move(report.agent, self._stage.crew.member(report.agent).tools[report.tool], report.returns)
            return True
        goes_on = await super()._handle(report)
        if not (goes_on or self._calls.first_handoff or self._progress.answer_of(self._thread) is not None):
            replay.interrupt(self._thread, self._progress, self._recorder)
        return goes_on

    def _may_step(self) -> bool:
        return not (self._calls.first_handoff or self._has_other_result)

    def _add(self, agent: str, asked: m.RequestedCall) -> ToolUse:
        use = super()._add(agent, asked)
        if within := self._delegation_of(agent):
            within.calls.append(use)
            self._progress.change(use, unreported=True)
        return use

    def _move(self, source: str, tool: Tool, returns: bool) -> None:
        assert tool.edge
        kind, to = "delegate" if returns else tool.edge.kind, tool.edge.to
        within = self._delegation_of(source)
        if kind == "handoff":
            crossing = self._calls.first_handoff  # which the SDK ran first, as a tool
            self._recorder.finish(self._record(source, tool, "{}"), handoff_outcome(to, crossing))
            if crossing:
                return
        place = self._places[to] = self._stage.transfer(self._place_of(source), kind, to)
        if kind == "delegate":
            self._delegations.append(_Delegation(source, tool, to))
        else:
            self._recorder.emit(events.AgentFinished, thread=self._thread.number, agent_name=source)
            if within:
                within.speaker = to
            else:
                self._progress.change(self._thread, path=list(place.path))
                self._text, self._reply = "", None
        self._stage.introduce(self._thread, to)

    def _ran(self, ran: m.Ran) -> None:
        tool = self._stage.crew.member(ran.agent).tools.get(ran.tool)
        if not (tool and tool.edge and self._stage.crew.placement.together(ran.agent, tool.edge.to)):
            return super()._ran(ran)
        outcome, duration_ms = Outcome(ran.result, ran.failed), None
        if delegation := next((d for d in self._delegations if (d.source, d.tool) == (ran.agent, tool)), None):
            self._end_delegation(delegation, outcome)
            duration_ms = ms_since(delegation.since)
            outcome = self._account_for(delegation, outcome)
        return self._recorder.finish(self._record(ran.agent, tool, ran.arguments), outcome, duration_ms)

    def _account_for(self, delegation: _Delegation, outcome: Outcome) -> Outcome:
        """The calls of a delegate that has answered count as reported once its caller has that answer."""
        if outcome.failed and (done := effects.report(delegation.calls, self._recorder.secrets)):
            self._has_other_result = True
            return outcome._replace(result=outcome.result + done)
        if outer := self._delegation_of(delegation.source):
            outer.calls += delegation.calls
        else:
            for use in delegation.calls:
                self._progress.change(use, unreported=False)
        return outcome

    def _delegation_of(self, speaker: str) -> _Delegation | None:
        return next((each for each in reversed(self._delegations) if each.speaker == speaker), None)

    def _end_delegation(self, delegation: _Delegation, outcome: Outcome) -> None:
        self._delegations.remove(delegation)
        answer = None if outcome.failed else outcome.result
        which = {"thread": self._thread.number, "agent_name": delegation.speaker}
        self._recorder.emit(events.AgentFinished, **which, output_summary=answer, failed=outcome.failed)

    def _record(self, agent: str, tool: Tool, arguments: str) -> ToolUse:
        return self._calls.record(agent, self._reply_of(agent), tool.offer.name, arguments)

    def _place_of(self, agent: str) -> Place:
        return self._places.get(agent) or Place.of(self._thread).handed_to(agent)
