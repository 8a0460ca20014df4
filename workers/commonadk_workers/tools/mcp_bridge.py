"""Holds the official MCP client for one server: `python -I mcp_bridge.py SOCKET`, in the `mcp` environment.

The socket carries lines of JSON. In come the server's settings, then calls, and a bare `id` to cancel one. Out go its
`tools` or an `error`, then each call's `outcome`: "done", "failed", "not sent" or "lost".
"""

import asyncio
import contextlib
import json
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Any

import httpx2
import psutil
from mcp import Client, ConnectionClosedError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import SessionNotFoundError

_MAX_RESULT_BYTES = 4 * 2**20
_MAX_FILE_BYTES = 20 * 2**20
_MAX_TOOLS = _MAX_PAGES = 10_000
_CONNECT_SECONDS = 30


class Session:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._process: psutil.Process | None = None
        self.refusal: int | None = None
        """The HTTP status of the latest request, if it was an error."""

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        settings = self._settings
        async with contextlib.AsyncExitStack() as stack:
            if settings["url"]:
                timeout, hooks = httpx2.Timeout(None, connect=_CONNECT_SECONDS), {"response": [self._note_status]}
                http = httpx2.AsyncClient(headers=settings["headers"], timeout=timeout, event_hooks=hooks)
                await stack.enter_async_context(http)
                server: Any = streamable_http_client(
                    settings["url"],
                    http_client=http,
                    keep_open_on_network_error=True,
                    max_sse_event_size=2 * _MAX_FILE_BYTES,
                )
            else:
                command, *arguments = settings["command"]
                server = StdioServerParameters(command=command, args=arguments, env=settings["variables"])
            self._client = await stack.enter_async_context(Client(server, cache=None))
            self._process = next(iter(psutil.Process().children()), None)
            yield

    async def tools(self) -> dict[str, Any]:
        tools, cursor = {}, None
        for _ in range(_MAX_PAGES):
            page = await self._client.list_tools(cursor=cursor)
            for tool in page.tools:
                parameters = {"properties": {}, **tool.input_schema}  # OpenAI refuses an object without them
                tools[tool.name] = {
                    "description": tool.description or tool.title or tool.name,
                    "parameters": parameters,
                }
            if not (cursor := page.next_cursor):
                return tools
            if len(tools) > _MAX_TOOLS:
                break
        raise ValueError(f"its list of tools is over the limit of {_MAX_TOOLS:,} tools or pages")

    async def call(self, tool: str, arguments: dict[str, Any], files: list[dict[str, Any]]) -> tuple[str, str]:
        """The outcome and the text. Images and other data are added to `files`, in base64."""
        if self._has_exited():
            return "not sent", "it has exited"
        try:
            result = await self._client.call_tool(tool, arguments)
        except Exception as error:
            if any(map(_is_unsent, _causes(error))):
                return "not sent", describe(error)
            return "lost" if isinstance(error, ConnectionClosedError) else "failed", describe(error)
        parts, structured = [*map(_read, result.content)], result.structured_content
        texts = [part for part in parts if isinstance(part, str)]
        files += (part for part in parts if isinstance(part, dict))
        if sum(len(file["data"]) for file in files) > _MAX_FILE_BYTES * 4 // 3:
            files.clear()
            return (
                "failed",
                f"{tool} ran, but its files are over the limit of {_MAX_FILE_BYTES >> 20} MiB for one result",
            )
        if structured is not None and not _repeats(structured, texts):
            texts.append(json.dumps(structured, ensure_ascii=False))
        text = "\n".join(texts)
        if len(data := text.encode(errors="backslashreplace")) > _MAX_RESULT_BYTES:
            limit = _MAX_RESULT_BYTES >> 20
            return "failed", f"{tool} ran, but its result of {len(data):,} bytes is over the limit of {limit} MiB"
        return ("failed", data.decode() or f"{tool} failed") if result.is_error else ("done", data.decode())

    def _has_exited(self) -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            return bool(self._process and self._process.status() == psutil.STATUS_ZOMBIE)
        return True

    async def _note_status(self, response: Any) -> None:
        if response.request.method == "POST":
            self.refusal = response.status_code if response.is_error else None


def _is_unsent(cause: BaseException) -> bool:
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
        return bool(cause.request.method == "POST")  # a GET resumes the stream of a call that was sent
    return isinstance(cause, SessionNotFoundError)


def _read(block: Any) -> str | dict[str, Any]:
    """A block's text, or else its file."""
    part = block.resource if block.type == "resource" else block
    if hasattr(part, "text"):
        return str(part.text)
    if block.type == "resource_link":
        return f"[a link to {part.uri}]"
    data, name = (part.blob, str(part.uri)) if block.type == "resource" else (part.data, None)
    return {"data": data, "name": name, "media_type": part.mime_type}


def _repeats(structured: Any, texts: list[str]) -> bool:
    """Servers should send their data as text too. The official ones put what is no object under `result`."""

    def spells(text: str, value: Any) -> bool:
        with contextlib.suppress(ValueError, RecursionError):
            return bool(text == value or json.loads(text) == value)
        return False

    inner = structured["result"] if isinstance(structured, dict) and [*structured] == ["result"] else structured
    is_one_each = isinstance(inner, list) and len(inner) == len(texts) > 1 and all(map(spells, texts, inner))
    return is_one_each or any(spells(text, structured) or spells(text, inner) for text in texts)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__


def describe(error: BaseException) -> str:
    first = next(cause for cause in _causes(error) if not isinstance(cause, BaseExceptionGroup))
    return f"{str(first) or type(first).__name__:.2000}"


async def main(descriptor: int) -> None:
    def send(**message: Any) -> None:
        writer.write(json.dumps(message).encode() + b"\n")

    async def answer(number: int, tool: str, arguments: dict[str, Any]) -> None:
        files: list[dict[str, Any]] = []
        outcome, text = await session.call(tool, arguments, files)
        send(id=number, outcome=outcome, text=text, files=files)

    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=descriptor), limit=2**28)
    session, calls = Session(json.loads(await reader.readline())), dict[int, asyncio.Task[None]]()
    async with contextlib.AsyncExitStack() as stack:
        try:
            await stack.enter_async_context(session.opened())
            send(tools=await session.tools())
        except Exception as error:
            send(error=f"it answered {session.refusal}" if session.refusal else describe(error))
            return
        async for line in reader:
            if "tool" in (order := json.loads(line)):
                task = calls[order["id"]] = asyncio.create_task(answer(order["id"], order["tool"], order["arguments"]))
                task.add_done_callback(partial(calls.pop, order["id"]))
            elif order["id"] in calls:
                calls[order["id"]].cancel()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
