"""What a model is told that it has: instructions and tools."""

from commonadk.engine.context import RunContext
from commonadk.engine.crew.builtins import LoadSkill, ReadLongResult, Spawn
from commonadk.engine.crew.crew import Member
from commonadk.engine.crew.helpers import spawn_definition
from commonadk.engine.crew.tools import CrewTool
from commonadk.engine.services import ToolFailed
from commonadk_protocol import messages as m
from commonadk_protocol.replies import Offer

from .failures import blame


def instructions_of(member: Member) -> str:
    if not (member.skills and LoadSkill.name in member.tools):
        return member.instructions
    lines = [f"You have skills. Before work that one of them fits, get its instructions with {LoadSkill.name}."]
    lines += [f"- {skill.name}: {skill.description}" for skill in member.skills.values()]
    return "\n\n".join(filter(None, (member.instructions, "\n".join(lines))))


async def served_definition(context: RunContext, agent: str, tool: CrewTool) -> m.BrokeredTool:
    """An MCP server's definition of its tool, or the recorded one if the run is offline. Raises ToolFailed."""
    if context.crew.is_offline:
        if not (given := await context.offer(Offer("definition", agent, tool.label, "null"))):
            raise ToolFailed(f"the recording has no definition of the MCP tool {tool.label}")
        definition = m.BrokeredTool.model_validate_json(given.text)
    else:
        assert context.toolbox
        definition = await context.toolbox.describe(tool)
    context.traffic.defined(agent, tool.label, lambda: definition.model_dump_json(exclude={"kind"}))
    return definition


async def definitions_of(context: RunContext, member: Member, has_long_results: bool) -> list[m.Tool]:
    async def definition(tool: CrewTool) -> m.Tool:
        if tool.server:
            return await served_definition(context, member.name, tool)
        return spawn_definition(member) if tool.builtin is Spawn else tool.definition

    try:
        return [
            await definition(tool)
            for tool in member.tools.values()
            if has_long_results or tool.builtin is not ReadLongResult
        ]
    except ToolFailed as error:
        raise blame(member, str(error), "MCPFailed") from None
