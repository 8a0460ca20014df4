"""A project's agents as a run meets them: runtime, model and tools, all decided."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from commonadk_protocol.messages import BrokeredTool, FunctionTool, Model, Usage

from ..environments.runtimes import Runtime, get_runtime
from ..errors import InvalidRequest, MissingVariables
from ..project import models
from ..project.config import ProjectConfig, edge_label
from ..project.project import Project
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

    @property
    def is_question(self) -> bool:
        return self.offer is ASK_USER


@dataclass(frozen=True)
class Member:
    name: str
    runtime: Runtime
    instructions: str
    model: models.ResolvedModel
    tools: dict[str, Tool]
    """By the name that the model sees."""
    config: ProjectConfig

    @property
    def priced_by_sdk(self) -> bool:
        return self.runtime.has_prices and self.model.label not in self.config.prices

    def cost_usd(self, usage: Usage) -> float | None:
        return cost_usd(self.config, self.model.label, usage)

    def check_price(self) -> None:
        is_capped = self.config.limits.max_cost_usd and not self.priced_by_sdk
        if is_capped and self.cost_usd(Usage(prompt_tokens=1, completion_tokens=1)) is None:
            needs = f"`max_cost_usd` needs a price for {self.model.label}"
            raise InvalidRequest(f"agent {self.name}: {needs}; give one under `prices:` in config.yaml")

    @property
    def warnings(self) -> list[str]:
        where = f"{self.model.label} on {self.runtime.name}"
        return [
            f"agent {self.name}: {where} takes no `{param}`, so it is left out" for param in self.model.dropped_params
        ]


class Crew:
    """`redirect(agent, model, shares_address)` sends an agent's model calls elsewhere, and no key is then needed.

    With `everywhere`, `target` is the runtime even of agents that name their own.
    """

    def __init__(
        self,
        project: Project,
        variables: Mapping[str, str],
        target: str | None = None,
        model: str | None = None,
        redirect: Callable[[str, Model, bool], Model] | None = None,
        everywhere: bool = False,
    ) -> None:
        self._everywhere = everywhere
        self.project = project
        self.variables = variables
        self.target = target and get_runtime(target).name
        self._model = model and project.resolve_model_string(model)
        self._redirect = redirect
        self._members: dict[str, Member] = {}
        self._waiters: dict[str, str | None] = {}
        self._edges: defaultdict[str, dict[Edge, None]] = defaultdict(dict)
        for edge in project.graph.edges:
            self._edges[edge.from_][Edge(edge.type, edge.to)] = None

    def runtime_of(self, agent: str) -> str | None:
        return self.target if self._everywhere else self.project.effective_runtime(agent, self.target)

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
        """An agent that `start` can reach, and that may wait for an approval or an answer."""
        if start not in self._waiters:
            configs = (self.project.agents[name].config for name in self.reachable(start))
            self._waiters[start] = next((c.name for c in configs if c.approval or "ask_user" in c.builtins), None)
        return self._waiters[start]

    def check(self, agents: Iterable[str], needs_keys: bool = True) -> list[str]:
        """Raise unless these agents can run. Returns warnings."""
        needed_by: defaultdict[str, list[str]] = defaultdict(list)
        warnings = []
        for member in map(self.member, agents):
            model = member.model
            if model.keys and not model.spec.api_key_env:
                key = f"{' or '.join(model.keys)}, for {model.label}"
                if needs_keys:
                    needed_by[key].append(member.name)
                else:
                    warnings.append(f"agent {member.name}: {key}, is not set, so its model calls will be refused")
            for need in self.project.agents[member.name].config.requires.env:
                if need.required and not self.variables.get(need.name):
                    needed_by[", ".join(filter(None, (need.name, need.description)))].append(member.name)
            warnings += member.warnings
            member.check_price()
        if needed_by:
            lines = "".join(f"\n  - {what} (needed by {', '.join(who)})" for what, who in needed_by.items())
            raise MissingVariables(f"set these variables, in the shell or in {self.project.root / '.env'}:{lines}")
        return warnings

    def _resolve(self, agent: str) -> Member:
        spec = self.project.agent(agent)
        try:
            if not (name := self.runtime_of(agent)):
                raise InvalidRequest("no runtime; give it `runtime:`, pass --target, or list `targets:` in config.yaml")
            runtime = get_runtime(name)
            model = models.resolve(self.project, agent, runtime, self._model, self.variables)
        except InvalidRequest as error:
            raise InvalidRequest(f"agent {agent}: {error}") from None
        if self._redirect:
            shares_address = runtime.one_address_an_island and self.project.config.wiring == "native"
            elsewhere = self._redirect(agent, model.spec, shares_address)
            model = models.ResolvedModel(model.label, elsewhere, (), model.dropped_params)

        return Member(agent, runtime, spec.instructions, model, self._tools(agent), self.project.config)

    def _tools(self, agent: str) -> dict[str, Tool]:
        spec = self.project.agents[agent]
        builtins = {ASK_USER.name: Tool(ASK_USER.name, ASK_USER)} if "ask_user" in spec.config.builtins else {}
        own: list[tuple[str, Edge | None]] = [(tool.name, None) for tool in spec.tools]
        own += [(edge_label(edge.kind, edge.to), edge) for edge in self._edges[agent]]
        names = distinct_names([*builtins, *(label for label, _ in own)])[len(builtins) :]
        tools = {}
        for legal, (label, edge) in zip(names, own, strict=True):
            offer = self._edge_tool(legal, edge) if edge else FunctionTool(name=legal, function=label)
            tools[legal] = Tool(label, offer, edge, label in spec.config.approval, label in spec.config.idempotent)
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
