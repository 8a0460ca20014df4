"""One run's toolbox."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from commonadk.engine.crew import builtins
from commonadk.engine.crew.crew import Member
from commonadk.engine.crew.tools import CrewTool
from commonadk.engine.services import ToolFailed, ToolResult, ToolTimedOut
from commonadk.engine.state.run_state import RunState
from commonadk.engine.work.workspace import workspace_of
from commonadk.errors import suggest
from commonadk.project.files.agent_skills import Skill
from commonadk_protocol.messages import BrokeredTool

from .folder import Folder
from .servers import Servers
from .shell import CommandOutput, execute


@dataclass
class Tools:
    """Runs one run's MCP, skill, file and shell tools, each within a timeout."""

    servers: Servers
    state: Path
    run_state: RunState
    notify: Callable[[str], None]

    async def describe(self, tool: CrewTool) -> BrokeredTool:
        return await self.servers.describe(tool, self.notify)

    async def call(self, member: Member, tool: CrewTool, arguments: dict[str, Any], seconds: float) -> ToolResult:
        printed = CommandOutput()
        try:
            async with asyncio.timeout(seconds):
                if not tool.builtin:
                    return await self.servers.call(tool, arguments, self.notify)
                return ToolResult(await self._call(member, tool.builtin.read(arguments), printed))
        except TimeoutError:
            raise ToolTimedOut(f"{tool.label} timed out after {seconds:g} s\n{printed}".strip()) from None

    async def _call(self, member: Member, asked: builtins.Builtin, printed: CommandOutput) -> str:
        if isinstance(asked, builtins.LoadSkill):
            return await asyncio.to_thread(_load_skill, member.skills, asked)
        try:
            (workspace := workspace_of(self.state, self.run_state)).mkdir(parents=True, exist_ok=True)
            if isinstance(asked, builtins.Execute):
                return await execute(asked.command, workspace, member.variables, printed)
        except OSError as error:
            raise ToolFailed(f"the workspace cannot be used: {error.strerror}") from None
        return await asyncio.to_thread(_use_files, Folder(workspace), asked)


def _use_files(folder: Folder, asked: builtins.Builtin) -> str:
    match asked:
        case builtins.ReadFile():
            return folder.read(asked.path, asked.from_line) or "(an empty file)"
        case builtins.WriteFile():
            return folder.write(asked.path, asked.content)
        case builtins.EditFile():
            return folder.edit(asked.path, asked.old, asked.new, asked.everywhere)
    assert isinstance(asked, builtins.ListFiles)
    return "\n".join(folder.listing(asked.path)) or "(no files)"


def _load_skill(skills: Mapping[str, Skill], asked: builtins.LoadSkill) -> str:
    if not (skill := skills.get(asked.skill)):
        raise ToolFailed(f"there is no skill `{asked.skill}`{suggest(asked.skill, skills)}")
    folder = Folder(skill.file.parent)
    if asked.file:
        return folder.read(asked.file, asked.from_line)
    files = [f"- {line}" for line in folder.listing() if not line.startswith(f"{skill.file.name} (")]
    return "\n".join([skill.body, *["\nIts files:"] * bool(files), *files])
