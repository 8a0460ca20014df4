"""A project that was changed or assembled in memory, on its way to a coordinator."""

import json
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pydantic

from commonadk.environments.runtimes import get_runtime
from commonadk.errors import InvalidRequest, ValidationError, suggest

from . import existing
from .approval import condition_problems, rules_of
from .config import AgentConfig, ModelParams, ProjectConfig, Target, edge_label, ignored_in_target
from .edges import edge_problems
from .flows import flow_problems
from .project import AgentSpec, Project
from .schemas.output_schema import schema_of
from .tools.provided import open_to_rules, provided_tools
from .tools.spec import ToolSpec

M = TypeVar("M", bound=pydantic.BaseModel)
Describe = Callable[[str, Callable[..., Any]], Any]
"""Takes a tool's name and function, and returns an object with its `description` and `parameters`."""


@dataclass
class PackedProject:
    json: str | None = None
    """The project as JSON, or None if it is unchanged from its files."""
    functions: dict[tuple[str, str], Any] = field(default_factory=dict)
    """The tool functions that stay in this process, by agent and tool."""
    types: dict[str | None, Any] = field(default_factory=dict)
    """The Python type of each agent's output, by agent."""


def is_assembled(project: Project) -> bool:
    return not project._as_loaded


def has_folder(project: Project) -> bool:
    return "root" in project.model_fields_set


def pack(project: Project, describe: Describe) -> PackedProject:
    """Check and serialise a project for a coordinator. Raises ValidationError."""
    tools = {name: list(map(_as_spec, agent.tools)) for name, agent in project.agents.items()}
    kept = {(n, t.name): t for n, own in tools.items() for t in own if _stays_here(project, project.agents[n], t)}
    if not kept and repr(project) == project._as_loaded:
        return PackedProject()
    configs = {name: _checked_agent(agent.config) for name, agent in project.agents.items()}
    if problems := list(_problems(project, configs, tools)):
        raise ValidationError(problems)
    packed, agents, schemas = PackedProject(), {}, {}
    for name, agent in project.agents.items():
        config = configs[name]
        schemas[name] = config.output_schema  # sent separately: one made from a type skips our strict checks
        if config._output_type:
            packed.types[name] = config._output_type
        described = [tool.model_dump(mode="json") for tool in tools[name]]
        for tool in described:
            if spec := kept.get((name, tool["name"])):
                function = packed.functions[name, spec.name] = describe(spec.name, spec.func)
                tool |= {"description": spec.description or function.description, "json_schema": function.parameters}
                tool["needs"] = function.needs
        rest = {"instructions": agent.instructions, "folder": str(agent.folder), "tools": described}
        agents[name] = {"config": config.model_dump(mode="json", exclude={"output_schema"}), **rest}
    settings = _checked("config", ProjectConfig, project.config.model_dump(warnings=False)).model_dump(mode="json")
    edges = [e.model_dump(exclude=None if e.after else {"after"} - e.model_fields_set) for e in project.graph.edges]
    graph = {"entry": project.graph.entry, "edges": edges}  # keeps `after: []`, which differs from no `after`
    data = {"config": settings, "agents": agents, "graph": graph, "root": str(project.root)}
    flags = {"assembled": is_assembled(project), "has_folder": has_folder(project)}
    packed.json = json.dumps({"project": data, "output_schemas": schemas, **flags})
    return packed


def unpack(text: str) -> tuple[Project, bool]:
    """The project, and whether it was assembled in code and not loaded from files."""
    data = json.loads(text)
    project = Project.model_validate(data["project"])
    for name, schema in data["output_schemas"].items():
        project.agents[name].config.output_schema = schema
    if not data["has_folder"]:
        project.model_fields_set.remove("root")
    return project, data["assembled"]


def _as_spec(tool: Any) -> ToolSpec:
    return tool if isinstance(tool, ToolSpec) else ToolSpec.from_function(tool)


def _stays_here(project: Project, agent: AgentSpec, tool: ToolSpec) -> bool:
    return is_assembled(project) or bool(tool._given) or tool._file != agent.folder / "tools.py"


def _checked(what: str, model: type[M], fields: Any) -> M:
    """Validate a model's fields again, as pydantic does not check assignments."""
    try:
        return model.model_validate(fields)
    except pydantic.ValidationError as invalid:
        raise ValidationError(
            [f"{what}: {'.'.join(map(str, e['loc']))}: {e['msg']}" for e in invalid.errors()]
        ) from None


def _checked_agent(config: AgentConfig) -> AgentConfig:
    fields, what = dict(config), f"agent {config.name}"
    if config._output_type and config.output_schema == schema_of(config._output_type):
        fields["output_schema"] = config._output_type
    checked = _checked(what, AgentConfig, fields)
    _checked(what, ModelParams, checked.model_params)
    for runtime, settings in checked.targets.items():
        _checked(f"{what}, targets.{runtime}", Target, settings)
    for slip in _ignored(checked):
        warnings.warn(f"{what}: {slip}", stacklevel=2)
    return checked


def _ignored(config: AgentConfig) -> Iterator[str]:
    for name in config.model_params.keys() - ModelParams.model_fields.keys():
        yield f"the model parameter `{name}` is ignored{suggest(name, ModelParams.model_fields)}"
    for runtime, settings in config.targets.items():
        try:
            get_runtime(runtime)
        except InvalidRequest as error:
            yield f"`targets` has an {error}"
        yield from map(ignored_in_target, settings.keys() - Target.model_fields.keys())


def _problems(project: Project, configs: dict[str, AgentConfig], tools: dict[str, list[ToolSpec]]) -> Iterator[str]:
    """The loader's consistency checks, for a project that was made or changed in memory."""
    for edge in project.graph.edges:
        for end in {edge.from_, edge.to} - project.agents.keys():
            yield f"an edge has the unknown agent `{end}`{suggest(end, project.agents)}"
    yield from (problem for _, problem in edge_problems(project.graph))
    for name, agent in project.agents.items():
        if agent.name != name:
            yield f"the agent `{agent.name}` is listed as `{name}`"
        yield from (f"agent {name}: {problem}" for _, problem in agent.config.misplaced())
        if agent.config.is_remote and (tools[name] or any(edge.from_ == name for edge in project.graph.edges)):
            yield f"agent {name}: a remote agent takes no tools and no edges"
        edges = [edge for edge in project.graph.edges if edge.from_ == name]
        kinds = {edge_label(edge.type, edge.to): edge.type for edge in edges}
        yield from (
            f"agent {name}: {text}" for _, text in condition_problems(configs[name].approval, tools[name], kinds)
        )
        if configs[name].steps:
            yield from (f"agent {name}: {text}" for _, text in flow_problems(configs[name], configs, edges))
        provided = list(provided_tools(agent.config.model_dump(warnings=False), any(e.background for e in edges)))
        names = [*(tool.name for tool in tools[name]), *(tool for _, tool in provided)]
        for unlisted in (tool.name for tool in tools[name] if tool._file == agent.folder / "tools.py"):
            if unlisted not in agent.config.tools:
                yield f"agent {name}: `{unlisted}` has left `config.tools`, but it is `tools` that the model is offered"
        for twice in {tool for tool in names if names.count(tool) > 1}:
            yield f"agent {name}: two tools are named `{twice}`"
        if agent.config.entrypoint and agent.config.runtime:
            found = existing.problems(agent.config, get_runtime(agent.config.runtime), edges)
            yield from (f"agent {name}: {problem}" for _, problem in found)
            yield from [f"agent {name}: an existing agent takes no `tools`"] * bool(tools[name])
            continue
        names = [*(t.name for t in tools[name]), *open_to_rules(provided), *(edge_label(e.type, e.to) for e in edges)]
        approved = [rule.tool for rule in rules_of(configs[name].approval)]
        for key, listed in ("approval", approved), ("idempotent", agent.config.idempotent):
            for unknown in set(listed).difference(names):
                yield f"agent {name}: `{unknown}` under `{key}` is none of its tools or edges{suggest(unknown, names)}"
