"""A fleet's MCP servers. Each starts when it is first needed, and again after it has gone or changed."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from commonadk_protocol.messages import BrokeredTool

from ..errors import suggest
from ..runs.tools import Server, Tool
from ..runs.workers import ToolFailed
from .bridge import Bridge, NotSent

Tell = Callable[[str], None]


class Servers:
    def __init__(self, log: Callable[[str, str], None]) -> None:
        self._log = log
        self._bridges: defaultdict[tuple[Path, str], list[Bridge]] = defaultdict(list)  # the latest is last
        self._listed: dict[Server, dict[str, Any]] = {}

    async def describe(self, tool: Tool, tell: Tell) -> BrokeredTool:
        """One that has been up stays on offer while it is down, so that only its calls fail."""
        assert tool.server
        try:
            listed = (await self._bridge(tool.server, tell)).tools
        except ToolFailed:
            if (listed := self._listed.get(tool.server, {})) == {}:
                raise
        if tool.served_as not in listed:
            cause = f"the MCP server {tool.server.name} has no tool `{tool.served_as}`"
            raise ToolFailed(cause + suggest(tool.served_as, listed))
        return BrokeredTool(name=tool.offer.name, **listed[tool.served_as])

    async def call(self, tool: Tool, arguments: dict[str, Any], tell: Tell) -> str:
        assert tool.server
        try:
            return await (await self._bridge(tool.server, tell)).call(tool.served_as, arguments)
        except NotSent:
            return await (await self._bridge(tool.server, tell)).call(tool.served_as, arguments)

    async def close(self) -> None:
        await asyncio.gather(*(bridge.close() for bridges in self._bridges.values() for bridge in bridges))

    async def _bridge(self, server: Server, tell: Tell) -> Bridge:
        bridges = self._bridges[server.folder, server.name]
        if not (bridges and bridges[-1].serves(server)):
            for earlier in bridges:
                earlier.retire()
            bridges[:] = [bridge for bridge in bridges if not bridge.has_ended]
            bridges.append(Bridge(server, partial(self._log, f"mcp[{server.name}]"), tell))
        await (bridge := bridges[-1]).until_ready()
        self._listed[server] = bridge.tools
        return bridge
