"""An island: declared agents that their SDK runs as one object.

They write the same threads, messages and calls as brokered agents would. So where a replay could differ from the first
execution, as after an edit of the project, the island is abandoned and each thread continues from its history.
"""

import hashlib
from typing import Any

from commonadk.engine.context import RunContext
from commonadk.engine.crew import islands
from commonadk.engine.state import files
from commonadk.engine.state.recorder import Outcome
from commonadk.engine.state.records import Message, Thread, ToolUse
from commonadk.engine.turns import guarded, running
from commonadk.engine.turns.backoff import ProviderFault
from commonadk.engine.turns.calls import Calls, handoff_outcome
from commonadk.engine.turns.crash_policy import CrashPolicy
from commonadk.engine.turns.failures import blame, refusal, unusable_reply
from commonadk.engine.turns.retries import Retries
from commonadk.engine.turns.tool_definitions import definitions_of, instructions_of
from commonadk.engine.work import delegation
from commonadk.errors import RunFailed
from commonadk_protocol import messages as m
from commonadk_protocol.conversation import Reply

from .program import Program


async def island_for(context: RunContext, thread: Thread, calls: Calls, crashes: CrashPolicy) -> "Island | None":
    """The island that has the thread's turn, or else a new one that can begin it, or None."""
    run_state, kept = context.run_state, thread.island
    graph = None if crashes.model_alone else await _graph(context, thread, kept["root"] if kept else thread.agent)
    if kept and not (graph and _digest(graph) == kept["digest"]):
        run_state.change(thread, island=None, first_step=len(run_state.steps))
        return None
    if graph and not kept:
        begun = {"root": thread.agent, "digest": _digest(graph), "entries": len(run_state.entries(thread))}
        run_state.change(thread, island=begun)
    return Island(context, thread, calls, crashes, graph) if graph else None


def _digest(graph: m.Graph) -> str:
    """Hash all that decides what the SDK does.

    `tool_timeout` is left out, and so is `base_url`, since a scripted model's differs from one coordinator to the next.
    """
    may_move: Any = {"agents": {"__all__": {"model": {"base_url"}}}, "tool_timeout": True}
    return hashlib.sha256(graph.model_dump_json(exclude=may_move).encode()).hexdigest()


async def _graph(context: RunContext, thread: Thread, root: str) -> m.Graph | None:
    """The island's graph, or None if `root` cannot be wired natively or has no edges within its SDK."""
    if context.crew.project.config.wiring != "native" or thread.brief or guarded.unchecked(context.run_state, thread):
        return None
    has_files = bool(context.run_state.attachments or files.links_of(context.run_state, thread))
    of_the_run = "the run has files" * has_files or "the run has an `output_schema`" * context.sets_output(thread)
    if obstacle := islands.obstacle(context.crew, root) or of_the_run:
        context.recorder.warn(f"agent {root}: not wired natively, as {obstacle}")
        return None
    if not (graph := islands.island_of(context.crew, root)).edges:
        return None
    for agent in graph.agents:
        member, names = context.crew.member(agent.agent), {tool.name for tool in agent.tools}
        agent.instructions = instructions_of(member)
        agent.tools = [tool for tool in await definitions_of(context, member, False) if tool.name in names]
    graph.max_model_calls = 2**31  # the run's own limit applies
    return graph


class Island(Program):
    """An island's turn. Its agents have no fallbacks, so each reply is checked here, as a single agent's is."""

    def __init__(self, context: RunContext, thread: Thread, calls: Calls, crashes: CrashPolicy, graph: m.Graph) -> None:
        super().__init__(context, thread, calls, crashes)
        self.agents = [agent.agent for agent in graph.agents]
        self._graph = graph
        self._inner = {(source, edge.tool.name): edge for source, edges in graph.edges.items() for edge in edges}
        self._faults: dict[Thread, RunFailed] = {}

    @property
    def is_over(self) -> bool:
        return (
            super().is_over
            or self.must_be_left
            or self.crashes.model_alone
            or not (self.thread.island or {}).get("digest")
        )

    @property
    def must_be_left(self) -> bool:
        """An SDK would pass no file along its own edges."""
        return bool(self.context.run_state.attachments)

    def start_message(self, turn: int) -> m.StartBuilt:
        assert self.thread.island
        run_state, graph, self._faults = self.context.run_state, self._graph.model_copy(deep=True), {}
        history = run_state.history(self.thread)
        del history[len(history) - len(run_state.entries(self.thread)) + self.thread.island["entries"] :]
        if any(isinstance(entry, Reply) and entry.calls for entry in history):
            for agent in (agent for agent in graph.agents if not (agent.tools or agent.agent in graph.edges)):
                agent.tools += [m.NO_TOOLS] * agent.model.needs_a_tool
        return m.StartBuilt(turn=turn, graph=graph, history=history, **self.context.opening)

    def asks_model(self, thread: Thread, asked: m.Continue) -> None:
        """Detect a handoff within the SDK: the model call comes from another agent than the thread's."""
        if asked.aside or asked.agent == thread.agent:
            return
        for edge in self._graph.edges.get(thread.agent, ()):
            if (edge.kind, edge.to) == ("handoff", asked.agent):
                use = self.calls_of(thread).record(self._reply(thread), edge.tool.name)
                self.context.recorder.finish(use, handoff_outcome(edge.to, None))
        self.context.hand_over(thread, asked.agent)

    def may_record(self, thread: Thread, report: m.Replied | m.Unanswered, label: str, is_secret: bool) -> bool:
        member, run_state = self.context.member(thread), self.context.run_state
        if isinstance(report, m.Unanswered):
            self.context.budget.refund(1)  # the model call will be made again
            fault = report.failure and refusal(report.failure, member, label)
        elif not (fault := unusable_reply(report, member, label)):
            run_state.change(thread, reply_text=report.text)
            if is_secret and self.thread.island:
                run_state.change(self.thread, island=self.thread.island | {"digest": None})
        if fault:
            self._faults[thread], self.is_stale = fault, True
        return not (fault or is_secret)

    def add(self, thread: Thread, report: m.Invoke) -> ToolUse:
        assert report.asked
        calls, asked, edge = self.calls_of(thread), report.asked, self._inner.get((thread.agent, report.asked.name))
        if edge and edge.kind == "handoff" and not asked.cut:  # the SDK runs this handoff as a delegation
            return calls.record(self._reply(thread), asked.name, asked.arguments)
        return calls.add(self._reply(thread), asked)

    def delegates_within(self, use: ToolUse) -> bool:
        if (edge := self._inner.get((use.agent, use.name))) and not use.child:
            delegation.begin_within_sdk(self.context, use, edge.to)
        if edge:
            self.calls_of(self.thread_within(use.number))
        return bool(edge)

    async def returned(self, use: ToolUse, report: m.Returned, worker: str) -> None:
        context, thread = self.context, self.thread_within(use.number)
        if not use.is_open or (use.child and thread in self._faults):
            return
        if not use.child:
            running.returned(context, use, report, worker)
        elif report.failed:
            await self._fail(thread, blame(context.member(thread), report.result.removeprefix("Error: "), "SDKFailed"))
        else:
            context.run_state.say(thread, "assistant", report.result)
            context.recorder.end_turn(thread, report.result)
            delegation.conclude(context, use, Outcome(report.result))
        self.is_stale |= use.result != report.result

    async def ended(self, held: list[ToolUse]) -> None:
        for thread, fault in list(self._faults.items()):
            if thread is not self.thread and not isinstance(fault, ProviderFault):
                await self._fail(thread, self._faults.pop(thread))
        if self._faults:
            raise next(iter(self._faults.values()))

    async def wait_out(self, fault: ProviderFault, retries: Retries) -> None:
        try:
            await retries.after(fault)
        except RunFailed as error:
            if self.thread in self._faults:
                raise
            await self._fail(next(iter(self._faults)), error)
            retries.reset()

    async def conclude(self) -> None:
        """Leave the island. Calls that are still open are settled by the thread's ordinary turn."""
        for calls in list(self.calls.values()):
            await calls.wait()
        self.context.run_state.change(self.thread, island=None)

    async def _fail(self, delegate: Thread, error: RunFailed) -> None:
        within = {delegate.number}
        for thread in sorted(self.calls, key=lambda thread: thread.number):
            if thread.number in within or thread.caller in within:
                within.add(thread.number)
                await self.calls[thread].close()
        for use in (use for use in self.steps.uses() if use.child == delegate.number and use.is_open):
            await delegation.fail(self.context, use, error)

    def _reply(self, thread: Thread) -> Message:
        run_state = self.context.run_state
        if thread.reply_text is not None:
            run_state.say(thread, "assistant", thread.reply_text)
            run_state.change(thread, reply_text=None)
            self.calls_of(thread).first_handoff = None
        return run_state.last_message(thread)
