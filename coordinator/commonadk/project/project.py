"""A loaded project."""

from pathlib import Path

from pydantic import BaseModel, PrivateAttr

from ..errors import InvalidRequest, suggest
from .config import AgentConfig, InteractionGraph, ProjectConfig
from .sources import Sources


class ToolParameter(BaseModel):
    name: str
    type: str
    required: bool
    default: str | None = None


class ToolSpec(BaseModel):
    """A function of tools.py, as its source shows it."""

    name: str
    description: str
    parameters: list[ToolParameter]
    return_type: str | None
    has_docstring: bool
    fully_typed: bool


class AgentSpec(BaseModel):
    config: AgentConfig
    instructions: str
    tools: list[ToolSpec]
    folder: Path

    @property
    def name(self) -> str:
        return self.config.name


class Project(BaseModel):
    config: ProjectConfig
    agents: dict[str, AgentSpec]
    graph: InteractionGraph
    root: Path
    _sources: Sources = PrivateAttr(default_factory=Sources)
    _as_loaded: str = PrivateAttr("")

    @property
    def entry(self) -> str:
        return self.graph.entry or self.config.entry or ""

    def agent(self, name: str) -> AgentSpec:
        if name not in self.agents:
            raise InvalidRequest(f"unknown agent `{name}`{suggest(name, self.agents)}")
        return self.agents[name]

    def agents_on(self, runtime: str, default_target: str | None = None) -> tuple[str, ...]:
        return tuple(name for name in self.agents if self.effective_runtime(name, default_target) == runtime)

    def effective_runtime(self, agent_name: str, default_target: str | None = None) -> str | None:
        """The agent's `runtime:`, else `default_target`, else the first of `targets:`."""
        return self.agents[agent_name].config.runtime or default_target or next(iter(self.config.targets), None)
