"""An island as a builder sees it: agents, their tools, and the links between them.

A builder wires the reporting methods into the SDK's own hooks. They do nothing for an object that a
user runs, and make the events and limits of a run that CommonADK drives.
"""

import json
import re
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, Protocol, TypeVar

from commonadk_protocol import messages as m
from commonadk_protocol.events import ms_since

from ..tools.execution import Executor
from ..tools.functions import Function

T = TypeVar("T")


class Unsupported(ValueError):
    """The SDK has no native form for this graph."""


class Host(Protocol):
    """Whoever the graph runs for."""

    executor: Executor

    async def ask(self, agent: str, tool: str | None, arguments: str) -> str | None:
        """A tool's result, or None as leave to run it here. Without `tool`, leave to call the model."""

    def tell(self, message: Callable[..., m.TurnMessage], **fields: Any) -> None: ...

    def warn(self, text: str) -> None: ...

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Start it on a loop of another thread than the caller's."""


@dataclass(frozen=True)
class Tool:
    """A function, or an edge that leaves the island."""

    name: str
    description: str
    parameters: dict[str, Any]
    _run: Callable[[str], Coroutine[Any, Any, str]]

    async def call(self, arguments: str | Mapping[str, Any] | None) -> str:
        """Validated and timed as in the fleet. Whatever goes wrong is the result."""
        return await self._run(arguments if isinstance(arguments, str) else json.dumps(arguments or {}))


@dataclass(frozen=True)
class Link:
    """An edge within the island. The first three describe the tool that the fleet would offer for it."""

    name: str
    description: str
    parameters: dict[str, Any]
    source: "Agent"
    to: "Agent"

    def taken(self, *, returns: bool = False) -> None:
        """Report a handoff, or the start of a delegation. `returns` is for a handoff built as a delegation."""
        self.source._host.tell(m.Moved, agent=self.source.name, tool=self.name, returns=returns)

    def returned(self, message: str, result: str, failed: bool = False) -> None:
        """Report the end of a delegation."""
        arguments = json.dumps({"message": message})
        self.source._host.tell(
            m.Ran, agent=self.source.name, tool=self.name, arguments=arguments, result=result, failed=failed
        )


class Agent:
    def __init__(self, spec: m.IslandAgent, identifier: str, max_model_calls: int, host: Host) -> None:
        self.name = spec.name
        self.identifier = identifier
        """The name, made a Python identifier that no other agent has."""
        self.description = spec.description
        self.instructions = spec.instructions
        self.model = spec.model
        self.max_model_calls = max_model_calls
        """The project's limit, for where an SDK wants one of its own."""
        self.tools: list[Tool] = []
        self.delegates: list[Link] = []
        self.handoffs: list[Link] = []
        self._host = host
        self._asked_at = time.perf_counter()

    def reachable(self, by: Callable[["Agent"], list[Link]] = lambda a: a.delegates + a.handoffs) -> list["Agent"]:
        """This agent first."""
        found = [self]
        for agent in found:
            found += dict.fromkeys(link.to for link in by(agent) if link.to not in found)
        return found

    def cycle(self, by: Callable[["Agent"], list[Link]]) -> str | None:
        """A cycle of such links anywhere in the graph, as `a -> b -> a`."""
        try:
            TopologicalSorter({a.name: [link.to.name for link in by(a)] for a in self.reachable()}).prepare()
        except CycleError as error:
            return " -> ".join(reversed(error.args[1]))
        return None

    def expect_shared_calls(self) -> None:
        """For an SDK whose handoffs pass on tool calls as they are. Call it on the root, before building."""

        async def refuse(_arguments: str) -> str:
            return "Error: there is no such tool"

        for to in (link.to for agent in self.reachable() for link in agent.handoffs):
            if to.model.needs_a_tool and not (to.tools or to.delegates or to.handoffs):
                to.tools.append(Tool(m.NO_TOOLS.name, m.NO_TOOLS.description, m.NO_TOOLS.parameters, refuse))

    def warn(self, text: str) -> None:
        """Say how the SDK's form differs from what the project means."""
        self._host.warn(f"agent {self.name}: {text}")

    async def before_model(self) -> None:
        """Await before each model call. It does not return if the run is over."""
        await self._host.ask(self.name, None, "{}")
        self._asked_at = time.perf_counter()

    def replied(self, text: str, usage: m.Usage | None, finish_reason: str | None = None) -> None:
        """Call after each model call, before its tools run."""
        fields = {"text": text, "usage": usage, "finish_reason": finish_reason}
        self._host.tell(m.Replied, agent=self.name, **fields, duration_ms=ms_since(self._asked_at))

    def wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Await from an SDK's synchronous code, which must not be running on the loop of `run`."""
        return self._host.submit(coroutine).result()


def assemble(island: m.Island, functions: Mapping[str, Mapping[str, Function]], host: Host) -> Agent:
    """The island's root. `functions` is by agent, then by name."""
    names = zip(island.agents, _identifiers([spec.name for spec in island.agents]), strict=True)
    agents = {spec.name: Agent(spec, identifier, island.max_model_calls, host) for spec, identifier in names}
    for spec in island.agents:
        agent = agents[spec.name]
        agent.tools = [_tool(spec.name, tool, functions[spec.name], island.tool_timeout, host) for tool in spec.tools]
        for edge in spec.edges:
            link = Link(edge.tool.name, edge.tool.description, edge.tool.parameters, agent, agents[edge.to])
            (agent.delegates if edge.kind == "delegate" else agent.handoffs).append(link)
    return agents[island.agents[0].name]


def _tool(
    agent: str, tool: m.FunctionTool | m.BrokeredTool, functions: Mapping[str, Function], timeout: float, host: Host
) -> Tool:
    described = tool if tool.kind == "brokered" else functions[tool.function]

    async def run(arguments: str) -> str:
        if (result := await host.ask(agent, tool.name, arguments)) is not None:
            return result
        assert isinstance(described, Function)
        started = time.perf_counter()
        outcome = await host.executor.run(described, arguments, timeout)
        call = {"tool": tool.name, "arguments": arguments, **outcome.fields}
        host.tell(m.Ran, agent=agent, **call, duration_ms=ms_since(started))
        return outcome.text

    return Tool(tool.name, described.description, described.parameters, run)


def _identifiers(names: list[str]) -> Iterator[str]:
    taken = {"user", *names}  # ADK and AutoGen keep `user` for themselves
    for name in names:
        candidate = re.sub(r"^(?=\d)|\W", "_", name, flags=re.ASCII)[:48]
        stem, number = candidate, 1
        while candidate in taken and (candidate != name or name == "user"):
            candidate = f"{stem}_{(number := number + 1)}"
        taken.add(candidate)
        yield candidate
