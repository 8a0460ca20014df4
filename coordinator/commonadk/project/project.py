"""A loaded project."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from commonadk.environments.runtime import FLOW
from commonadk.errors import InvalidRequest, UnknownAgent, suggest

from .config import AgentConfig, InteractionGraph, ProjectConfig
from .files.fields import listed
from .files.report import Report
from .files.sources import Sources
from .models.aliases import expand_alias
from .placement.repository import Repository, read_repository
from .steps import FlowStep
from .tools.spec import ToolSpec


class AgentSpec(BaseModel):
    """One agent. In code, the keys of agent-config.yaml may stand in for `config`, and functions for ToolSpecs."""

    model_config = ConfigDict(extra="forbid")

    config: AgentConfig
    instructions: str = ""
    tools: list[ToolSpec] = []
    folder: Path = Field(default_factory=Path.cwd)

    def __init__(self, **fields: Any) -> None:
        if isinstance(given := fields.get("tools"), list | tuple):
            fields["tools"] = [ToolSpec.from_function(tool) if callable(tool) else tool for tool in given]
        if "config" not in fields:
            keys = {name: fields.pop(name) for name in list(fields) if name not in type(self).model_fields}
            fields["config"] = AgentConfig.model_validate(keys)
        super().__init__(**fields)

    @property
    def name(self) -> str:
        return self.config.name


class Project(BaseModel):
    model_config = ConfigDict(extra="forbid")

    config: ProjectConfig
    agents: dict[str, AgentSpec] = {}
    graph: InteractionGraph = InteractionGraph()
    root: Path = Field(default_factory=Path.cwd)
    _sources: Sources = PrivateAttr(default_factory=Sources)
    _as_loaded: str = PrivateAttr("")
    _repositories: dict[Path, Repository] = PrivateAttr(default_factory=dict)

    @property
    def entry(self) -> str:
        return self.graph.entry or self.config.entry or ""

    @property
    def flows(self) -> dict[str, list[FlowStep]]:
        return {name: agent.config.steps for name, agent in self.agents.items() if agent.config.steps}

    def agent(self, name: str) -> AgentSpec:
        if name not in self.agents:
            if not name:
                raise UnknownAgent("no agent was named, and the project has no `entry`")
            raise UnknownAgent(f"unknown agent `{name}`{suggest(name, self.agents)}")
        return self.agents[name]

    def effective_runtime(self, agent_name: str, default_target: str | None = None) -> str | None:
        """The agent's `runtime:`, else `default_target`, else the first of `targets:`."""
        if self.agent(agent_name).config.steps:
            return FLOW.name
        return self.agent(agent_name).config.runtime or default_target or next(iter(self.config.targets), None)

    def resolve_model(self, agent_name: str) -> str:
        """The agent's model as `provider/name`, before any `targets.RUNTIME.model`."""
        return self.resolve_model_string(self.models_of(agent_name)[0])

    def models_of(self, agent_name: str) -> list[str]:
        """The agent's model and its backups as they are written, which may be as aliases."""
        if not (written := self.agent(agent_name).config.model or self.config.default_model):
            raise InvalidRequest("no model; give it `model:`, or set `default_model` in config.yaml")
        return listed(written)

    def repository(self, agent_name: str) -> Repository | None:
        """The repository that the agent's `requires.project` names, if any."""
        agent = self.agent(agent_name)
        if not (place := agent.config.requires.project):
            return None
        if (folder := (agent.folder / Path(place).expanduser()).resolve()) not in self._repositories:
            found = read_repository(folder, report := Report())
            report.raise_errors()
            self._repositories[folder] = found
        return self._repositories[folder]

    def resolve_model_string(self, raw: str) -> str:
        return expand_alias(raw, self.config.model_aliases)
