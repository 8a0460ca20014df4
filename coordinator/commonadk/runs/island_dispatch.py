"""An island's stay on a worker. The SDK takes the inner edges, and this follows along."""

import time
from dataclasses import dataclass, field

from commonadk_protocol import events
from commonadk_protocol import messages as m
from commonadk_protocol.events import ms_since

from . import effects, replay
from .calls import Calls, handoff_outcome
from .dispatch import Dispatch
from .endings import unusable
from .islands import island_of
from .meter import Meter
from .recorder import Outcome, failed
from .records import Message, Thread, ToolUse
from .stage import Place, Stage
from .tools import Tool
from .transcript import as_prompt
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
        self._latest = thread.agent
        self._reply: Message | None = None
        self._as_asked: dict[ToolUse, tuple[str, str, str]] = {}

    async def _start_message(self) -> m.StartIsland:
        crew, root = self._stage.crew, self._thread.agent
        builder = crew.member(root).runtime.builder
        assert builder
        return m.StartIsland(
            turn=self._number,
            agent=root,
            builder=builder,
            island=island_of(crew, root),
            prompt=as_prompt(self._progress.history(self._thread)),
        )

    async def _begin(self) -> None:
        pass

    def _leave(self) -> None:
        for delegation in self._delegations[::-1]:
            outcome = failed("the delegate gave no answer")
            self._end_delegation(delegation, outcome)
            more = {"duration_ms": ms_since(delegation.since), "thread": self._thread.number}
            self._recorder.called(delegation.source, delegation.tool.label, None, outcome, **more)

    async def _handle(self, report: m.TurnReport) -> bool:
        member = self._stage.crew.member
        match report:
            case m.Ask(tool=None):
                if self._calls.first_handoff:
                    return False
                if self._has_other_result:
                    replay.interrupt(self._thread, self._progress, self._recorder)
                    return False
                self._latest = report.agent
                await self._before_model(self._place_of(report.agent))
                self._send(m.Answer(turn=self._number, call=report.call))
            case m.Ask(tool=str(name)):
                use = self._calls.add(report.agent, self._reply_of(report.agent), name, report.arguments)
                if within := self._delegation_of(report.agent):
                    within.calls.append(use)
                    self._progress.change(use, unreported=True)
                self._as_asked[use] = report.agent, name, report.arguments
                self._invoke(use, report.call, self._place_of(report.agent))
            case m.Replied(agent=str(agent)):
                self._after_model(agent)
                self._reply = None if agent == self._thread.agent else self._reply
                self._recorder.delta(self._thread, agent, self._number, report.text)
                meter = Meter(member(agent), self._stage.budget, self._recorder, self._thread.number)
                meter.replied(report, self._worker)
                meter.settle()
                if error := unusable(report, member(agent)):
                    raise error
                self.has_replied = True
            case m.Moved():
                self._move(report.agent, member(report.agent).tools[report.tool], report.returns)
            case m.Ran():
                self._ran(report, member(report.agent).tools[report.tool])
            case m.Warned():
                self._recorder.warn(report.text)
            case m.Answered() if not self._calls.first_handoff:
                self._progress.say(self._thread, "assistant", report.text)
            case m.Ended():
                if report.failure:
                    self._fail(report.failure, self._latest)
                return False
        return True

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
        self._stage.introduce(self._thread, to)

    def _ran(self, ran: m.Ran, tool: Tool) -> None:
        if use := next((u for u in self.running if self._as_asked[u] == (ran.agent, ran.tool, ran.arguments)), None):
            self._returned(use, ran)
            return
        outcome, duration_ms = Outcome(ran.result, ran.failed), ran.duration_ms
        if delegation := next((d for d in self._delegations if (d.source, d.tool) == (ran.agent, tool)), None):
            self._end_delegation(delegation, outcome)
            duration_ms = ms_since(delegation.since)
            outcome = self._account_for(delegation, outcome)
        self._recorder.finish(self._record(ran.agent, tool, ran.arguments), outcome, duration_ms)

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

    def _reply_of(self, agent: str) -> Message | None:
        """What a delegate does is no part of the conversation."""
        if agent != self._thread.agent:
            return None
        self._reply = self._reply or self._progress.say(self._thread, "assistant", "")
        return self._reply

    def _place_of(self, agent: str) -> Place:
        return self._places.get(agent) or Place.of(self._thread).handed_to(agent)
