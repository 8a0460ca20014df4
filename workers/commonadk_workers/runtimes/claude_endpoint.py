"""A messages API on loopback, which is the only server that one turn's Claude CLI is told of."""

import asyncio
import contextlib
import json
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping

import h11

from .claude_messages import Json, events_of

Answer = Callable[[Json, Mapping[str, str]], Awaitable[Json]]
"""From a request's body and headers to its reply."""


class Endpoint:
    def __init__(self, answer: Answer) -> None:
        self.url = ""
        self.token = secrets.token_urlsafe()
        """The CLI's API key. Every user of this machine can reach the port."""
        self._answer = answer

    @property
    def variables(self) -> dict[str, str]:
        return {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": self.token}

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Requests are answered in the caller's context, and cancelled when it leaves."""
        tasks: set[asyncio.Task[None]] = set()

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            task = asyncio.create_task(self._serve(reader, writer))
            tasks.add(task)
            task.add_done_callback(tasks.discard)
            task.add_done_callback(lambda _: writer.close())

        server = await asyncio.start_server(accept, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield
        finally:
            server.close()
            for task in tasks:
                task.cancel()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = h11.Connection(h11.SERVER)
        with contextlib.suppress(h11.RemoteProtocolError, ConnectionError):
            request = await _next_event(connection, reader)
            if not isinstance(request, h11.Request):
                return
            status, kind, text = self._status(request), "text/plain", ""
            if status == 200:
                body = bytearray()
                while isinstance(event := await _next_event(connection, reader), h11.Data):
                    body += event.data
                kind, text = await self._reply(json.loads(body), request)
            headers = {"content-type": kind, "content-length": str(len(text)), "connection": "close"}
            writer.write(connection.send(h11.Response(status_code=status, headers=list(headers.items()))))
            if text:
                writer.write(connection.send(h11.Data(text.encode())))
            await writer.drain()

    async def _reply(self, body: Json, request: h11.Request) -> tuple[str, str]:
        reply = await self._answer(body, {name.decode(): value.decode("latin-1") for name, value in request.headers})
        if not body.get("stream"):
            return "application/json", json.dumps(reply)
        return "text/event-stream", "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events_of(reply))

    def _status(self, request: h11.Request) -> int:
        if not secrets.compare_digest(dict(request.headers).get(b"x-api-key", b""), self.token.encode()):
            return 401
        return 200 if (request.method, request.target.partition(b"?")[0]) == (b"POST", b"/v1/messages") else 404


async def _next_event(connection: h11.Connection, reader: asyncio.StreamReader) -> object:
    while (event := connection.next_event()) is h11.NEED_DATA:
        connection.receive_data(await reader.read(65_536))
    return event
