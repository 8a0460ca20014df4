"""A messages API on loopback, which is the only server that one turn's Claude CLI is told of."""

import asyncio
import contextlib
import json
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import h11

Answer = Callable[[dict[str, Any]], Awaitable[list[dict[str, Any]]]]
"""From a request's body to the events of its reply."""


class Endpoint:
    def __init__(self, answer: Answer) -> None:
        self.url = ""
        self.token = secrets.token_urlsafe()
        """The CLI's API key. Every user of this machine can reach the port."""
        self._answer = answer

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
            status, text = self._status(request), ""
            if status == 200:
                body = bytearray()
                while isinstance(event := await _next_event(connection, reader), h11.Data):
                    body += event.data
                events = await self._answer(json.loads(body))
                text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
            headers = {"content-type": "text/event-stream", "content-length": str(len(text)), "connection": "close"}
            writer.write(connection.send(h11.Response(status_code=status, headers=list(headers.items()))))
            if text:
                writer.write(connection.send(h11.Data(text.encode())))
            await writer.drain()

    def _status(self, request: h11.Request) -> int:
        if not secrets.compare_digest(dict(request.headers).get(b"x-api-key", b""), self.token.encode()):
            return 401
        return 200 if (request.method, request.target.partition(b"?")[0]) == (b"POST", b"/v1/messages") else 404


async def _next_event(connection: h11.Connection, reader: asyncio.StreamReader) -> object:
    while (event := connection.next_event()) is h11.NEED_DATA:
        connection.receive_data(await reader.read(65_536))
    return event
