"""Wraps a replayed model reply in each HTTP library's own response object."""

import asyncio
import io
import secrets
from http.client import HTTPResponse
from types import SimpleNamespace
from typing import Any
from urllib.error import HTTPError

from commonadk_protocol.messages import Played


def for_httpx(httpx: Any, request: Any, played: Played) -> Any:
    headers = {"content-type": played.content_type}
    return httpx.Response(played.status, headers=headers, stream=httpx.ByteStream(played.body), request=request)


def for_urllib3(urllib3: Any, preload: bool, played: Played) -> Any:
    headers = {"content-type": played.content_type}
    return urllib3.HTTPResponse(io.BytesIO(played.body), headers, played.status, preload_content=preload)


def for_urllib(url: str, played: Played) -> HTTPResponse:
    connection: Any = SimpleNamespace(makefile=lambda _: io.BytesIO(_on_the_wire(played)))
    (response := HTTPResponse(connection)).begin()
    if played.status >= 300:
        raise HTTPError(url, played.status, response.reason, response.headers, response)
    return response


async def for_aiohttp(aiohttp: Any, played: Played) -> Any:
    """Serve the reply over loopback, since aiohttp has no public way to make a response except by receiving it."""
    token = secrets.token_hex()  # every user of this machine can reach the port

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if token.encode() in await reader.readuntil(b"\r\n\r\n"):
            writer.write(_on_the_wire(played))
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server, aiohttp.ClientSession() as session:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/{token}"
        response = await session.get(url, read_bufsize=len(played.body))
        await response.content.wait_eof()
        return response


def _on_the_wire(played: Played) -> bytes:
    return f"HTTP/1.0 {played.status} Played\r\ncontent-type: {played.content_type}\r\n\r\n".encode() + played.body
