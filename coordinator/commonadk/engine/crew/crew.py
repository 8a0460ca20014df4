"""A project's agents as a run meets them: runtime, model and tools, all decided."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from commonadk.engine.limits.budget import needs_price
from commonadk.engine.limits.prices import has_price
from commonadk.environments.runtime import FLOW, REMOTE, Runtime
from commonadk.errors import InvalidRequest, MissingVariables
from commonadk.project.config import AgentConfig, Compaction, InteractionGraph, ProjectConfig, Target
from commonadk.project.edges import asking, delivering
from commonadk.project.files.agent_skills import Skill, read_skills
from commonadk.project.files.report import Report
from commonadk.project.models import resolution
from commonadk.project.placement.placement import Placement
from commonadk.project.project import AgentSpec
from commonadk.project.steps import members_of
from commonadk.project.tools.sandbox import Sandbox
from commonadk_protocol.messages import Model

from .tools import QUESTION, CrewTool, Edge, tools_of


@dataclass(frozen=True)
class Remote:
    url: str
    timeout: float
    token_env: str | None
    token: str = field(repr=False)


@dataclass(frozen=True)
class Member:
    """One agent, with its runtime, model and tools decided."""

    name: str
    runtime: Runtime
    instructions: str
    first_model: resolution.ResolvedModel
    tools: dict[str, CrewTool]
    """By the name that the model sees."""
    config: ProjectConfig
    options: str | None = None
    """For the SDK's agent, as JSON, if the user has set `options` or `configure`."""
    targets: Mapping[str, Target] = field(default_factory=dict)
    remote: Remote | None = None
    helpers: Mapping[tuple[str, str], resolution.ResolvedModel] = field(default_factory=dict)
    """The models of its helpers, by their kind and by the name that is asked for, if any."""
    skills: Mapping[str, Skill] = field(default_factory=dict)
    compaction: Compaction | None = None
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The values of its `requires.env`."""
    sandbox: Sandbox | None = field(default_factory=Sandbox)
    """For `execute`, with whole paths. None if the agent has opted out."""
    is_redirected: bool = False
    allows_truncated: bool = False
    is_existing: bool = False
    """Whether it has `entrypoint:`. Its `model` then has a name only if the user has chosen one."""
    choice: int = 0
    """Which of its models is in use: the first, or a backup."""

    @property
    def model(self) -> resolution.ResolvedModel:
        return self.first_model.choices[min(self.choice, len(self.first_model.backups))]

    @property
    def is_flow(self) -> bool:
        return self.runtime is FLOW

    @property
    def has_worker(self) -> bool:
        return not (self.remote or self.is_flow)

    @property
    def only_echoes(self) -> bool:
        return not (self.runtime.distribution or self.model.spec.base_url or self.is_existing or self.is_flow)

    @property
    def is_scripted(self) -> bool:
        return self.is_redirected or self.only_echoes

    @property
    def all_models(self) -> list[resolution.ResolvedModel]:
        return [model for first in (self.first_model, *self.helpers.values()) for model in first.choices]

    def check_price(self) -> None:
        if self.config.limits.max_cost_usd and (label := self.unpriced()):
            needs = f"`max_cost_usd` needs a price for {label}"
            raise InvalidRequest(f"agent {self.name}: {needs}; give one under `prices:` in config.yaml")

    def unpriced(self) -> str | None:
        """One of its models that has no price."""
        for model in () if self.remote else self.all_models:
            if not model.spec.name or ("-" not in model.spec.name and self.runtime.has_aliases):
                continue  # the real model is known only at its first call
            if not has_price(self.config, model.label):
                return model.label
        return None

    def check_guardrails(self) -> None:
        """Raise if it would run without what another runtime's `options` or `configure` may enforce."""
        here = self.runtime.name
        for name, other in () if self.targets.get(here, Target()).has_options else self.targets.items():
            if keys := "` and `".join(key for key in ("options", "configure") if getattr(other, key)):
                cause = f"{here} would go without the `{keys}` under `targets.{name}`, which may hold a guardrail"
                fix = f"give `targets.{here}` its own, or `options: {{}}` to run without"
                raise InvalidRequest(f"agent {self.name}: {cause}; {fix}")

    @property
    def params_elsewhere(self) -> Iterator[str]:
        for name, other in () if self.targets.get(self.runtime.name, Target()).model_params else self.targets.items():
            if other.model_params:
                yield f"{self.runtime.name} goes without the `model_params` under `targets.{name}`"

    @property
    def warnings(self) -> list[str]:
        dropped = ((model.label, param) for model in self.first_model.choices for param in model.dropped_params)
        said = [f"{label} on {self.runtime.name} takes no `{param}`, so it is left out" for label, param in dropped]
        absent = (path for path in (self.sandbox.read if self.sandbox else ()) if not Path(path).exists())
        said += [f"`sandbox.read` lists {path}, which does not exist" for path in absent]
        if self.config.user_limits.has_cost and not self.is_scripted and (label := self.unpriced()):
            said.append(needs_price("cost_usd_per_day", label))
        if self.remote and (self.config.limits.max_tokens or self.config.limits.max_cost_usd):
            said.append("a remote agent reports no usage, so `limits:` cannot count it")
        if self.runtime.name not in self.targets:
            said += self.params_elsewhere
        if self.only_echoes:
            said.append(f"{self.runtime.name} calls no provider, so it repeats the prompt; --scripted gives it replies")
        return [f"agent {self.name}: {text}" for text in said]


class Crew:
    """The members of a project, resolved as they are first needed.

    `redirect(agent, model)` sends an agent's model calls to a script, and no key is then needed. `is_away(runtime)`
    says that only other machines run it, so that its variables need not be set on this one.
    """

    def __init__(
        self,
        placement: Placement,
        variables: Mapping[str, str],
        model: str | None = None,
        redirect: Callable[[str, Model], Model] | None = None,
        is_away: Callable[[str], bool] = lambda runtime: False,
        is_offline: bool = False,
    ) -> None:
        self.is_offline = is_offline
        self.keeps_requests = is_offline or placement.project.config.keep_requests
        self._is_away = is_away
        self.placement = placement
        self.project = project = placement.project
        self.variables = variables
        self._model = model and project.resolve_model_string(model)
        self._redirect = redirect
        self._members: dict[str, Member] = {}
        self._edges = _edges_of(project.graph)
        for name, agent in project.agents.items():
            self._edges[name] |= {Edge("step", to): None for to in members_of(agent.config.steps)}
        self.has_background = any(edge.background for edge in project.graph.edges)

    def member(self, agent: str) -> Member:
        if agent not in self._members:
            self._members[agent] = self._resolve(agent)
        return self._members[agent]

    def share_tool(self, label: str, one: str, other: str) -> bool:
        """Whether two agents mean the same by that name. In doubt they do, so that no effect is repeated."""
        if one == other or other not in self.project.agents:
            return True
        tools = (tool for agent in (one, other) for tool in self.member(agent).tools.values() if tool.label == label)
        return len({tool.about for tool in tools if tool.about}) < 2

    def reachable(self, start: str, only: str | None = None) -> list[str]:
        found, seen = [self.project.agent(start).name], {start}
        for agent in found:
            new = {edge.to: None for edge in self._edges[agent] if edge.to not in seen and only in (None, edge.kind)}
            found += new
            seen.update(new)
        return found

    def needs_a_person(self, start: str) -> str | None:
        """An agent that `start` can reach, and that may wait for an approval or an answer, as any foreign one may."""
        configs = (self.project.agents[name].config for name in self.reachable(start))
        may_wait = (c for c in configs if c.needs_approval or c.is_remote or c.entrypoint or "ask_user" in c.builtins)
        return next((config.name for config in may_wait), None)

    def needs_a_run(self, start: str) -> Iterator[tuple[str, str]]:
        """The agents that `start` can reach, and their keys, that no SDK's own object can serve."""
        for config in (self.project.agents[name].config for name in self.reachable(start)):
            own = {"steps": config.steps, "mcp": config.mcp, "skills": config.skills, "builtins": config.builtins}
            used = [key for key, value in own.items() if value]
            used += ["compaction"] * bool(config.compaction or self.project.config.compaction)
            tools = self.project.agents[config.name].tools
            used += ["Context"] * any(parameter.is_context for tool in tools for parameter in tool.parameters)
            for edge in self._edges[config.name]:
                used += ["review"] * edge.review + ["after"] * edge.delivers + ["background"] * edge.background
            yield from ((config.name, key) for key in used)

    def check(self, agents: Iterable[str], needs_keys: bool = True) -> list[str]:
        """Raise unless these agents can run. Returns warnings."""
        needed_by: defaultdict[str, list[str]] = defaultdict(list)
        warnings = []
        for member in map(self.member, agents):
            is_here = not member.has_worker or not self._is_away(member.runtime.name)
            for model in {
                each.label: each for each in member.all_models if each.keys and not each.spec.api_key_env
            }.values():
                key = f"{' or '.join(model.keys)}, for {model.label}"
                if needs_keys:
                    needed_by[key].append(member.name)
                else:
                    warnings.append(f"agent {member.name}: {key}, is not set, so its model calls will be refused")
            for model in member.all_models if is_here else ():
                for name in (name for name in model.variables if not self.variables.get(name)):
                    needed_by[f"{name}, for {model.label}"].append(member.name)
            for need in self.project.agents[member.name].config.requires.env:
                if is_here and need.required and not self.variables.get(need.name):
                    needed_by[", ".join(filter(None, (need.name, need.description)))].append(member.name)
            for server in self.project.agents[member.name].config.mcp:
                for name in (
                    name for name, needed in server.variables.items() if needed and not self.variables.get(name)
                ):
                    needed_by[f"{name}, for the MCP server {server.name}"].append(member.name)
            if member.remote and member.remote.token_env and not member.remote.token:
                needed_by[f"{member.remote.token_env}, for {member.remote.url}"].append(member.name)
            warnings += member.warnings
            member.check_price()
            member.check_guardrails()
        if needed_by:
            lines = "".join(
                f"\n  - {what} (needed by {', '.join(dict.fromkeys(who))})" for what, who in needed_by.items()
            )
            raise MissingVariables(f"set these variables, in the shell or in {self.project.root / '.env'}:{lines}")
        return warnings

    def needs(self, agent: str) -> list[tuple[str, ...]]:
        """Groups of variables. The agent's worker must have one of each group."""
        required = [(need.name,) for need in self.project.agents[agent].config.requires.env if need.required]
        required += [(name,) for model in self.member(agent).all_models for name in model.variables]
        return [*dict.fromkeys(model.keys for model in self.member(agent).all_models if model.keys), *required]

    def _resolve(self, agent: str) -> Member:
        spec = self.project.agent(agent)
        if spec.config.is_remote:
            return self._remote(spec.config)
        if spec.config.steps:
            return Member(agent, FLOW, "", resolution.ITS_OWN, {}, self.project.config)
        config = spec.config
        compaction = None if config.entrypoint else config.compaction or self.project.config.compaction
        try:
            runtime = self.placement.declared(agent).runtime
            model, helpers = self._model_of(agent, runtime), {}
            for name in ["", *(config.spawn.models if config.spawn else ())] if "spawn" in config.builtins else ():
                helpers["spawn", name] = self._model_of(agent, runtime, name, "/spawn")
            if compaction:
                helpers["summary", ""] = self._model_of(agent, runtime, compaction.model, "/summary")
        except InvalidRequest as error:
            raise InvalidRequest(f"agent {agent}: {error}") from None
        targets = {name: config.target(name) for name in config.targets}
        own = targets.get(runtime.name, Target())
        has_options = own.has_options if runtime.distribution else own.options or own.configure
        return Member(
            agent,
            runtime,
            spec.instructions,
            model,
            tools_of(self.project, spec, self._edges[agent], self.variables),
            self.project.config,
            options=json.dumps(own.options or {}) if has_options else None,
            targets=targets,
            helpers=helpers,
            skills=self._skills(spec),
            compaction=compaction,
            variables={n.name: self.variables[n.name] for n in config.requires.env if n.name in self.variables},
            sandbox=_sandbox_of(spec),
            is_redirected=self._redirect is not None,
            allows_truncated=config.allow_truncated,
            is_existing=bool(config.entrypoint),
        )

    def _model_of(
        self, agent: str, runtime: Runtime, other: str | None = None, role: str = ""
    ) -> resolution.ResolvedModel:
        config = self.project.agents[agent].config
        if config.entrypoint and not (self._model or config.model):
            model = resolution.ITS_OWN
        else:
            model = resolution.resolve(self.project, agent, runtime, self._model or other, self.variables)
        first, *backups = (self._placed(each, agent + role, runtime) for each in model.choices)
        return replace(first, backups=tuple(backups))

    def _placed(self, model: resolution.ResolvedModel, asker: str, runtime: Runtime) -> resolution.ResolvedModel:
        """The model as its worker reaches it."""
        if self._redirect:
            elsewhere = self._redirect(asker, model.spec)
            return resolution.ResolvedModel(model.label, elsewhere, (), model.dropped_params)
        if model.keys and self._is_away(runtime.name):
            return replace(model, spec=model.spec.model_copy(update={"api_key_env": model.keys[0]}))
        return model

    def _remote(self, config: AgentConfig) -> Member:
        """In events and limits, each exchange with it is a model call. Its questions are calls of `ask_user`."""
        assert config.url
        token, settings = self.variables.get(config.token_env or "", "").strip(), self.project.config
        remote = Remote(config.url, config.timeout or settings.limits.tool_timeout, config.token_env, token)
        address = Model(provider="compatible", name=config.name, base_url=config.url)
        model = resolution.ResolvedModel(f"{REMOTE.name}/{config.name}", address, (), [])
        return Member(config.name, REMOTE, "", model, {QUESTION.label: QUESTION}, settings, remote=remote)

    def _skills(self, spec: AgentSpec) -> dict[str, Skill]:
        def complain(_index: int, cause: str) -> None:
            raise InvalidRequest(f"agent {spec.name}: {cause}")

        skills = read_skills(
            enumerate(spec.config.skills), spec.folder, self.project.root, report := Report(), complain
        )
        report.raise_errors()
        return skills


def _sandbox_of(spec: AgentSpec) -> Sandbox | None:
    if isinstance(given := spec.config.sandbox, bool):
        return Sandbox() if given else None
    return given.model_copy(update={"read": [str(spec.folder / Path(each).expanduser()) for each in given.read]})


def _edges_of(graph: InteractionGraph) -> defaultdict[str, dict[Edge, None]]:
    edges: defaultdict[str, dict[Edge, None]] = defaultdict(dict)
    for e, delivers, asks in zip(graph.edges, delivering(graph), asking(graph), strict=True):
        edges[e.from_][Edge(e.type, e.to, tuple(dict.fromkeys(e.after)), e.review, e.background, delivers, asks)] = None
    return edges
