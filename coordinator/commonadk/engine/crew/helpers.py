"""An agent's helpers, which it spawns or which summarise for it. Each has its name, its worker and its rules."""

from dataclasses import replace
from typing import Any

from commonadk.errors import suggest
from commonadk.project.tools.provided import OF_BACKGROUND
from commonadk_protocol.messages import BrokeredTool

from .builtins import Plan, ReadLongResult, Spawn
from .crew import Member
from .tools import CrewTool

_USUAL_INSTRUCTIONS = "You help another agent with one task. Do it, and answer with the result."


def helper_of(member: Member, brief: dict[str, Any]) -> Member:
    """The helper, from the project as it is now. A tool or a model that has been removed is gone for it too."""
    tools = {name: tool for name, tool in _lendable(member).items() if name in brief["tools"]}
    if any(tool.edge and tool.edge.background for tool in tools.values()):
        tools |= {name: member.tools[name] for name in OF_BACKGROUND}
    tools |= {name: tool for name, tool in member.tools.items() if tool.builtin is ReadLongResult}
    model = member.helpers.get((brief["kind"], brief["model"]), member.first_model)
    return replace(member, instructions=brief["instructions"], tools=tools, first_model=model)


def spawn_definition(member: Member) -> BrokeredTool:
    definition = Spawn.definition().model_copy(deep=True)
    properties = definition.parameters["properties"]
    properties["tools"]["items"]["enum"] = list(_lendable(member))
    if allowed := _models(member):
        properties["model"] = {"type": "string", "enum": allowed, "description": properties["model"]["description"]}
    else:
        del properties["model"]
    return definition


def brief_of(member: Member, spawn: Spawn) -> dict[str, Any]:
    """Raises ValueError."""
    for name in spawn.tools:
        if name not in (lendable := _lendable(member)):
            raise ValueError(f"`{name}` is no tool that you can give{suggest(name, lendable)}")
    if spawn.model and spawn.model not in (allowed := _models(member)):
        raise ValueError(f"the model `{spawn.model}` is not allowed{suggest(spawn.model, allowed) or '; give none'}")
    instructions = spawn.instructions.strip() or _USUAL_INSTRUCTIONS
    return {"kind": "spawn", "instructions": instructions, "tools": spawn.tools, "model": spawn.model}


def _lendable(member: Member) -> dict[str, CrewTool]:
    own = {
        name
        for name, t in member.tools.items()
        if t.builtin in (Plan, ReadLongResult) or (t.edge and t.edge.kind == "handoff")
    }
    return {name: tool for name, tool in member.tools.items() if name not in own}


def _models(member: Member) -> list[str]:
    return [name for kind, name in member.helpers if kind == "spawn" and name]
