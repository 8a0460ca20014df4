"""What a worker is started with."""

import os
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from commonadk.environments.builder import Environment
from commonadk.environments.recipe import Recipe
from commonadk.environments.runtime import Runtime
from commonadk.project.config import WorkerSettings
from commonadk.project.project import Project
from commonadk.project.variables.secret_values import NOT_FOR_TOOLS
from commonadk_protocol import messages as m


@dataclass(frozen=True)
class WorkerSpec:
    """Runs share a worker when their specs are equal."""

    recipe: Recipe
    root: Path
    code: tuple[tuple[str, m.AgentCode], ...]
    """By agent."""
    variables: frozenset[tuple[str, str]]
    withheld: frozenset[str]
    models: tuple[m.Model, ...] = field(compare=False)
    """Worth connecting to in advance. Others work too."""
    suits: Callable[[Project], bool] | None = field(default=None, compare=False)
    """Whether a later state of the project still has use for such a worker."""
    settings: WorkerSettings = field(default_factory=WorkerSettings, compare=False)
    needs: Mapping[str, list[tuple[str, ...]]] = field(default_factory=dict, compare=False)
    """Each agent's variables, and the names of those that are secret. Other machines have their own values."""
    secrets: frozenset[str] = field(default=frozenset(), compare=False)
    repository: tuple[Path, ...] = ()
    """The folders of an existing agent's own project."""

    @property
    def adapter(self) -> str:
        existing = self.runtime.existing if any(code.entrypoint for _, code in self.code) else None
        return existing.adapter if existing else self.runtime.adapter

    @property
    def runtime(self) -> Runtime:
        return self.recipe.runtime

    @cached_property
    def agents(self) -> tuple[str, ...]:
        return tuple(agent for agent, _ in self.code)

    @cached_property
    def travels(self) -> bool:
        """Whether all its code is in the project's folder, and so can be sent to another machine."""
        return all(Path(own.folder).is_relative_to(self.root) for _, own in self.code)

    @property
    def role(self) -> Hashable:
        """A worker is replaced by one of the same role. Any other runs beside it."""
        return self.runtime.name, self.recipe.packages, self.recipe.python, self.agents

    @property
    def fork_key(self) -> Hashable:
        """Workers that have this in common can be forked from one fork server."""
        return self.recipe, self.adapter, self.variables, self.withheld

    def assignment(self) -> m.Assign:
        return m.Assign(
            adapter=self.adapter,
            distribution=self.runtime.distribution,
            root=str(self.root),
            plugin=str(self.runtime.plugin.location) if self.runtime.plugin else None,
            agents=dict(self.code),
            models=list(self.models) if self.adapter == self.runtime.adapter else [],
        )

    def environ(self, environment: Environment) -> dict[str, str]:
        given = {**self.runtime.default_variables, **os.environ, **dict(self.variables)}
        # A tool that runs `python` gets the worker's.
        given["VIRTUAL_ENV"] = str(environment.folder)
        given["PATH"] = f"{environment.python.parent}{os.pathsep}{given.get('PATH', os.defpath)}"
        # A proxy cannot reach a model that listens on this machine.
        bypass = given.get("no_proxy") or given.get("NO_PROXY")
        given["no_proxy"] = given["NO_PROXY"] = bypass if bypass == "*" else f"localhost,127.0.0.1,{bypass or ''}"
        return {name: value for name, value in given.items() if name not in (*self.withheld, *NOT_FOR_TOOLS)}
