"""An agent as an adapter sees it: its model, its tools and, in an island, its links to other agents.

The same graph serves many turns at once, and an object that its owner runs. So it holds nothing of a turn.
"""

import asyncio
import contextlib
import inspect
import json
import re
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar, cast

from pydantic_core import to_json

from commonadk_protocol import messages as m
from commonadk_protocol.conversation import parse_arguments

from .failures import BadOptions
from .gateway import routes
from .gateway.exchange import current_observer
from .gateway.reply import Json
from .tools.execution import Executor
from .tools.functions import Runnable
from .tools.gated_call import GatedCall
from .turns.history import Message

T = TypeVar("T")
Arguments = str | Mapping[str, Any] | None


@dataclass
class Code:
    """What the user wrote for one agent."""

    functions: Mapping[str, Runnable] = field(default_factory=dict)
    configure: Callable[[Json], Any] | None = None


class IntendedCall(NamedTuple):
    """A tool call that an SDK is about to make."""

    name: str
    id: str | None
    arguments: str
    own: bool
    """Whether the tool is the SDK's own, and not the project's of that name."""
    harmless: bool = False
    runs_agent: bool = False


class Gatekeeper(Protocol):
    """Decides whether a tool may run: the turn or, for an object from `project.build()`, a gate that is open."""

    executor: Executor

    async def gate(self, agent: "Agent", intended: IntendedCall) -> GatedCall: ...

    def from_thread(self, coroutine: Coroutine[Any, Any, T]) -> T: ...


class GraphTurn(Protocol):
    """A turn of one agent or of an island."""

    root: "Agent"

    @property
    def history(self) -> list[Message]: ...

    def begin(self, root: "Agent") -> None: ...

    async def conclude(self, running: Awaitable[Any]) -> None: ...

    def tell(self, message: Callable[..., m.TurnMessage], **fields: Any) -> None: ...

    async def stop(self, error: BaseException | None = None) -> NoReturn: ...


@dataclass(eq=False)
class Tool:
    """A function, or anything that the coordinator runs, such as an edge that leaves the graph."""

    name: str
    description: str
    parameters: Json
    agent: "Agent"
    function: Runnable | None = None

    @property
    def native(self) -> Any:
        """The SDK's own object, if that is what tools.py has. The SDK should get that, behind `Agent.gate`."""
        return self.function and self.function.native

    @property
    def for_openai(self) -> Json:
        declared = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": declared}

    def known_as(self, alias: str) -> None:
        """Say that the SDK gives the model another name for it."""
        self.agent.names[alias], self.agent.aliases[self.name] = self.name, alias
        if self.name in self.agent.schemas:
            self.agent.schemas[alias] = self.parameters

    async def call(self, arguments: Arguments, call_id: str | None = None) -> str:
        """Take the call through the gate, and run it if it may. An error is returned as the result."""
        gated = await self.agent.gatekeeper.gate(
            self.agent, IntendedCall(self.name, call_id, _as_text(arguments), own=False)
        )
        if gated.result is not None:
            return gated.result
        if self.function is None:
            return "Error: there is no such tool"
        return await gated.execute(self.agent.gatekeeper.executor, self.function)


@dataclass(frozen=True)
class Link:
    """An edge that the SDK takes itself. Its name, description and parameters are those of the brokered tool."""

    name: str
    description: str
    parameters: Json
    source: "Agent"
    to: "Agent"

    async def delegate(self, arguments: Arguments, call_id: str | None = None) -> tuple[GatedCall, str]:
        """Take the tool that runs the destination through the gate. Returns the call, and the message."""
        message = None
        with contextlib.suppress(ValueError):
            message = parse_arguments(_as_text(arguments)).get("message")
        if not (isinstance(message, str) and message.strip()):
            refusal = f"Error: invalid arguments for {self.name}: `message` must be text"
            return GatedCall(self.source.name, self.name, "{}", None, refusal), ""
        intended = IntendedCall(self.name, call_id, _as_text({"message": message}), own=False, runs_agent=True)
        return await self.source.gatekeeper.gate(self.source, intended), message


class Agent:
    def __init__(
        self, spec: m.AgentDefinition, graph: m.Graph, identifier: str, code: Code, owner: Gatekeeper | None
    ) -> None:
        self.name = spec.agent
        self.identifier = identifier
        """The name, made a Python identifier that no other agent has."""
        self.description = spec.description
        self.instructions = spec.instructions
        self.max_model_calls = graph.max_model_calls
        """For where an SDK wants a limit of its own. In a run it is too high to be reached."""
        self.tool_timeout = graph.tool_timeout
        self.is_in_run = owner is None
        """False for an object that its owner runs."""
        self.is_configured = spec.options is not None
        self.is_guarded = code.configure is not None
        """Whether the user's code may block or change what the model writes. An adapter may know of more such code."""
        self.rounds_integers = False
        """For an adapter to set, if its SDK passes arguments through JavaScript's numbers."""
        self.tools: list[Tool] = []
        self.delegates: list[Link] = []
        self.handoffs: list[Link] = []
        self.names: dict[str, str] = {}
        """Each tool's name, by any name that the model may know it by."""
        self.aliases: dict[str, str] = {}
        self.schemas: dict[str, Json] = {}
        self.has_applied_options = False
        self.warnings: list[str] = []
        self._given, self._configure, self._owner = spec.options, code.configure, owner
        for tool in spec.tools:
            function = code.functions[tool.function] if tool.kind == "function" else None
            described = function or cast(m.BrokeredTool, tool)
            self.add(Tool(tool.name, described.description, described.parameters, self, function))
        is_shared = not (owner or graph.agents[1:])
        self.model = routes.register(spec.model, *() if is_shared else (self.name, self.schemas))
        self.client: Any = None
        """What the adapter's `connect` made for that model. Other agents and turns may share it."""

    @property
    def gatekeeper(self) -> Gatekeeper:
        return self._owner or cast(Gatekeeper, current_observer.get())

    def add(self, tool: Tool) -> None:
        self.tools.append(tool)
        self.names[tool.name] = tool.name
        if not tool.native:
            self.schemas[tool.name] = tool.parameters

    def options(self, **ours: Any) -> dict[str, Any]:
        """The arguments for the SDK's agent: these, with the user's `options` and `configure` applied."""
        self.has_applied_options = True
        for name, value in json.loads(self._given).items() if self._given else ():
            is_list = isinstance(value, list) and isinstance(ours.get(name), list)
            ours[name] = [*ours[name], *value] if is_list else value
        changed = self._configure(ours) if self._configure else None
        if inspect.isawaitable(changed):
            changed = self.wait(asyncio.wait_for(changed, None))
        if not isinstance(changed, dict | None):
            raise BadOptions(f"`configure` must return the options or None, not {type(changed).__name__}")
        return ours if changed is None else changed

    async def gate(self, name: str, call_id: str | None, arguments: Arguments, *, harmless: bool = False) -> GatedCall:
        """Await before an SDK's own tool runs, after the user's middleware. A `harmless` one has no effect."""
        name = self.names.get(name, name)
        own = not any(tool.native and tool.name == name for tool in self.tools)
        return await self.gatekeeper.gate(self, IntendedCall(name, call_id, _as_text(arguments), own, harmless))

    def wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Await from an SDK's synchronous code, which must not be running on the loop of `run`."""
        return self.gatekeeper.from_thread(coroutine)

    def warn(self, text: str) -> None:
        """While building, say how the SDK's form differs from what the project means."""
        if (warning := f"agent {self.name}: {text}") not in self.warnings:
            self.warnings.append(warning)

    def reachable(self, by: Callable[["Agent"], list[Link]] = lambda a: a.delegates + a.handoffs) -> list["Agent"]:
        """This agent first."""
        found = [self]
        for agent in found:
            found += dict.fromkeys(link.to for link in by(agent) if link.to not in found)
        return found

    def expect_shared_calls(self) -> None:
        """For an SDK whose handoffs pass on tool calls as they are. Call it on the root, before building."""
        for to in (link.to for agent in self.reachable() for link in agent.handoffs):
            if to.model.needs_a_tool and not (to.tools or to.delegates or to.handoffs):
                to.add(Tool(m.NO_TOOLS.name, m.NO_TOOLS.description, m.NO_TOOLS.parameters, to))


def assemble(graph: m.Graph, code: Mapping[str, Code], owner: Gatekeeper | None = None) -> Agent:
    """The graph's root."""
    names = zip(graph.agents, _identifiers([spec.agent for spec in graph.agents]), strict=True)
    agents = {spec.agent: Agent(spec, graph, identifier, code[spec.agent], owner) for spec, identifier in names}
    for name, agent in agents.items():
        for edge in graph.edges.get(name, ()):
            link = Link(edge.tool.name, edge.tool.description, edge.tool.parameters, agent, agents[edge.to])
            (agent.delegates if edge.kind == "delegate" else agent.handoffs).append(link)
    return agents[graph.agents[0].agent]


def _as_text(arguments: Arguments) -> str:
    return arguments if isinstance(arguments, str) else to_json(arguments or {}, fallback=str).decode()


def _identifiers(names: list[str]) -> Iterator[str]:
    taken = {"user", *names}  # ADK and AutoGen keep `user` for themselves
    for name in names:
        candidate = re.sub(r"^(?=\d)|\W", "_", name, flags=re.ASCII)[:48]
        stem, number = candidate, 1
        while candidate in taken and (candidate != name or name == "user"):
            candidate = f"{stem}_{(number := number + 1)}"
        taken.add(candidate)
        yield candidate
