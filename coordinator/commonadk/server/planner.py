"""Turns a request into a crew and its workers, from the files and variables as they are right now."""

import asyncio
import contextlib
import os
import threading
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from commonadk.engine.crew.crew import Crew
from commonadk.engine.limits.prices import load_table
from commonadk.engine.state.secrets import Secrets
from commonadk.environments.recipe import Recipe
from commonadk.errors import InvalidRequest, require_extra
from commonadk.pool.pool import Pool
from commonadk.pool.spec import WorkerSpec
from commonadk.project import existing
from commonadk.project.config import ProjectConfig, WorkerSettings
from commonadk.project.files.report import Report
from commonadk.project.in_memory import has_folder, unpack
from commonadk.project.loader import load_with_warnings
from commonadk.project.placement.lockfile import read_lock
from commonadk.project.placement.placement import Placement
from commonadk.project.project import Project
from commonadk.project.variables import offline
from commonadk.project.variables.variables import Variables, declared, secret_names
from commonadk.scripted.routing import redirect_to
from commonadk_protocol.clients import CrewRequest
from commonadk_protocol.messages import AgentCode

if TYPE_CHECKING:
    from commonadk.scripted.server import ScriptedModel

_MAX_PLANS = 64
_PRICES_DELAY_SECONDS = 0.1
_ANY_KEYS = {f"{name}_API_KEY": "not-needed" for name in ("OPENAI", "ANTHROPIC", "GEMINI")}
_NO_METADATA = {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true"}
_BEDROCK_KEY = {"AWS_BEARER_TOKEN_BEDROCK": "not-needed"}  # unlike an access key, it leaves tools their own login
_unpack = lru_cache(_MAX_PLANS)(unpack)


@dataclass
class RunPlan:
    """The crew for one kind of request, and the workers that it needs."""

    crew: Crew
    notices: list[str]
    assembled: bool = False
    """Whether the project has no files. Its agents then need no worker of their own, unless they bring code."""
    settings: dict[str, str] = field(default_factory=dict)
    """A digest of each of the project's variables that is no secret."""
    own_variables: dict[str, dict[str, str]] = field(default_factory=dict)
    """By existing agent, what the `.env` of its own project gives."""
    addresses: dict[str, str] = field(default_factory=dict)
    replaced: dict[str, str | None] = field(default_factory=dict)
    """For an offline run: the variables that it has in place of the user's, with None for those that it lacks."""
    _specs: dict[tuple[Recipe, str | None], WorkerSpec] = field(default_factory=dict)  # by what their agents declare
    _checked: dict[str | None, tuple[dict[str, WorkerSpec], list[str]]] = field(default_factory=dict)

    def workers(self, start: str | None) -> tuple[dict[str, WorkerSpec], list[str]]:
        """A worker for each agent that `start` can reach, or for all, and warnings. Raises unless they can run."""
        if start not in self._checked:
            agents = list(self.crew.project.agents) if start is None else self.crew.reachable(start)
            warnings = self.crew.check(agents)
            ours = [agent for agent in agents if self.crew.member(agent).has_worker]
            if any(self.crew.member(agent).remote for agent in agents):
                require_extra("a2a", "`runtime: a2a`", "a2a")
            self._checked[start] = {agent: self._spec(agent) for agent in ours}, warnings
        return self._checked[start]

    def _spec(self, agent: str) -> WorkerSpec:
        crew, project, placement = self.crew, self.crew.project, self.crew.placement
        asked = placement.declared(agent)
        key = asked, agent if project.agents[agent].config.entrypoint else None
        if key not in self._specs:
            agents = _sharing(placement, asked, agent)
            models, needs, needed = {}, {}, declared(project, agents)
            for name in agents:
                with contextlib.suppress(InvalidRequest):  # it matters only to runs that can reach it
                    for model in crew.member(name).all_models:
                        models[model.spec.model_dump_json()] = model.spec
                        needed.update(model.keys, model.variables)
                    needs[name] = crew.needs(name)
            unset = {name for name, value in self.replaced.items() if value is None}
            withheld = frozenset(declared(project, project.agents) - needed | unset)
            code = {name: _code_of(project, name, asked.runtime.name) for name in agents}
            suits = partial(_suits, placement.target, placement.everywhere, asked, agents)
            variables = self._variables_of(agent) if key[1] else crew.variables
            self._specs[key] = WorkerSpec(
                recipe=placement.recipe(agent),
                root=project.root,
                code=tuple(
                    (name, own) for name, own in code.items() if own.configure or own.entrypoint or not self.assembled
                ),
                variables=frozenset(item for item in variables.items() if item[0] not in withheld),
                withheld=withheld,
                models=tuple(models.values()),
                suits=None if self.assembled else suits,
                settings=_settings(project, asked.runtime.name),
                needs=needs,
                repository=tuple(own.folders) if (own := project.repository(agent)) else (),
                secrets=frozenset(secret_names(project)),
            )
        return self._specs[key]

    def _variables_of(self, agent: str) -> dict[str, str]:
        """An existing agent makes its own clients, which want a key even where a script or another model answers."""
        member = self.crew.member(agent)
        stand_ins = _ANY_KEYS if member.is_redirected or member.model.spec.name else {}
        stand_ins = stand_ins | (_NO_METADATA | _BEDROCK_KEY if member.is_redirected else {})
        own = {name: self.replaced.get(name) or value for name, value in self.own_variables.get(agent, {}).items()}
        return {**stand_ins, **self.crew.variables, **own}


def _sharing(placement: Placement, asked: Recipe, agent: str) -> tuple[str, ...]:
    """The agents of its worker. An existing one is alone, so that its modules and its SDK's hooks meet no others."""
    agents, group = placement.project.agents, placement.groups.get(asked, ())
    if agent in group and agents[agent].config.entrypoint:
        return (agent,)
    return tuple(name for name in group if not agents[name].config.entrypoint)


def _settings(project: Project, runtime: str) -> WorkerSettings:
    return project.config.workers.get(runtime) or WorkerSettings()


def _code_of(project: Project, name: str, runtime: str) -> AgentCode:
    if (agent := project.agents[name]).config.entrypoint:
        edges = existing.edge_labels(project.graph.edges, name)
        entrypoint = existing.entrypoint_of(agent.config, agent.folder, project.repository(name), edges)
        return AgentCode(folder=str(agent.folder), functions=(), entrypoint=entrypoint)
    functions = tuple(tool.name for tool in agent.tools if tool.json_schema is None)
    return AgentCode(folder=str(agent.folder), functions=functions, configure=agent.config.target(runtime).configure)


def _suits(target: str | None, everywhere: bool, asked: Recipe, agents: tuple[str, ...], project: Project) -> bool:
    with contextlib.suppress(InvalidRequest):
        return _sharing(Placement(project, target, everywhere=everywhere), asked, agents[0]) == agents
    return False


@cache
def _load_prices_soon() -> None:
    """In a thread, and only once the workers have been started, since that thread competes for the interpreter."""
    asyncio.get_running_loop().call_later(_PRICES_DELAY_SECONDS, threading.Thread(target=load_table, daemon=True).start)


class _Snapshot:
    """A project, its lock and its .env files, as they were at one moment."""

    def __init__(self, project: Project, warnings: list[str]) -> None:
        self.project, self.warnings = project, warnings
        self._report = Report()
        self.variables = Variables(self.project, self._report)
        self._report.raise_errors()
        self.lock = read_lock(project.root, self._report) if has_folder(project) else None
        self.warnings += self._report.warnings
        self.inherited = self.variables.watched(os.environ)
        self.plans: dict[object, RunPlan] = {}
        self._given: tuple[dict[str, str], dict[str, str]] | None = None

    def given(self, environ: dict[str, str]) -> dict[str, str]:
        """A client's variables that count. They seldom change."""
        if self._given is None or self._given[0] != environ:
            self._given = environ, self.variables.given(os.environ, environ)
        return self._given[1]

    def is_stale(self) -> bool:
        return bool(self.project._sources.changed_before_request() or self._report.sources.changed_before_request())


class Planner:
    """Makes RunPlans, and keeps them until a file or a variable changes."""

    def __init__(self, root: Path, secrets: Secrets, pool: Pool) -> None:
        self._pool = pool
        self._root = root
        self._environ = dict(os.environ)
        self._secrets = secrets
        self._snapshot: _Snapshot | None = None
        self._assembled: _Snapshot | None = None
        self._scripted_models: dict[str, ScriptedModel] = {}

    @property
    def config(self) -> ProjectConfig | None:
        """As the project's files last had it."""
        return self._snapshot.project.config if self._snapshot else None

    def plan(self, request: CrewRequest) -> RunPlan:
        sent, assembled = _unpack(request.project) if request.project else (None, False)
        snapshot = self._of_memory(sent) if sent and assembled else self._of_files()
        target, script = request.target, request.scripted
        url = script and self._serve(script)
        given = snapshot.given(request.environ)
        placed = target, request.everywhere, tuple(request.pins), request.locked
        addresses = None if request.offline is None else frozenset(request.offline.items())
        key = placed, request.model, url, frozenset(given.items()), request.project, addresses
        if key not in snapshot.plans:
            if len(snapshot.plans) >= _MAX_PLANS:
                snapshot.plans.clear()
            project = sent or snapshot.project
            variables = snapshot.variables.effective(snapshot.inherited | given)
            # A variable that was declared in memory is not among those watched.
            variables |= {k: v for k in declared(project, project.agents) if (v := request.environ.get(k))}
            self._secrets.add(snapshot.variables.secrets(every := self._environ | variables), every.values())
            replaced = {} if request.offline is None or script else offline.replaced(project, request.offline)
            if request.offline is not None:
                variables = {k: v for k, v in {**offline.required(project), **variables, **replaced}.items() if v}
                self._secrets.add(snapshot.variables.secrets(variables))
            placement = Placement(project, target, everywhere=request.everywhere, pins=request.pins, lock=snapshot.lock)
            notices = [f"warning: {warning}" for warning in (*snapshot.warnings, *placement.check(request.locked))]
            if kept := sorted(snapshot.inherited.keys() - given.keys()):
                notices.append(f"{', '.join(kept)}: not set here, so the fleet keeps what it was started with")
            if not script:
                _load_prices_soon()
            elif request.offline is None:
                notices.append(f"the model is scripted ({script}); it gets every model call, but the tools are real")
            redirect = redirect_to(url) if url else None
            is_away = partial(self._is_away, project)
            crew = Crew(placement, variables, request.model, redirect, is_away, request.offline is not None)
            settings = snapshot.variables.settings(variables, declared(project, project.agents))
            own = snapshot.variables.of_repositories(snapshot.inherited | given)
            for values in own.values():
                self._secrets.add(snapshot.variables.secrets(values))
            reached = {} if script else offline.addresses_in(project, variables)
            snapshot.plans[key] = RunPlan(crew, notices, assembled, settings, own, reached, replaced)
        return snapshot.plans[key]

    def _is_away(self, project: Project, runtime: str) -> bool:
        return not self._pool.replicas_here(_settings(project, runtime))

    def _of_files(self) -> _Snapshot:
        if self._snapshot is None or self._snapshot.is_stale():
            self._snapshot = _Snapshot(*load_with_warnings(self._root))
            self._pool.retire_unwanted(self._snapshot.project)
        return self._snapshot

    def _of_memory(self, project: Project) -> _Snapshot:
        if not (self._assembled and self._assembled.project is project) or self._assembled.is_stale():
            self._assembled = _Snapshot(project, [])
        return self._assembled

    def _serve(self, script: str) -> str:
        """`script` is the address of a scripted model, or a file to serve as one."""
        if script.startswith("http://"):
            return script
        from commonadk.scripted.server import ScriptedModel

        if script not in self._scripted_models:
            self._scripted_models[script] = ScriptedModel(script, keep_requests=False)
        (model := self._scripted_models[script]).refresh()
        if self._pool.hosts:
            self._pool.hosts.share_script(model.url, Path(script).read_bytes())
        return model.url
