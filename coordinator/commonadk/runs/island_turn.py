"""The coordinator's side of an island's turn. The SDK takes the inner edges, and this follows along."""

import asyncio
import contextlib
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from commonadk_protocol import events
from commonadk_protocol import messages as m
from commonadk_protocol.codec import MessageTooLarge
from commonadk_protocol.conversation import Call, Prompt, Reply, parse_arguments
from commonadk_protocol.events import ms_since

from ..errors import FleetError
from .crew import Tool
from .endings import blame, lost, refusal, unusable
from .islands import island_of
from .meter import Meter
from .stage import Outcome, Place, Stage, handoff_outcome, turn_numbers


@dataclass
class _Delegation:
    source: str
    tool: Tool
    speaker: str
    since: float = field(default_factory=time.perf_counter)


class IslandTurn:
    """As `Turn`, but `place` moves on with each native handoff."""

    def __init__(self, stage: Stage, place: Place, history: list[Prompt | Reply]) -> None:
        self.place = place
        self.answer: str | None = None
        self.handoff: str | None = None
        self._stage = stage
        self._history = history
        self._number = next(turn_numbers)
        self._places = {place.path[-1]: place}
        self._delegations: list[_Delegation] = []
        self._asking: Counter[str] = Counter()  # model calls in flight, by agent
        self._latest = place.path[-1]
        self._tasks: set[asyncio.Task[None]] = set()
        self._inbox: asyncio.Queue[m.TurnReport | Exception] = asyncio.Queue()

    async def play(self) -> None:
        crew, root = self._stage.crew, self._latest
        start = m.StartIsland(
            turn=self._number,
            agent=root,
            builder=crew.member(root).runtime.builder,
            island=island_of(crew, root),
            prompt=as_text(self._history),
        )
        try:
            self._worker = await self._stage.workers.open(start, self._inbox.put_nowait)
            with contextlib.closing(self._worker):
                while self._handle(await self._inbox.get()):
                    pass
        except (FleetError, MessageTooLarge) as error:
            raise lost(error, crew.member(root)) from None
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            for agent in self._asking.elements():
                self._meter(agent).unanswered()
            for delegation in self._delegations[::-1]:
                self._returned(delegation, None, Outcome("Error: the delegate gave no answer", failed=True))

    def _handle(self, report: m.TurnReport | Exception) -> bool:
        """False once the worker's part is over."""
        recorder, member = self._stage.recorder, self._stage.crew.member
        match report:
            case m.Ask(tool=None):
                if self.handoff:
                    return False
                self._stage.budget.model_call(self._place_of(report.agent).path)
                self._asking[report.agent] += 1
                self._latest = report.agent
                self._worker.send(m.Answer(turn=self._number, call=report.call, result=""))
            case m.Ask(tool=str(name)):
                tool = member(report.agent).tools[name]
                assert tool.edge
                if tool.edge.kind == "handoff":
                    self.handoff = self.handoff or tool.edge.to
                self._tasks.add(asyncio.create_task(self._cross(report, tool)))
            case m.Replied(agent=str(agent)):
                self._asking[agent] -= 1
                if recorder.wants_deltas and report.text:
                    recorder.emit(events.TextDelta, agent_name=agent, turn=self._number, text=report.text)
                (meter := self._meter(agent)).replied(report)
                meter.settle()
                if problem := unusable(report):
                    raise blame(member(agent), f"{member(agent).model.label} {problem}", "UnusableReply")
            case m.Moved():
                self._move(report.agent, member(report.agent).tools[report.tool], report.returns)
            case m.Ran():
                self._ran(report, member(report.agent).tools[report.tool])
            case m.Warned():
                recorder.warn(report.text)
            case m.Answered() if not self.handoff:
                self.answer = report.text
                self._history.append(Reply(text=report.text))
            case m.Ended():
                if report.failure:
                    self._asking[self._latest] -= bool(report.failure.status)  # a refused request uses no tokens
                    raise refusal(report.failure, member(self._latest))
                return False
            case Exception():
                raise report
        return True

    async def _cross(self, ask: m.Ask, tool: Tool) -> None:
        assert tool.edge
        started, arguments = time.perf_counter(), _parsed(ask.arguments)
        try:
            if tool.edge.kind == "handoff":
                outcome = handoff_outcome(tool.edge.to, self.handoff)
            else:
                outcome = await self._stage.delegate(self._place_of(ask.agent), tool.edge.to, arguments)
            self._record(ask.agent, tool, ask.arguments, outcome, ms_since(started))
            self._worker.send(m.Answer(turn=self._number, call=ask.call, result=outcome.result))
        except Exception as error:
            self._inbox.put_nowait(error)

    def _move(self, source: str, tool: Tool, returns: bool) -> None:
        assert tool.edge
        kind, to, emit = "delegate" if returns else tool.edge.kind, tool.edge.to, self._stage.recorder.emit
        within = next((d for d in reversed(self._delegations) if d.speaker == source), None)
        if kind == "handoff":
            self._record(source, tool, "{}", handoff_outcome(to, self.handoff or to), None)
            if self.handoff:  # one that crosses, which the SDK ran first, as a tool
                return
        place = self._places[to] = self._stage.transfer(self._place_of(source), kind, to)
        if kind == "delegate":
            self._delegations.append(_Delegation(source, tool, to))
        else:
            emit(events.AgentFinished, agent_name=source)
            if within:
                within.speaker = to
            else:
                self.place = place
        emit(events.AgentStarted, agent_name=to)

    def _ran(self, ran: m.Ran, tool: Tool) -> None:
        outcome = Outcome(ran.result, ran.failed)
        if delegation := next((d for d in self._delegations if (d.source, d.tool) == (ran.agent, tool)), None):
            self._returned(delegation, ran.arguments, outcome)
        else:
            self._record(ran.agent, tool, ran.arguments, outcome, ran.duration_ms)

    def _returned(self, delegation: _Delegation, arguments: str | None, outcome: Outcome) -> None:
        self._delegations.remove(delegation)
        answer = None if outcome.failed else outcome.result
        self._stage.recorder.emit(events.AgentFinished, agent_name=delegation.speaker, output_summary=answer)
        if arguments is None:
            self._stage.called(delegation.source, delegation.tool.label, None, outcome, ms_since(delegation.since))
        else:
            self._record(delegation.source, delegation.tool, arguments, outcome, ms_since(delegation.since))

    def _record(self, agent: str, tool: Tool, arguments: str, outcome: Outcome, duration_ms: float | None) -> None:
        parsed = _parsed(arguments)
        self._stage.called(agent, tool.label, parsed, outcome, duration_ms)
        if agent == self.place.path[-1]:  # what a delegate does is no part of the conversation
            sound = arguments if parsed else "{}"
            call = Call(name=tool.offer.name, arguments=sound, result=outcome.result, failed=outcome.failed)
            self._history.append(Reply(text="", calls=[call]))

    def _place_of(self, agent: str) -> Place:
        return self._places.get(agent) or self.place.handed_to(agent)

    def _meter(self, agent: str) -> Meter:
        return Meter(self._stage.crew.member(agent), self._stage.budget, self._stage.recorder)


def _parsed(arguments: str) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError):
        return parse_arguments(arguments)
    return None


def as_text(history: list[Prompt | Reply]) -> str:
    """A conversation as one prompt, which is all that some SDKs' runners take."""
    if len(history) == 1:
        return history[0].text
    lines = ["The conversation so far follows. Answer the user's latest message.", ""]
    for entry in history:
        lines += [f"{entry.role.title()}: {entry.text}"] if entry.text else []
        for call in entry.calls if isinstance(entry, Reply) else ():
            lines.append(f"Tool {call.name}({call.arguments}): {call.result}")
    return "\n".join(lines)
