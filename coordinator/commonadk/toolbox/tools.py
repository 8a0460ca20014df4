"""One run's toolbox."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from commonadk.engine.crew import builtins
from commonadk.engine.crew.crew import Member
from commonadk.engine.crew.tools import CrewTool
from commonadk.engine.services import ToolFailed, ToolResult, ToolTimedOut
from commonadk.engine.state.run_state import RunState
from commonadk.engine.work.workspace import workspace_of
from commonadk.errors import suggest
from commonadk.journal.contents import workspaces
from commonadk.journal.storage.interface import Storage
from commonadk.project.files.agent_skills import Skill
from commonadk_protocol.conversation import RAN_BUT
from commonadk_protocol.messages import BrokeredTool

from .folder import Folder
from .servers import Servers
from .shell import CommandOutput, execute


@dataclass
class Tools:
    """Runs one run's MCP, skill, file and shell tools, each within a timeout."""

    servers: Servers
    storage: Storage
    run_state: RunState
    notify: Callable[[str], None]
    _has_workspace: bool = False

    async def describe(self, tool: CrewTool) -> BrokeredTool:
        return await self.servers.describe(tool, self.notify)

    async def call(self, member: Member, tool: CrewTool, arguments: dict[str, Any], seconds: float) -> ToolResult:
        if not (self.storage.is_shared and tool.builtin and tool.builtin is not builtins.LoadSkill):
            return await self._within(seconds, member, tool, arguments)
        if not self._has_workspace:
            # A command may make it smaller, or readable again.
            with contextlib.suppress(workspaces.TooLarge, *[ToolFailed] * (tool.builtin is builtins.Execute)):
                await self._share_workspace("the workspace cannot be used")
                self._has_workspace = True
        try:
            return await self._within(seconds, member, tool, arguments)
        finally:
            if tool.builtin not in (builtins.ReadFile, builtins.ListFiles) and not _is_cancelled():
                await self._share_changes(tool)

    async def _share_changes(self, tool: CrewTool) -> None:
        """Before the call's result is journalled, so that no machine has the result without the files."""
        cause = f"{RAN_BUT.format(tool.label).removeprefix('Error: ')} other machines will not have its changes"
        try:
            await self._share_workspace(cause)
        except workspaces.TooLarge as error:
            raise ToolFailed(f"{cause}: {error}") from None

    async def _share_workspace(self, otherwise: str) -> None:
        try:
            await asyncio.to_thread(
                workspaces.exchange, self.storage, workspace_of(self.storage.folder, self.run_state)
            )
        except OSError as error:
            raise ToolFailed(f"{otherwise}: {error.strerror}") from None

    async def _within(self, seconds: float, member: Member, tool: CrewTool, arguments: dict[str, Any]) -> ToolResult:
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
            (workspace := workspace_of(self.storage.folder, self.run_state)).mkdir(parents=True, exist_ok=True)
            if isinstance(asked, builtins.Execute):
                return await execute(asked.command, workspace, member.variables, printed)
        except OSError as error:
            raise ToolFailed(f"the workspace cannot be used: {error.strerror}") from None
        return await asyncio.to_thread(_use_files, Folder(workspace), asked)


def _is_cancelled() -> bool:
    return bool((task := asyncio.current_task()) and task.cancelling())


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
