"""A crew of several runtimes as native islands, joined by the edges that cross between them."""

import contextlib
import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from commonadk_protocol.conversation import parse_arguments
from commonadk_protocol.messages import Graph

from . import background
from .adapters.engine import Engine
from .adapters.local import build_island, local_crew, runs_here
from .errors import CommonADKError
from .project.project import Project
from .runs.crew import Crew
from .runs.islands import island_of
from .runs.result import RunResult
from .runs.tools import MESSAGE_PARAMETERS


@dataclass
class RuntimeUnit:
    """An agent where control enters a runtime, with all that it reaches there."""

    runtime: str
    root: str
    members: list[str]
    native: Any = None
    """The SDK's own object, or None if the unit runs in a worker, as it does when its SDK is not installed here."""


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
    _engine: Engine = field(repr=False)

    def unit_for(self, agent_name: str) -> RuntimeUnit:
        return self.units[self.unit_of[agent_name]]

    @property
    def entry_native(self) -> Any:
        return self.unit_for(self.entry).native

    async def run(self, prompt: str) -> RunResult:
        """As `Fleet.run`, with the same events and limits."""
        return await background.call(self._engine.run(self.entry, prompt))

    def run_sync(self, prompt: str) -> RunResult:
        return background.wait(self._engine.run(self.entry, prompt))

    def close(self) -> None:
        """Stop its workers, which otherwise stay until this process ends."""
        background.wait(self._engine.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def build_mixed(project: Project, agent_name: str, default_target: str) -> MixedSystem:
    """Each agent on its `runtime:`, or else on `default_target`."""
    crew = local_crew(project, default_target, agent_name)
    engine = Engine(crew)
    roots, units = [agent_name], {}
    cross_edges: dict[tuple[str, str], None] = {}
    for root in roots:
        island, runtime = island_of(crew, root), crew.member(root).runtime
        for agent in island, *island.others:
            for edge in filter(None, (crew.member(agent.agent).tools[tool.name].edge for tool in agent.tools)):
                cross_edges[agent.agent, edge.to] = None
                roots += [edge.to] if edge.to not in roots else []
        units[root] = RuntimeUnit(runtime.name, root, sorted(agent.agent for agent in (island, *island.others)))
        if runs_here(crew, root):
            units[root].native = build_island(
                crew, _with_returning_handoffs(crew, island), partial(_cross, crew, engine)
            )
    unit_of = {name: unit.root for unit in reversed(units.values()) for name in unit.members} | {r: r for r in roots}
    runtimes = {name: crew.placement.runtime_of(name) or default_target for name in project.agents}
    return MixedSystem(project, agent_name, default_target, runtimes, units, unit_of, list(cross_edges), engine)


def _with_returning_handoffs(crew: Crew, island: Graph) -> Graph:
    """An SDK's own runner cannot give its conversation away."""
    island = island.model_copy(deep=True)
    for agent in island, *island.others:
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


async def _cross(crew: Crew, engine: Engine, agent: str, tool: str, arguments: str) -> str:
    edge, message = crew.member(agent).tools[tool].edge, None
    assert edge
    with contextlib.suppress(ValueError):
        message = parse_arguments(arguments).get("message")
    if not (isinstance(message, str) and message.strip()):
        return f"Error: invalid arguments for {tool}: `message` must be text"
    try:
        return (await background.call(engine.run(edge.to, message))).raise_for_status().final_text or ""
    except CommonADKError as error:
        return f"Error: {str(error).splitlines()[0]}"
