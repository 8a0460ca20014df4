"""An island: declared agents that their SDK runs as one object.

They leave the same threads, messages and calls as brokered ones would. So where running it again could go otherwise
than before, as after an edit of the project, the island is left, and each thread goes on from its history.
"""

import hashlib
from typing import Any

from commonadk_protocol import messages as m
from commonadk_protocol.conversation import Reply

from ...errors import RunFailed
from .. import delegation, guarded, islands
from ..backoff import Backoff, ProviderFault
from ..calls import Calls, handoff_outcome
from ..endings import blame, refusal, unusable_reply
from ..offers import instructions_of, offers_of
from ..recorder import Outcome
from ..records import Message, Thread, ToolUse
from ..stage import Stage
from ..tries import Tries
from .program import Program


async def island_for(stage: Stage, thread: Thread, calls: Calls, tries: Tries) -> "Island | None":
    """The one that has the thread's turn, or else one that can begin it."""
    progress, kept = stage.progress, thread.island
    graph = None if tries.model_alone else await _graph(stage, thread, kept["root"] if kept else thread.agent)
    if kept and not (graph and _digest(graph) == kept["digest"]):
        progress.change(thread, island=None, first_step=len(progress.steps))
        return None
    if graph and not kept:
        begun = {"root": thread.agent, "digest": _digest(graph), "entries": len(progress.entries(thread))}
        progress.change(thread, island=begun)
    return Island(stage, thread, calls, tries, graph) if graph else None


def _digest(graph: m.Graph) -> str:
    """Of all that decides what its SDK does. A scripted model's address differs from one coordinator to the next."""
    may_move: Any = {"agents": {"__all__": {"model": {"base_url"}}}, "tool_timeout": True}
    return hashlib.sha256(graph.model_dump_json(exclude=may_move).encode()).hexdigest()


async def _graph(stage: Stage, thread: Thread, root: str) -> m.Graph | None:
    """None for an agent that is alone, which any turn runs as its SDK's own object."""
    if stage.crew.project.config.wiring != "native" or thread.brief or guarded.unchecked(stage.progress, thread):
        return None
    if obstacle := islands.obstacle(stage.crew, root) or "the run has an `output_schema`" * stage.sets_output(thread):
        stage.recorder.warn(f"agent {root}: not wired natively, as {obstacle}")
        return None
    if not (graph := islands.island_of(stage.crew, root)).edges:
        return None
    for agent in graph.agents:
        member, names = stage.crew.member(agent.agent), {tool.name for tool in agent.tools}
        agent.instructions = instructions_of(member)
        agent.tools = [tool for tool in await offers_of(member, stage.toolbox, False) if tool.name in names]
    graph.max_model_calls = 2**31  # the run's own limit applies
    return graph


class Island(Program):
    """Its agents have no fallbacks, so each of their replies is judged here, as a lone agent's is."""

    def __init__(self, stage: Stage, thread: Thread, calls: Calls, tries: Tries, graph: m.Graph) -> None:
        super().__init__(stage, thread, calls, tries)
        self.agents = [agent.agent for agent in graph.agents]
        self._graph = graph
        self._inner = {(source, edge.tool.name): edge for source, edges in graph.edges.items() for edge in edges}
        self._faults: dict[Thread, RunFailed] = {}

    @property
    def is_over(self) -> bool:
        return super().is_over or self.tries.model_alone or not (self.thread.island or {}).get("digest")

    def start_message(self, turn: int) -> m.StartBuilt:
        assert self.thread.island
        progress, graph, self._faults = self.stage.progress, self._graph.model_copy(deep=True), {}
        history = progress.history(self.thread)
        del history[len(history) - len(progress.entries(self.thread)) + self.thread.island["entries"] :]
        if any(isinstance(entry, Reply) and entry.calls for entry in history):
            for agent in (agent for agent in graph.agents if not (agent.tools or agent.agent in graph.edges)):
                agent.tools += [m.NO_TOOLS] * agent.model.needs_a_tool
        return m.StartBuilt(turn=turn, graph=graph, history=history)

    def asks_model(self, thread: Thread, asked: m.Continue) -> None:
        """One that comes from another agent than the thread's shows that the SDK has handed off."""
        if asked.aside or asked.agent == thread.agent:
            return
        for edge in self._graph.edges.get(thread.agent, ()):
            if (edge.kind, edge.to) == ("handoff", asked.agent):
                use = self.calls_of(thread).record(self._reply(thread), edge.tool.name)
                self.stage.recorder.finish(use, handoff_outcome(edge.to, None))
        self.stage.hand_over(thread, asked.agent)

    def may_record(self, thread: Thread, report: m.Replied | m.Unanswered, label: str, is_secret: bool) -> bool:
        member, progress = self.stage.member(thread), self.stage.progress
        if isinstance(report, m.Unanswered):
            self.stage.budget.refund(1)  # it will be made again
            fault = report.failure and refusal(report.failure, member, label)
        elif not (fault := unusable_reply(report, member, label)):
            progress.change(thread, reply_text=report.text)
            if is_secret and self.thread.island:
                progress.change(self.thread, island=self.thread.island | {"digest": None})
        if fault:
            self._faults[thread], self.is_stale = fault, True
        return not (fault or is_secret)

    def add(self, thread: Thread, report: m.Invoke) -> ToolUse:
        assert report.asked
        calls, asked, edge = self.calls_of(thread), report.asked, self._inner.get((thread.agent, report.asked.name))
        if edge and edge.kind == "handoff" and not asked.cut:  # which the SDK has as a delegation
            return calls.record(self._reply(thread), asked.name, asked.arguments)
        return calls.add(self._reply(thread), asked)

    def delegates_within(self, use: ToolUse) -> bool:
        if (edge := self._inner.get((use.agent, use.name))) and not use.child:
            delegation.begin_within_sdk(self.stage, use, edge.to)
        if edge:
            self.calls_of(self.thread_within(use.number))
        return bool(edge)

    async def returned(self, use: ToolUse, report: m.Returned, worker: str) -> None:
        stage, thread = self.stage, self.thread_within(use.number)
        if not use.is_open or (use.child and thread in self._faults):
            return
        if not use.child:
            self.calls_of(thread).returned(use, report, worker)
        elif report.failed:
            await self._fail(thread, blame(stage.member(thread), report.result.removeprefix("Error: "), "SDKFailed"))
        else:
            stage.progress.say(thread, "assistant", report.result)
            stage.recorder.end_turn(thread, report.result)
            delegation.conclude(stage, use, Outcome(report.result))
        self.is_stale |= use.result != report.result

    async def ended(self, held: list[ToolUse]) -> None:
        for thread, fault in list(self._faults.items()):
            if thread is not self.thread and not isinstance(fault, ProviderFault):
                await self._fail(thread, self._faults.pop(thread))
        if self._faults:
            raise next(iter(self._faults.values()))

    async def wait_out(self, fault: ProviderFault, backoff: Backoff) -> None:
        try:
            await backoff.wait(fault)
        except RunFailed as error:
            if self.thread in self._faults:
                raise
            await self._fail(next(iter(self._faults)), error)
            backoff.reset()

    async def conclude(self) -> None:
        """Calls that are still open are the turn's to settle."""
        for calls in list(self.calls.values()):
            await calls.wait()
        self.stage.progress.change(self.thread, island=None)

    async def _fail(self, delegate: Thread, error: RunFailed) -> None:
        within = {delegate.number}
        for thread in sorted(self.calls, key=lambda thread: thread.number):
            if thread.number in within or thread.caller in within:
                within.add(thread.number)
                await self.calls[thread].close()
        for use in (use for use in self.steps.uses() if use.child == delegate.number and use.is_open):
            await delegation.fail(self.stage, use, error)

    def _reply(self, thread: Thread) -> Message:
        progress = self.stage.progress
        if thread.reply_text is not None:
            progress.say(thread, "assistant", thread.reply_text)
            progress.change(thread, reply_text=None)
            self.calls_of(thread).first_handoff = None
        return progress.last_message(thread)
