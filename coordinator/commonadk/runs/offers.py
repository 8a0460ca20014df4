"""What a model is told that it has: instructions and tools."""

from commonadk_protocol import messages as m

from .builtins import LoadSkill, ReadLongResult, Spawn
from .crew import Member
from .endings import blame
from .helpers import spawn_offer
from .tools import Tool
from .workers import Toolbox, ToolFailed


def instructions_of(member: Member) -> str:
    if not (member.skills and LoadSkill.name in member.tools):
        return member.instructions
    lines = [f"You have skills. Before work that one of them fits, get its instructions with {LoadSkill.name}."]
    lines += [f"- {skill.name}: {skill.description}" for skill in member.skills.values()]
    return "\n\n".join(filter(None, (member.instructions, "\n".join(lines))))


async def offers_of(member: Member, toolbox: Toolbox | None, has_long_results: bool) -> list[m.Tool]:
    async def offer(tool: Tool) -> m.Tool:
        if tool.server and toolbox:
            return await toolbox.describe(tool)
        return spawn_offer(member) if tool.builtin is Spawn else tool.offer

    try:
        return [
            await offer(tool)
            for tool in member.tools.values()
            if has_long_results or tool.builtin is not ReadLongResult
        ]
    except ToolFailed as error:
        raise blame(member, str(error), "MCPFailed") from None
