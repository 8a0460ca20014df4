"""A run's events as a tree of steps: what the live tree, the page and the exported spans are all made from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from commonadk_protocol import events


@dataclass
class Spending:
    """Totals of model calls. `tokens` and `cost_usd` stay None until a call reports them."""

    calls: int = 0
    tokens: int | None = None
    cost_usd: float | None = None

    def add(self, call: events.LLMCall) -> None:
        self.calls += 1
        if call.total_tokens is not None:
            self.tokens = (self.tokens or 0) + call.total_tokens
        if call.cost_usd is not None:
            self.cost_usd = (self.cost_usd or 0) + call.cost_usd


@dataclass(eq=False)
class OutlineNode:
    """One step of a run. An agent's children are its model and tool calls; a delegation's are its agents."""

    kind: Literal["run", "agent", "model", "call"]
    name: str
    key: str
    """Unique in the run, and the same whenever its events are read."""
    started: float
    parent: "OutlineNode | None" = None
    thread: int = 0
    steps: list["OutlineNode"] = field(default_factory=list)
    ended: float | None = None
    end: Any = None
    """The event that ended it."""
    failed: bool = False
    runtime: str | None = None
    worker: str | None = None
    is_handed_to: bool = False
    call: int | None = None
    arguments: dict[str, Any] | None = None
    spent: Spending = field(default_factory=Spending)
    """What an agent spent itself, without its delegates. On the run's node, the whole run's total."""

    def walk(self) -> Iterator["OutlineNode"]:
        stack = [self]
        while stack:
            yield (step := stack.pop())
            stack += reversed(step.steps)


class Outline:
    def __init__(self, so_far: Iterable[events.Event] = ()) -> None:
        self.run = OutlineNode("run", "", "run", 0)
        self.speakers: dict[int, OutlineNode] = {}
        """The agent that last began a turn, by thread."""
        self._agents: dict[tuple[int, str | None], OutlineNode] = {}
        self.calls: dict[int, OutlineNode] = {}
        self._next_under, self._next_is_handed_to = self.run, False  # a turn begins right after its transfer
        for event in so_far:
            self.add(event)

    def agent_of(self, thread: int, name: str | None) -> OutlineNode:
        """An agent's node, or else the run's. A thread has several agents at once where an SDK takes edges itself."""
        return self._agents.get((thread, name), self.run)

    def add(self, event: events.Event) -> OutlineNode | None:
        """Add an event to the tree. Returns the step that the event ends, if any."""
        match event:
            case events.RunStarted():
                self.run.name, self.run.started = event.agent_name, event.ts
            case events.Transfer():
                self._transfer(event)
            case events.AgentStarted() if "/" in event.agent_name:  # an inner agent of an existing agent
                owner = self.agent_of(event.thread, event.agent_name.partition("/")[0])
                self._agents[event.thread, event.agent_name] = _begin("agent", event.agent_name, event, owner)
            case events.AgentStarted():
                agent = _begin("agent", event.agent_name, event, self._next_under)
                agent.runtime, agent.is_handed_to = event.runtime, self._next_is_handed_to
                self._agents[event.thread, agent.name] = self.speakers[event.thread] = agent
            case events.AgentFinished() if (agent := self.agent_of(event.thread, event.agent_name)) is not self.run:
                return _end(agent, event, event.failed)
            case events.LLMCall():
                agent = self.agent_of(event.thread, event.agent_name)
                for spender in {agent, self.run}:
                    spender.spent.add(event)
                agent.worker = event.worker or agent.worker
                return _end(_begin("model", event.model or "", event, agent), event, event.duration_ms is None)
            case events.ToolRequested() | events.ToolCall():
                call = self._call(event, event.agent_name, event.tool_name)
                call.name, call.arguments = event.tool_name, event.arguments
                if isinstance(event, events.ToolCall):
                    return _end(call, event, event.error is not None)
            case events.RunFinished() | events.RunError():
                self.run.started = self.run.started or event.ts
                return _end(self.run, event, isinstance(event, events.RunError))
        return None

    def _transfer(self, event: events.Transfer) -> None:
        source = self.agent_of(event.thread, event.from_agent)
        self._next_is_handed_to = event.transfer_kind == "handoff"
        if self._next_is_handed_to:
            self._next_under = source.parent or self.run
        elif event.call is None:
            self._next_under = source
        else:
            self._next_under = self._call(
                event, event.from_agent, "step" if event.transfer_kind == "step" else f"delegate_to_{event.to_agent}"
            )
            self._next_under.started = event.ts

    def _call(
        self, event: events.ToolRequested | events.ToolCall | events.Transfer, agent: str, tool: str
    ) -> OutlineNode:
        if event.call in self.calls:
            return self.calls[event.call]
        step = _begin("call", tool, event, self.agent_of(event.thread, agent))
        if event.call is not None:
            step.call, step.key, self.calls[event.call] = event.call, f"call-{event.call}", step
        return step


def _begin(kind: Literal["agent", "model", "call"], name: str, event: events.Event, parent: OutlineNode) -> OutlineNode:
    step = OutlineNode(kind, name, f"{kind}-at-{event.seq}", event.ts, parent, event.thread, runtime=parent.runtime)
    parent.steps.append(step)
    return step


def _end(step: OutlineNode, event: events.Event, failed: bool) -> OutlineNode:
    step.ended, step.end, step.failed = event.ts, event, failed
    if isinstance(event, events.LLMCall | events.ToolCall) and step.parent:
        step.worker = event.worker or step.parent.worker
        if not step.steps:
            step.started = max(event.ts - (event.duration_ms or 0) / 1000, step.parent.started)
    return step
