"""A project that was changed or assembled in memory, on its way to a coordinator."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pydantic

from ..errors import ValidationError, suggest
from .config import AgentConfig, edge_label
from .output_schema import schema_of
from .project import AgentSpec, Project
from .tool_spec import ToolSpec

Describe = Callable[[str, Callable[..., Any]], Any]
"""From a tool's name and function to an object with its `description` and `parameters`."""


@dataclass
class Parcel:
    json: str | None = None
    """None if the project is as its files have it."""
    functions: dict[tuple[str, str], Any] = field(default_factory=dict)
    """By agent and tool: those that stay in this process."""
    types: dict[str | None, Any] = field(default_factory=dict)
    """Of outputs, by agent."""


def is_assembled(project: Project) -> bool:
    return not project._as_loaded


def has_folder(project: Project) -> bool:
    return "root" in project.model_fields_set


def pack(project: Project, describe: Describe) -> Parcel:
    """Raises ValidationError."""
    tools = ((name, agent, tool) for name, agent in project.agents.items() for tool in agent.tools)
    kept = {(name, tool.name): tool for name, agent, tool in tools if _stays_here(project, agent, tool)}
    if not kept and repr(project) == project._as_loaded:
        return Parcel()
    if problems := list(_problems(project)):
        raise ValidationError(problems)
    parcel, data = Parcel(), project.model_dump(mode="json", exclude={"agents": {"__all__": {"config"}}})
    for name, agent in project.agents.items():
        config = _revalidated(agent.config)
        data["agents"][name]["config"] = config.model_dump(mode="json")
        if config._output_type:
            parcel.types[name] = config._output_type
        for tool in data["agents"][name]["tools"]:
            if spec := kept.get((name, tool["name"])):
                function = parcel.functions[name, spec.name] = describe(spec.name, spec.func)
                tool |= {"description": spec.description or function.description, "json_schema": function.parameters}
    parcel.json = json.dumps({"assembled": is_assembled(project), **data})
    return parcel


def unpack(text: str) -> tuple[Project, bool]:
    """The project, and whether it has no files at all."""
    data = json.loads(text)
    return Project.model_validate(data), bool(data.get("assembled"))


def _stays_here(project: Project, agent: AgentSpec, tool: ToolSpec) -> bool:
    return is_assembled(project) or bool(tool._given) or tool._file != agent.folder / "tools.py"


def _revalidated(config: AgentConfig) -> AgentConfig:
    """Assigning to a field checks nothing, and `output_schema` may have been given a type that way."""
    fields = dict(config)
    if config._output_type and config.output_schema == schema_of(config._output_type):
        fields["output_schema"] = config._output_type
    try:
        checked = AgentConfig.model_validate(fields)
        for runtime in checked.targets:
            checked.target(runtime)
    except pydantic.ValidationError as invalid:
        said = (f"agent {config.name}: {'.'.join(map(str, e['loc']))}: {e['msg']}" for e in invalid.errors())
        raise ValidationError(list(said)) from None
    return checked


def _problems(project: Project) -> Iterator[str]:
    """The loader's checks of how things fit together, for what never was in a file."""
    for edge in project.graph.edges:
        for end in {edge.from_, edge.to} - project.agents.keys():
            yield f"an edge has the unknown agent `{end}`{suggest(end, project.agents)}"
    for name, agent in project.agents.items():
        if agent.name != name:
            yield f"the agent `{agent.name}` is listed as `{name}`"
        names = [*(tool.name for tool in agent.tools), *agent.config.builtins]
        for twice in {tool for tool in names if names.count(tool) > 1}:
            yield f"agent {name}: two tools are named `{twice}`"
        names += [edge_label(edge.type, edge.to) for edge in project.graph.edges if edge.from_ == name]
        for key in "approval", "idempotent":
            for unknown in set(getattr(agent.config, key)).difference(names):
                yield f"agent {name}: `{unknown}` under `{key}` is none of its tools or edges{suggest(unknown, names)}"
