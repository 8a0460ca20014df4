"""All the tools that an agent has: functions, edges, builtins, and those of MCP servers."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from commonadk.engine.people.questions import ASK_USER
from commonadk.project.config import edge_label
from commonadk.project.project import AgentSpec, Project
from commonadk.project.tools.mcp import McpServer
from commonadk.project.tools.provided import OF_BACKGROUND, OF_BUILTINS, OF_SKILLS
from commonadk_protocol.messages import BrokeredTool, FunctionTool, InnerEdge, Need

from .builtins import BUILTINS, Builtin, ReadLongResult
from .names import distinct_names

MESSAGE_PARAMETERS = {
    "type": "object",
    "properties": {"message": {"type": "string", "description": "The task, with all that is needed to do it."}},
    "required": ["message"],
}
_NO_PARAMETERS = {"type": "object", "properties": {}}


@dataclass(frozen=True)
class Edge:
    kind: Literal["delegate", "handoff", "step"]
    to: str
    after: tuple[str, ...] = ()
    review: bool = False
    background: bool = False
    delivers: bool = False
    """Whether its answer becomes the destination's deliverable, which the session keeps."""
    asks: bool = False
    """Whether it is for questions about that deliverable, and so is shut until there is one."""


@dataclass(frozen=True)
class Server:
    """An MCP server, with its variables' values."""

    name: str
    folder: Path
    command: tuple[str, ...]
    url: str | None
    variables: tuple[tuple[str, str], ...] = field(repr=False)
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    is_shared: bool = False
    """Whether all users have the same process."""


@dataclass(frozen=True)
class CrewTool:
    """A tool of an agent: what the model is told of it, who runs it, and under which rules."""

    label: str
    """The user's own name for it, which events carry."""
    definition: FunctionTool | BrokeredTool
    edge: Edge | None = None
    needs_approval: bool = False
    conditions: tuple[str, ...] = ()
    """Its `when:` expressions. If it has any, only a call that meets one needs approval."""
    idempotent: bool = False
    in_caller: bool = False
    needs: tuple[Need, ...] = ()
    """What a function in the caller's process takes beside its arguments."""
    builtin: type[Builtin] | None = None
    server: Server | None = None
    served_as: str = ""
    """An MCP server's name for it. That server also gives its description and parameters."""
    about: str = ""
    """Its docstring or its server, which tells it from another agent's tool of the same name."""

    def as_inner_edge(self) -> InnerEdge:
        assert self.edge and self.edge.kind != "step" and self.definition.kind == "brokered"
        return InnerEdge(kind=self.edge.kind, to=self.edge.to, tool=self.definition)

    @property
    def is_question(self) -> bool:
        return self.definition is ASK_USER

    @property
    def may_run_again(self) -> bool:
        """Whether a call that a crash has cut short may be run again."""
        return self.idempotent or bool(self.builtin and self.builtin.repeat == "freely")

    @property
    def is_replayed(self) -> bool:
        """Whether a call of it can get a recorded result."""
        return self.builtin.repeat == "never" if self.builtin else not (self.edge and self.edge.kind == "handoff")


QUESTION = CrewTool(ASK_USER.name, ASK_USER)


def tools_of(
    project: Project, agent: AgentSpec, edges: Iterable[Edge], variables: Mapping[str, str]
) -> dict[str, CrewTool]:
    """By the name that the model sees. A builtin keeps its own."""
    config, ours = agent.config, list(_builtins(agent, any(edge.background for edge in edges)))
    if (config.compaction or project.config.compaction) and not config.entrypoint:
        ours.append(CrewTool(ReadLongResult.name, ReadLongResult.definition(), builtin=ReadLongResult))
    theirs = [*_functions(agent), *(tool for server in config.mcp for tool in _served(server, agent, variables))]
    theirs += [_edge_tool(edge, project.agents[edge.to].config.description) for edge in edges]
    names = distinct_names([tool.label for tool in ours + theirs])[len(ours) :]
    theirs = [
        replace(t, definition=t.definition.model_copy(update={"name": n})) for n, t in zip(names, theirs, strict=True)
    ]
    approval, idempotent = config.needs_approval, set(config.idempotent)
    return {
        tool.definition.name: replace(
            tool,
            needs_approval=tool.label in approval,
            conditions=tuple(approval.get(tool.label, ())),
            idempotent=tool.label in idempotent,
        )
        for tool in theirs + ours
    }


def _builtins(agent: AgentSpec, has_background: bool) -> Iterator[CrewTool]:
    names = [name for builtin in agent.config.builtins for name in OF_BUILTINS[builtin]]
    for name in dict.fromkeys([*names, *[OF_SKILLS] * bool(agent.config.skills), *OF_BACKGROUND * has_background]):
        yield (
            QUESTION if name == QUESTION.label else CrewTool(name, BUILTINS[name].definition(), builtin=BUILTINS[name])
        )


def _functions(agent: AgentSpec) -> Iterator[CrewTool]:
    for spec in agent.tools:
        if spec.json_schema is None:
            yield CrewTool(spec.name, FunctionTool(name=spec.name, function=spec.name), about=spec.description)
        else:
            definition = BrokeredTool(name=spec.name, description=spec.description, parameters=spec.json_schema)
            yield CrewTool(spec.name, definition, in_caller=True, needs=tuple(spec.needs), about=spec.description)


def _served(given: McpServer, agent: AgentSpec, variables: Mapping[str, str]) -> Iterator[CrewTool]:
    command = (given.command, *given.args) if given.command else ()
    values, headers = given.environment(variables), given.request_headers(variables)
    server = Server(
        given.name, agent.folder, command, given.url, tuple(values.items()), tuple(headers.items()), given.shared
    )
    for name in given.tools:
        definition = BrokeredTool(name=name, description="", parameters=_NO_PARAMETERS)
        yield CrewTool(
            given.prefix + name, definition, server=server, served_as=name, about=given.url or " ".join(command)
        )


def _edge_tool(edge: Edge, about: str) -> CrewTool:
    label = edge_label(edge.kind, edge.to)
    if edge.kind == "handoff":
        said = [f"Hand the conversation over to {edge.to}, who sees all of it and answers the user."]
    else:
        gives = ", to do in the background. You get its id at once" if edge.background else " and get its answer"
        needed = f" and the results of {', '.join(edge.after)}, which must have finished first" if edge.after else ""
        said = [f"Give {edge.to} a task{gives}.", f"It sees only your message{needed}."]
        said += ["It has one result, which a later call replaces."] * edge.delivers
        said += ["A person reviews its result."] * edge.review
    description = " ".join(said + [f"About {edge.to}: {about}"] * bool(about))
    parameters = _NO_PARAMETERS if edge.kind == "handoff" else MESSAGE_PARAMETERS
    return CrewTool(label, BrokeredTool(name=label, description=description, parameters=parameters), edge)
