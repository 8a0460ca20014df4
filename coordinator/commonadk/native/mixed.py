"""A crew of several runtimes as native islands, joined by the edges that cross between them."""

import asyncio
import contextlib
import inspect
import warnings
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from commonadk import loop_thread
from commonadk.client.caller import CallerCode
from commonadk.client.fleet import Fleet
from commonadk.client.runs import Runs
from commonadk.engine.crew.crew import Crew
from commonadk.engine.crew.islands import island_of
from commonadk.engine.crew.tools import MESSAGE_PARAMETERS
from commonadk.engine.state.result import RunResult
from commonadk.errors import CommonADKError
from commonadk.project.in_memory import PackedProject
from commonadk.project.project import Project
from commonadk.project.tools.spec import ToolSpec
from commonadk_protocol.conversation import parse_arguments
from commonadk_protocol.events import Event
from commonadk_protocol.messages import Graph

from .build import build_graph, can_build_here, local_crew


@dataclass
class RuntimeUnit:
    """An agent where control enters a runtime, with all that it reaches there."""

    runtime: str
    root: str
    members: list[str]
    native: Any = None
    """The SDK's own object, or None if that SDK is not installed here or only a run can serve the unit."""


class _LazyFleet(Fleet):
    """It lives on the background loop, and starts when it is first needed."""

    _opening: asyncio.Task[Fleet] | None = None

    async def open(self) -> Fleet:
        if self._opening and self._opening.done() and not self.is_connected:
            await self.close()
        self._opening = self._opening or asyncio.create_task(self.__aenter__())
        return await asyncio.shield(self._opening)

    async def close(self) -> None:
        if opening := self._opening:
            await asyncio.gather(opening, return_exceptions=True)
            self._opening = None
            await self.__aexit__()

    async def ask(self, prompt: str, **options: Any) -> RunResult:
        return await (await self.open()).run(prompt, **options)

    async def carry_on(self, *args: Any, **named: Any) -> RunResult:
        return await (await self.open()).reopen_run(*args, **named).result()

    def _code_for(self, output_schema: Any) -> CallerCode:
        return CallerCode(
            self._packed or PackedProject(), output_schema, on_this_loop=False
        )  # a tool may block its loop


@dataclass
class MixedSystem:
    project: Project
    entry: str
    default_target: str
    agent_runtime: dict[str, str]
    units: dict[str, RuntimeUnit]
    """By root."""
    unit_of: dict[str, str]
    cross_edges: list[tuple[str, str]]
    _fleet: _LazyFleet = field(repr=False)

    def unit_for(self, agent_name: str) -> RuntimeUnit:
        return self.units[self.unit_of[agent_name]]

    @property
    def entry_native(self) -> Any:
        return self.unit_for(self.entry).native

    @property
    def runs(self) -> Runs:
        """As `Fleet.runs`."""
        archive = loop_thread.wait(self._fleet.open()).archive
        return Runs(archive, lambda *args, **named: loop_thread.call(self._fleet.carry_on(*args, **named)))

    async def run(self, prompt: str, **options: Any) -> RunResult:
        """As `Fleet.run`."""
        return await loop_thread.call(self._fleet.ask(prompt, **options))

    def run_sync(self, prompt: str, **options: Any) -> RunResult:
        return loop_thread.wait(self._fleet.ask(prompt, **options))

    async def stream(self, prompt: str, **options: Any) -> AsyncGenerator[Event, None]:
        """As `Fleet.stream`."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        async def relay() -> None:
            async for event in (await self._fleet.open()).stream(prompt, **options):
                loop.call_soon_threadsafe(events.put_nowait, event)

        relaying = asyncio.create_task(loop_thread.call(relay()))
        relaying.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            await relaying
        finally:
            relaying.cancel()

    def close(self) -> None:
        """Stop its fleet, which otherwise stays until this process ends."""
        loop_thread.wait(self._fleet.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def build_mixed(project: Project, agent_name: str, default_target: str) -> MixedSystem:
    """Each agent on its `runtime:`, or else on `default_target`."""
    crew = local_crew(project, default_target, agent_name)
    islands, roots = {}, [agent_name]
    cross_edges: dict[tuple[str, str], None] = {}
    for root in roots:
        islands[root] = island_of(crew, root)
        for agent in islands[root].agents:
            for edge in filter(None, (crew.member(agent.agent).tools[tool.name].edge for tool in agent.tools)):
                cross_edges[agent.agent, edge.to] = None
                roots += [edge.to] if edge.to not in roots else []
    units = {
        root: RuntimeUnit(crew.member(root).runtime.name, root, sorted(agent.agent for agent in island.agents))
        for root, island in islands.items()
    }
    here = [unit for unit in units.values() if can_build_here(crew, unit.root)]
    fleet = _LazyFleet(
        _wired_natively(project, {name for unit in here for name in unit.members}, agent_name), target=default_target
    )
    for unit in here:
        unit.native = build_graph(
            crew, _with_returning_handoffs(crew, islands[unit.root]), partial(_cross, crew, fleet)
        )
    unit_of = {name: unit.root for unit in reversed(units.values()) for name in unit.members} | {r: r for r in roots}
    runtimes = {name: crew.placement.runtime_of(name) or default_target for name in project.agents}
    return MixedSystem(project, agent_name, default_target, runtimes, units, unit_of, list(cross_edges), fleet)


def _wired_natively(project: Project, here: set[str], entry: str) -> Project:
    """A copy. The functions of the agents that are built `here` run in this process, as under the SDK's own runner."""

    def kept_here(tool: Any) -> Any:
        if isinstance(tool, ToolSpec) and inspect.isfunction(inspect.unwrap(function := tool.func)):
            (tool := tool.model_copy()).func = function
        return tool

    agents = {
        name: agent.model_copy(update={"tools": [*map(kept_here, agent.tools)]}) if name in here else agent
        for name, agent in project.agents.items()
    }
    config = project.config.model_copy(update={"wiring": "native", "entry": None})
    return project.model_copy(
        update={"agents": agents, "config": config, "graph": project.graph.model_copy(update={"entry": entry})}
    )


def _with_returning_handoffs(crew: Crew, island: Graph) -> Graph:
    """An SDK's own runner cannot give its conversation away."""
    island = island.model_copy(deep=True)
    for agent in island.agents:
        for tool in agent.tools:
            edge = crew.member(agent.agent).tools[tool.name].edge
            if tool.kind == "brokered" and edge and edge.kind == "handoff":
                about = crew.project.agents[edge.to].config.description
                tool.description = f"Have {edge.to} answer, from your message alone. Repeat its answer. {about}".strip()
                tool.parameters = MESSAGE_PARAMETERS
                warnings.warn(
                    f"agent {agent.agent}: under the SDK's own runner, the handoff to {edge.to} takes a message and "
                    "returns, like a delegation. MixedSystem.run() hands off fully",
                    stacklevel=3,
                )
    return island


async def _cross(crew: Crew, fleet: _LazyFleet, agent: str, tool: str, arguments: str) -> str:
    edge, message = crew.member(agent).tools[tool].edge, None
    assert edge
    with contextlib.suppress(ValueError):
        message = parse_arguments(arguments).get("message")
    if not (isinstance(message, str) and message.strip()):
        return f"Error: invalid arguments for {tool}: `message` must be text"
    try:
        return (await loop_thread.call(fleet.ask(message, agent=edge.to))).raise_for_status().final_text or ""
    except CommonADKError as error:
        return f"Error: {str(error).splitlines()[0]}"
