"""What a model is told that it has: instructions and tools."""

from commonadk.engine.crew.builtins import LoadSkill, ReadLongResult, Spawn
from commonadk.engine.crew.crew import Member
from commonadk.engine.crew.helpers import spawn_definition
from commonadk.engine.crew.tools import CrewTool
from commonadk.engine.services import Toolbox, ToolFailed
from commonadk_protocol import messages as m

from .failures import blame


def instructions_of(member: Member) -> str:
    if not (member.skills and LoadSkill.name in member.tools):
        return member.instructions
    lines = [f"You have skills. Before work that one of them fits, get its instructions with {LoadSkill.name}."]
    lines += [f"- {skill.name}: {skill.description}" for skill in member.skills.values()]
    return "\n\n".join(filter(None, (member.instructions, "\n".join(lines))))


async def definitions_of(member: Member, toolbox: Toolbox | None, has_long_results: bool) -> list[m.Tool]:
    async def definition(tool: CrewTool) -> m.Tool:
        if tool.server and toolbox:
            return await toolbox.describe(tool)
        return spawn_definition(member) if tool.builtin is Spawn else tool.definition

    try:
        return [
            await definition(tool)
            for tool in member.tools.values()
            if has_long_results or tool.builtin is not ReadLongResult
        ]
    except ToolFailed as error:
        raise blame(member, str(error), "MCPFailed") from None
