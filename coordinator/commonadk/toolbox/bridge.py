"""The process that holds the official MCP client for one server. See commonadk_workers/tools/mcp_bridge.py.

It has its own environment, so that the MCP client cannot clash with an SDK's pins, here or in a worker.
"""

import asyncio
import base64
import contextlib
import itertools
import json
import os
import socket
import time
from collections.abc import Callable
from typing import Any

from commonadk.engine.crew.tools import Server
from commonadk.engine.services import ServerLost, ToolFailed, ToolResult
from commonadk.environments.builder import Environment
from commonadk.environments.process import ReapedProcess, package_folder, path_for_commands
from commonadk.environments.recipe import Recipe
from commonadk.environments.runtime import MCP
from commonadk.errors import FleetError
from commonadk.project.files.sources import Sources
from commonadk_protocol.arguments import unquoted
from commonadk_protocol.conversation import RAN_BUT
from commonadk_protocol.files import File, with_links

_START_SECONDS = 120
_MAX_LINE_BYTES = 64 * 2**20


class NotSent(ToolFailed):
    """The server was gone before the call was sent, so the call is safe to retry."""


class Bridge:
    def __init__(self, server: Server, log: Callable[[str], None], notify: Callable[[str], None]) -> None:
        self.tools: dict[str, Any] = {}
        self.used_at = time.monotonic()
        self._server, self._log = server, log
        self._name = f"the MCP server {server.name}"
        self._sources = Sources()
        for path in (server.folder / word for word in server.command):
            if path.suffix in (".py", ".js", ".mjs", ".ts"):
                self._sources.add(path)
        self._numbers = itertools.count()
        self._calls: dict[int, asyncio.Future[dict[str, Any]]] = {}
        self._writer: asyncio.StreamWriter | None = None
        self._settled = asyncio.Event()
        self._failure = f"{self._name} was stopped"
        self._is_retired = False
        self._life = asyncio.create_task(self._live(notify))

    @property
    def has_ended(self) -> bool:
        return self._life.done()

    @property
    def is_idle(self) -> bool:
        return self._settled.is_set() and not self._calls

    def serves(self, server: Server) -> bool:
        return server == self._server and not (self._is_retired or self._sources.changed())

    async def until_ready(self) -> None:
        await self._settled.wait()
        self.used_at = time.monotonic()
        if not self._writer:
            raise ToolFailed(self._failure)

    async def call(self, tool: str, arguments: dict[str, Any]) -> ToolResult:
        if self._is_retired:
            raise NotSent(f"{self._name} has gone")
        reply = self._calls[number := next(self._numbers)] = asyncio.get_running_loop().create_future()
        self._send(id=number, tool=tool, arguments=_as_declared(arguments, self.tools.get(tool, {})))
        try:
            said = await reply
        finally:
            del self._calls[number]
            self.used_at = time.monotonic()
            if reply.cancelled():
                self._send(id=number)
            if self._is_retired:
                self.retire()
        match said["outcome"]:
            case "failed":
                raise ToolFailed(said["text"])
            case "not sent":
                raise NotSent(f"{self._name} cannot be reached: {said['text']}")
            case "lost":
                raise ServerLost(f"{self._name} went away\n{said['text']}")
        try:
            files = tuple(File(base64.b64decode(f["data"]), f["name"], f["media_type"]) for f in said["files"])
        except ValueError as error:
            cause = f"{RAN_BUT.format(tool)} a file of its result cannot be read: {error}"
            raise ToolFailed(cause.removeprefix("Error: ")) from None
        return ToolResult(with_links(said["text"], files), files)

    def retire(self) -> None:
        """Take no more calls, and end the process once those in flight are done."""
        self._is_retired = True
        if self._writer and not self._calls:
            self._writer.close()

    async def close(self) -> None:
        self._life.cancel()
        await asyncio.wait([self._life])

    def _send(self, **message: Any) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(json.dumps(message).encode() + b"\n")

    async def _live(self, notify: Callable[[str], None]) -> None:
        try:
            async with (environment := Environment(Recipe(MCP))).used(notify):
                await self._run(environment)
        except (FleetError, OSError) as error:
            self._failure = f"{self._name} did not start: {error}"
        finally:
            self._is_retired = True
            self._settled.set()
            for reply in self._calls.values():
                if not reply.done():
                    reply.set_result({"outcome": "lost", "text": ""})

    async def _run(self, environment: Environment) -> None:
        server, (near, far) = self._server, socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=near, limit=_MAX_LINE_BYTES)
        program = [str(environment.python), "-I", str(package_folder("commonadk_workers") / "tools/mcp_bridge.py")]
        with far:
            command, variables = [*program, str(far.fileno())], {**os.environ, "PATH": path_for_commands()}
            process = await ReapedProcess.start(command, self._log, variables, server.folder, [far.fileno()])
        try:
            where = {"command": server.command, "url": server.url}
            settings = {**where, "variables": dict(server.variables), "headers": dict(server.headers)}
            writer.write(json.dumps(settings).encode() + b"\n")
            try:
                greeting = await asyncio.wait_for(_next(reader), _START_SECONDS) or {"error": "it exited"}
            except TimeoutError:
                greeting = {"error": f"no answer in {_START_SECONDS} s"}
            if "tools" in greeting:
                await self._serve(greeting["tools"], reader, writer)
        finally:
            self._is_retired = True
            writer.close()
            process.terminate()
            await process.wait()
        if "error" in greeting:
            tail = "".join(f"\n  {line:.300}" for line in process.tail)
            raise FleetError(greeting["error"] + (f"\nIts last output:{tail}" if tail else ""))

    async def _serve(self, tools: dict[str, Any], reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.tools, self._writer = tools, writer
        self._settled.set()
        self._log(f"ready, with {len(tools)} tools")
        if self._is_retired:
            self.retire()
        while said := await _next(reader):
            self._is_retired |= said["outcome"] in ("lost", "not sent")
            if (reply := self._calls.get(said["id"])) and not reply.done():
                reply.set_result(said)


def _as_declared(arguments: dict[str, Any], tool: dict[str, Any]) -> dict[str, Any]:
    """Parse a list or an object that the model wrote as a string, where the tool's schema wants one."""
    declared = tool.get("parameters", {}).get("properties") or {}
    wanted = [
        name for name, its in declared.items() if isinstance(its, dict) and its.get("type") in ("array", "object")
    ]
    return {name: unquoted(value) if name in wanted else value for name, value in arguments.items()}


async def _next(reader: asyncio.StreamReader) -> dict[str, Any] | None:
    with contextlib.suppress(ConnectionError, ValueError):
        return dict(json.loads(await reader.readline()))
    return None
