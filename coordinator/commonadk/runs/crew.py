"""A project's agents as a run meets them: runtime, model and tools, all decided."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from commonadk_protocol.messages import BrokeredTool, FunctionTool, Model, Usage

from ..environments.runtime import REMOTE, Runtime
from ..errors import InvalidRequest, MissingVariables
from ..project import models
from ..project.config import AgentConfig, ProjectConfig, Target, edge_label
from ..project.placement import Placement
from ..project.tool_spec import ToolSpec
from .names import distinct_names
from .prices import cost_usd
from .questions import ASK_USER

MESSAGE_PARAMETERS = {
    "type": "object",
    "properties": {"message": {"type": "string", "description": "The task, with all that is needed to do it."}},
    "required": ["message"],
}


@dataclass(frozen=True)
class Edge:
    kind: Literal["delegate", "handoff"]
    to: str


@dataclass(frozen=True)
class Tool:
    label: str
    """The user's own name for it, which events carry."""
    offer: FunctionTool | BrokeredTool
    edge: Edge | None = None
    needs_approval: bool = False
    idempotent: bool = False
    in_caller: bool = False

    @property
    def is_question(self) -> bool:
        return self.offer is ASK_USER


_ASK_USER = Tool(ASK_USER.name, ASK_USER)


@dataclass(frozen=True)
class Remote:
    url: str
    timeout: float
    token_env: str | None
    token: str = field(repr=False)


@dataclass(frozen=True)
class Member:
    name: str
    runtime: Runtime
    instructions: str
    model: models.ResolvedModel
    tools: dict[str, Tool]
    """By the name that the model sees."""
    config: ProjectConfig
    options: str | None = None
    """For the SDK's agent, as JSON, if the user adjusts that in any way."""
    targets: Mapping[str, Target] = field(default_factory=dict)
    remote: Remote | None = None

    @property
    def priced_by_sdk(self) -> bool:
        return self.runtime.has_prices and self.model.label not in self.config.prices

    def cost_usd(self, usage: Usage) -> float | None:
        return cost_usd(self.config, self.model.label, usage)

    def check_price(self) -> None:
        is_capped = self.config.limits.max_cost_usd and not (self.priced_by_sdk or self.remote)
        if is_capped and self.cost_usd(Usage(prompt_tokens=1, completion_tokens=1)) is None:
            needs = f"`max_cost_usd` needs a price for {self.model.label}"
            raise InvalidRequest(f"agent {self.name}: {needs}; give one under `prices:` in config.yaml")

    @property
    def settings_elsewhere(self) -> Iterator[str]:
        """What it has only for other runtimes, which may be a guardrail."""
        own = self.targets.get(self.runtime.name, Target())
        for name, other in self.targets.items():
            if keys := [
                k for k in ("options", "configure", "model_params") if getattr(other, k) and not getattr(own, k)
            ]:
                yield f"{self.runtime.name} goes without the `{'` and `'.join(keys)}` under `targets.{name}`"

    @property
    def warnings(self) -> list[str]:
        where = f"{self.model.label} on {self.runtime.name}"
        said = [f"{where} takes no `{param}`, so it is left out" for param in self.model.dropped_params]
        if self.remote and (self.config.limits.max_tokens or self.config.limits.max_cost_usd):
            said.append("a remote agent reports no usage, so `limits:` cannot count it")
        if self.runtime.name not in self.targets:
            said += self.settings_elsewhere
        if not (self.runtime.distribution or self.model.spec.base_url):
            said.append(f"{self.runtime.name} calls no provider, so it repeats the prompt; --scripted gives it replies")
        return [f"agent {self.name}: {text}" for text in said]


class Crew:
    """`redirect(agent, model, shares_address)` sends an agent's model calls elsewhere, and no key is then needed.

    `is_away(runtime)` says that only other machines run it, so that its variables need not be set on this one.
    """

    def __init__(
        self,
        placement: Placement,
        variables: Mapping[str, str],
        model: str | None = None,
        redirect: Callable[[str, Model, bool], Model] | None = None,
        is_away: Callable[[str], bool] = lambda runtime: False,
    ) -> None:
        self._is_away = is_away
        self.placement = placement
        self.project = project = placement.project
        self.variables = variables
        self._model = model and project.resolve_model_string(model)
        self._redirect = redirect
        self._members: dict[str, Member] = {}
        self._obstacles: dict[str, str | None] = {}
        self._edges: defaultdict[str, dict[Edge, None]] = defaultdict(dict)
        for edge in project.graph.edges:
            self._edges[edge.from_][Edge(edge.type, edge.to)] = None

    def member(self, agent: str) -> Member:
        if agent not in self._members:
            self._members[agent] = self._resolve(agent)
        return self._members[agent]

    def reachable(self, start: str, only: str | None = None) -> list[str]:
        found, seen = [self.project.agent(start).name], {start}
        for agent in found:
            new = {edge.to: None for edge in self._edges[agent] if edge.to not in seen and only in (None, edge.kind)}
            found += new
            seen.update(new)
        return found

    def needs_a_person(self, start: str) -> str | None:
        """An agent that `start` can reach, and that may wait for an approval or an answer. A remote one may."""
        configs = (self.project.agents[name].config for name in self.reachable(start))
        return next((c.name for c in configs if c.approval or c.is_remote or "ask_user" in c.builtins), None)

    def native_obstacle(self, start: str) -> str | None:
        """Why an SDK's own runner cannot take a turn of this agent."""
        if start not in self._obstacles:
            self._obstacles[start] = next(self._native_obstacles(start), None)
        return self._obstacles[start]

    def _native_obstacles(self, start: str) -> Iterator[str]:
        if not (runtime := self.member(start).runtime).builder:
            yield f"{runtime.name} has no native objects"
        if waiter := self.needs_a_person(start):
            yield f"{waiter} may have to wait for a person"
        for member in (self.member(name) for name in self.reachable(start) if self.placement.together(start, name)):
            if member.options is not None:
                yield f"{member.name} has `options` or `configure`"
            if self.project.agents[member.name].config.output_schema:
                yield f"{member.name} has an `output_schema`"

    def check(self, agents: Iterable[str], needs_keys: bool = True) -> list[str]:
        """Raise unless these agents can run. Returns warnings."""
        needed_by: defaultdict[str, list[str]] = defaultdict(list)
        warnings = []
        for member in map(self.member, agents):
            model, is_here = member.model, member.remote or not self._is_away(member.runtime.name)
            if model.keys and not model.spec.api_key_env:
                key = f"{' or '.join(model.keys)}, for {model.label}"
                if needs_keys:
                    needed_by[key].append(member.name)
                else:
                    warnings.append(f"agent {member.name}: {key}, is not set, so its model calls will be refused")
            for need in self.project.agents[member.name].config.requires.env:
                if is_here and need.required and not self.variables.get(need.name):
                    needed_by[", ".join(filter(None, (need.name, need.description)))].append(member.name)
            if member.remote and member.remote.token_env and not member.remote.token:
                needed_by[f"{member.remote.token_env}, for {member.remote.url}"].append(member.name)
            warnings += member.warnings
            member.check_price()
        if needed_by:
            lines = "".join(f"\n  - {what} (needed by {', '.join(who)})" for what, who in needed_by.items())
            raise MissingVariables(f"set these variables, in the shell or in {self.project.root / '.env'}:{lines}")
        return warnings

    def needs(self, agent: str) -> list[tuple[str, ...]]:
        """Its worker must have one variable of each."""
        required = [(need.name,) for need in self.project.agents[agent].config.requires.env if need.required]
        return [*filter(None, [self.member(agent).model.keys]), *required]

    def _resolve(self, agent: str) -> Member:
        spec = self.project.agent(agent)
        if spec.config.is_remote:
            return self._remote(spec.config)
        try:
            runtime = self.placement.declared(agent).runtime
            model = models.resolve(self.project, agent, runtime, self._model, self.variables)
        except InvalidRequest as error:
            raise InvalidRequest(f"agent {agent}: {error}") from None
        if self._redirect:
            shares_address = runtime.one_address_an_island and self.project.config.wiring == "native"
            elsewhere = self._redirect(agent, model.spec, shares_address)
            model = models.ResolvedModel(model.label, elsewhere, (), model.dropped_params)
        elif model.keys and self._is_away(runtime.name):
            model = replace(model, spec=model.spec.model_copy(update={"api_key_env": model.keys[0]}))

        targets = {name: spec.config.target(name) for name in spec.config.targets}
        own = targets.get(runtime.name, Target())
        options = json.dumps(own.options or {}) if own.is_adjusted else None
        return Member(
            agent, runtime, spec.instructions, model, self._tools(agent), self.project.config, options, targets
        )

    def _remote(self, config: AgentConfig) -> Member:
        """In events and limits, each exchange with it is a model call. Its questions are calls of `ask_user`."""
        assert config.url
        token, settings = self.variables.get(config.token_env or "", "").strip(), self.project.config
        remote = Remote(config.url, config.timeout or settings.limits.tool_timeout, config.token_env, token)
        address = Model(provider="compatible", name=config.name, base_url=config.url)
        model = models.ResolvedModel(f"{REMOTE.name}/{config.name}", address, (), [])
        return Member(config.name, REMOTE, "", model, {ASK_USER.name: _ASK_USER}, settings, remote=remote)

    def _tools(self, agent: str) -> dict[str, Tool]:
        spec = self.project.agents[agent]
        builtins = {ASK_USER.name: _ASK_USER} if "ask_user" in spec.config.builtins else {}
        own: list[tuple[str, Edge | ToolSpec]] = [(tool.name, tool) for tool in spec.tools]
        own += [(edge_label(edge.kind, edge.to), edge) for edge in self._edges[agent]]
        names = distinct_names([*builtins, *(label for label, _ in own)])[len(builtins) :]
        tools = {}
        for legal, (label, what) in zip(names, own, strict=True):
            rules = label in spec.config.approval, label in spec.config.idempotent
            if isinstance(what, Edge):
                tools[legal] = Tool(label, self._edge_tool(legal, what), what, *rules)
            elif what.json_schema is None:
                tools[legal] = Tool(label, FunctionTool(name=legal, function=label), None, *rules)
            else:
                offer = BrokeredTool(name=legal, description=what.description, parameters=what.json_schema)
                tools[legal] = Tool(label, offer, None, *rules, in_caller=True)
        return tools | builtins

    def _edge_tool(self, name: str, edge: Edge) -> BrokeredTool:
        about = self.project.agents[edge.to].config.description
        about = f" About {edge.to}: {about}" if about else ""
        if edge.kind == "handoff":
            description = f"Hand the conversation over to {edge.to}, who sees all of it and answers the user.{about}"
            return BrokeredTool(name=name, description=description, parameters={"type": "object", "properties": {}})
        return BrokeredTool(
            name=name,
            description=f"Give {edge.to} a task and get its answer. It sees only your message.{about}",
            parameters=MESSAGE_PARAMETERS,
        )
