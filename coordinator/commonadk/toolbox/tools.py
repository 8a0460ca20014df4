"""One run's toolbox."""

import asyncio
import contextlib
import fcntl
from collections.abc import AsyncIterator, Callable, Mapping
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
from commonadk.journal.contents import workspaces
from commonadk.journal.storage.interface import Storage
from commonadk.project.files.agent_skills import Skill
from commonadk_protocol.conversation import RAN_BUT
from commonadk_protocol.messages import BrokeredTool

from .folder import Folder
from .sandbox import NoSandbox, confined
from .servers import Servers
from .shell import CommandOutput, execute

_LOCK_POLL_SECONDS = 0.01


@dataclass
class Tools:
    """Runs one run's MCP, skill, file and shell tools, each within a timeout."""

    servers: Servers
    storage: Storage
    run_state: RunState
    root: Path
    notify: Callable[[str], None]
    _has_workspace: bool = False

    async def describe(self, tool: CrewTool) -> BrokeredTool:
        return await self.servers.describe(tool, self.run_state.start.user, self.notify)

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
            async with self._using_workspace(fcntl.LOCK_EX) as workspace:
                await asyncio.to_thread(workspaces.exchange, self.storage, workspace)
        except OSError as error:
            raise ToolFailed(f"{otherwise}: {error.strerror}") from None

    async def _within(self, seconds: float, member: Member, tool: CrewTool, arguments: dict[str, Any]) -> ToolResult:
        printed, asked = CommandOutput(), tool.builtin.read(arguments) if tool.builtin else None
        try:
            if asked is None:
                async with asyncio.timeout(seconds):
                    return await self.servers.call(tool, arguments, self.run_state.start.user, self.notify)
            if isinstance(asked, builtins.LoadSkill):
                return ToolResult(await asyncio.to_thread(_load_skill, member.skills, asked))
            lock = fcntl.LOCK_SH if isinstance(asked, builtins.Execute) else fcntl.LOCK_EX
            async with self._using_workspace(lock) as workspace, asyncio.timeout(seconds):
                workspace.mkdir(exist_ok=True)
                if isinstance(asked, builtins.Execute):
                    sandbox = await self._sandbox(member, workspace)
                    return ToolResult(await execute(asked.command, workspace, sandbox, member.variables, printed))
                return ToolResult(await asyncio.to_thread(_use_files, Folder(workspace), asked))
        except TimeoutError:
            raise ToolTimedOut(f"{tool.label} timed out after {seconds:g} s\n{printed}".strip()) from None
        except OSError as error:
            raise ToolFailed(f"the workspace cannot be used: {error.strerror}") from None

    async def _sandbox(self, member: Member, workspace: Path) -> list[str]:
        private = self.root.parent, Path.home()
        try:
            return await confined(member.sandbox, workspace, self.storage.folder, private) if member.sandbox else []
        except NoSandbox as error:
            self.notify(f"warning: agent {member.name}: {error}")
            raise

    @contextlib.asynccontextmanager
    async def _using_workspace(self, lock: int) -> AsyncIterator[Path]:
        """Commands share the lock. All else waits for them, as one could swap in a link after a path was checked."""
        path = workspaces.lock_file(workspace := workspace_of(self.storage.folder, self.run_state))
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w") as file:
            while not _has_locked(file.fileno(), lock):
                await asyncio.sleep(_LOCK_POLL_SECONDS)
            yield workspace


def _has_locked(descriptor: int, lock: int) -> bool:
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(descriptor, lock | fcntl.LOCK_NB)
        return True
    return False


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
