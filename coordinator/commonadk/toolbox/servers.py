"""A fleet's MCP servers. Each starts when it is first needed, and again after it has gone or changed."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from commonadk.engine.crew.tools import CrewTool, Server
from commonadk.engine.services import ToolFailed, ToolResult
from commonadk.errors import suggest
from commonadk.terminal import Notify
from commonadk_protocol.messages import BrokeredTool

from .bridge import Bridge, NotSent


class Servers:
    def __init__(self, log: Callable[[str, str], None]) -> None:
        self._log = log
        self._bridges: defaultdict[tuple[Path, str], list[Bridge]] = defaultdict(list)  # the latest is last
        self._listed: dict[Server, dict[str, Any]] = {}

    async def describe(self, tool: CrewTool, notify: Notify) -> BrokeredTool:
        """The tool's definition. If its server was up and is now down, it is still offered, and only its calls fail."""
        assert tool.server
        try:
            listed = (await self._bridge(tool.server, notify)).tools
        except ToolFailed:
            if (listed := self._listed.get(tool.server, {})) == {}:
                raise
        if tool.served_as not in listed:
            cause = f"the MCP server {tool.server.name} has no tool `{tool.served_as}`"
            raise ToolFailed(cause + suggest(tool.served_as, listed))
        return BrokeredTool(name=tool.definition.name, **listed[tool.served_as])

    async def call(self, tool: CrewTool, arguments: dict[str, Any], notify: Notify) -> ToolResult:
        assert tool.server
        try:
            return await (await self._bridge(tool.server, notify)).call(tool.served_as, arguments)
        except NotSent:
            return await (await self._bridge(tool.server, notify)).call(tool.served_as, arguments)

    async def close(self) -> None:
        await asyncio.gather(*(bridge.close() for bridges in self._bridges.values() for bridge in bridges))

    async def _bridge(self, server: Server, notify: Notify) -> Bridge:
        bridges = self._bridges[server.folder, server.name]
        if not (bridges and bridges[-1].serves(server)):
            for earlier in bridges:
                earlier.retire()
            bridges[:] = [bridge for bridge in bridges if not bridge.has_ended]
            bridges.append(Bridge(server, partial(self._log, f"mcp[{server.name}]"), notify))
        await (bridge := bridges[-1]).until_ready()
        self._listed[server] = bridge.tools
        return bridge
