"""A fleet's MCP servers. Each starts when a user first needs it, and again after it has gone or changed."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from commonadk.engine.crew.tools import CrewTool, Server
from commonadk.engine.services import ToolFailed, ToolResult
from commonadk.engine.work.workspace import workspace_name
from commonadk.errors import suggest
from commonadk.project.tools.mcp import USER_FOLDER
from commonadk.terminal import Notify
from commonadk_protocol.messages import BrokeredTool

from .bridge import Bridge, NotSent

IDLE_SECONDS = 3_600
MAX_IDLE = 64
"""A named user's server is stopped when it has been unused for so long, or so many others were used since."""


class Servers:
    def __init__(self, log: Callable[[str, str], None], state: Path) -> None:
        self._log = log
        self._state = state
        self._current: dict[tuple[Path, str, str | None], Bridge] = {}  # by the agent's folder, the name and the user
        self._retired: list[Bridge] = []
        self._listed: dict[Server, dict[str, Any]] = {}

    async def describe(self, tool: CrewTool, user: str | None, notify: Notify) -> BrokeredTool:
        """The tool's definition. If its server was up and is now down, it is still offered, and only its calls fail."""
        assert tool.server
        try:
            listed = (await self._bridge(tool.server, user, notify)).tools
        except ToolFailed:
            if not (listed := self._listed.get(tool.server, {})):
                raise
        if tool.served_as not in listed:
            cause = f"the MCP server {tool.server.name} has no tool `{tool.served_as}`"
            raise ToolFailed(cause + suggest(tool.served_as, listed))
        return BrokeredTool(name=tool.definition.name, **listed[tool.served_as])

    async def call(self, tool: CrewTool, arguments: dict[str, Any], user: str | None, notify: Notify) -> ToolResult:
        assert tool.server
        try:
            return await (await self._bridge(tool.server, user, notify)).call(tool.served_as, arguments)
        except NotSent:
            return await (await self._bridge(tool.server, user, notify)).call(tool.served_as, arguments)

    def tick(self) -> None:
        idle = {key: bridge.used_at for key, bridge in self._current.items() if key[2] is not None and bridge.is_idle}
        for place, key in enumerate(sorted(idle, key=idle.__getitem__, reverse=True)):
            if place >= MAX_IDLE or idle[key] < time.monotonic() - IDLE_SECONDS:
                self._retire(self._current.pop(key))

    async def close(self) -> None:
        await asyncio.gather(*(bridge.close() for bridge in (*self._current.values(), *self._retired)))

    async def _bridge(self, server: Server, user: str | None, notify: Notify) -> Bridge:
        user = None if server.is_shared else user
        own, key = self._for_user(server, user), (server.folder, server.name, user)
        if not ((bridge := self._current.get(key)) and bridge.serves(own)):
            if bridge:
                self._retire(bridge)
            bridge = self._current[key] = Bridge(own, partial(self._log, f"mcp[{server.name}]"), notify)
        await bridge.until_ready()
        self._listed[server] = bridge.tools
        return bridge

    def _retire(self, bridge: Bridge) -> None:
        bridge.retire()
        self._retired = [each for each in (*self._retired, bridge) if not each.has_ended]

    def _for_user(self, server: Server, user: str | None) -> Server:
        if not any(USER_FOLDER in text for text in (*server.command, *dict(server.variables).values())):
            return server
        folder = self._state / "users" / workspace_name(user or "")
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ToolFailed(f"the MCP server {server.name} cannot be given its folder: {error.strerror}") from None
        return replace(
            server,
            command=tuple(word.replace(USER_FOLDER, str(folder)) for word in server.command),
            variables=tuple((name, text.replace(USER_FOLDER, str(folder))) for name, text in server.variables),
        )
