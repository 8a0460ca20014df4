"""Turns a request into a crew and its workers, from the files and variables as they are right now."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from commonadk_protocol.messages import CrewRequest

from ..errors import InvalidRequest
from ..project.loader import load_with_warnings
from ..project.project import Project
from ..project.report import Report
from ..project.variables import Variables, declared
from ..runs.crew import Crew
from ..runs.secrets import Secrets
from ..scripted.routing import redirect_to
from .worker import WorkerSpec

if TYPE_CHECKING:
    from ..scripted.server import ScriptedModel

_MAX_PLANS = 64


@dataclass
class Plan:
    crew: Crew
    notices: list[str]
    _specs: dict[str, WorkerSpec] = field(default_factory=dict)  # by runtime
    _checked: dict[str | None, tuple[dict[str, WorkerSpec], list[str]]] = field(default_factory=dict)

    def workers(self, start: str | None) -> tuple[dict[str, WorkerSpec], list[str]]:
        """A worker for each agent that `start` can reach, or for all, and warnings. Raises unless they can run."""
        if start not in self._checked:
            agents = list(self.crew.project.agents) if start is None else self.crew.reachable(start)
            warnings = self.crew.check(agents)
            self._checked[start] = {agent: self._spec(agent) for agent in agents}, warnings
        return self._checked[start]

    def _spec(self, agent: str) -> WorkerSpec:
        crew, project = self.crew, self.crew.project
        runtime = crew.member(agent).runtime
        if runtime.name not in self._specs:
            agents = project.agents_on(runtime.name, crew.target)
            models, needed = {}, declared(project, agents)
            for name in agents:
                with contextlib.suppress(InvalidRequest):  # it matters only to runs that can reach it
                    model = crew.member(name).model
                    models[model.spec.model_dump_json()] = model.spec
                    needed.update(model.keys)
            withheld = frozenset(declared(project, project.agents) - needed)
            self._specs[runtime.name] = WorkerSpec(
                runtime=runtime,
                root=project.root,
                functions=tuple(
                    (name, str(project.agents[name].folder), tuple(tool.name for tool in project.agents[name].tools))
                    for name in agents
                ),
                variables=frozenset(item for item in crew.variables.items() if item[0] not in withheld),
                withheld=withheld,
                models=tuple(models.values()),
                target=crew.target,
            )
        return self._specs[runtime.name]


class _Snapshot:
    """The project and its .env files, as they were at one moment."""

    def __init__(self, root: Path) -> None:
        self.project, self.warnings = load_with_warnings(root)
        self._report = Report()
        self.variables = Variables(self.project, self._report)
        self._report.raise_errors()
        self.warnings += self._report.warnings
        self.inherited = self.variables.watched(os.environ)
        self.plans: dict[object, Plan] = {}

    def is_stale(self) -> bool:
        return bool(self.project._sources.changed() or self._report.sources.changed())


class Planner:
    def __init__(self, root: Path, secrets: Secrets, on_load: Callable[[Project], None]) -> None:
        self._on_load = on_load
        self._root = root
        self._environ = dict(os.environ)
        self._secrets = secrets
        self._snapshot: _Snapshot | None = None
        self._scripted_models: dict[str, ScriptedModel] = {}

    def plan(self, request: CrewRequest) -> Plan:
        if self._snapshot is None or self._snapshot.is_stale():
            self._snapshot = _Snapshot(self._root)
            self._on_load(self._snapshot.project)
        snapshot = self._snapshot
        target, script = request.target, request.scripted
        url = script and self._serve(script)
        given = snapshot.variables.watched(request.environ)
        ignored = ", ".join(snapshot.variables.unwatched_changes(self._environ, request.environ))
        key = target, request.model, url, frozenset(given.items()), ignored, request.project
        if key not in snapshot.plans:
            if len(snapshot.plans) >= _MAX_PLANS:
                snapshot.plans.clear()
            project = Project.model_validate_json(request.project) if request.project else snapshot.project
            variables = snapshot.variables.effective(snapshot.inherited | given)
            # A variable that was declared in memory is not among those watched.
            variables |= {k: v for k in declared(project, project.agents) if (v := request.environ.get(k))}
            self._secrets.add(snapshot.variables.secrets(self._environ | variables))
            notices = [f"warning: {warning}" for warning in snapshot.warnings]
            if kept := sorted(snapshot.inherited.keys() - given.keys()):
                notices.append(f"{', '.join(kept)}: not set here, so the fleet keeps what it was started with")
            if ignored:
                notices.append(f"{ignored}: changed since the fleet started, and not passed on; `requires.env` would")
            if script:
                notices.append(f"the model is scripted ({script}); no provider is called")
            crew = Crew(project, variables, target, request.model, redirect_to(url) if url else None)
            snapshot.plans[key] = Plan(crew, notices)
        return snapshot.plans[key]

    def _serve(self, script: str) -> str:
        """`script` is the address of a scripted model, or a file to serve as one."""
        if script.startswith("http://"):
            return script
        from ..scripted.server import ScriptedModel

        if script not in self._scripted_models:
            self._scripted_models[script] = ScriptedModel(script, keep_requests=False)
        self._scripted_models[script].refresh()
        return self._scripted_models[script].url
