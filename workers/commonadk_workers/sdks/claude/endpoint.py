"""A local HTTP server for one turn's CLI. It forwards requests from within the turn, so the gateway sees them."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass

import h11

from commonadk_workers.gateway.reply import Json

AGENT_HEADER, CLASS_HEADER = "x-claude-code-agent-id", "x-claude-code-request-class"


@dataclass
class Request:
    target: str
    headers: Mapping[str, str]
    body: bytes
    _connection: h11.Connection
    _writer: asyncio.StreamWriter

    def begin(self, status: int, kind: str = "application/json", headers: Mapping[str, str] | None = None) -> None:
        """Begin the response."""
        fields = {**(headers or {}), "content-type": kind, "connection": "close"}
        self._writer.write(self._connection.send(h11.Response(status_code=status, headers=[*fields.items()])))

    def send(self, data: bytes) -> None:
        self._writer.write(self._connection.send(h11.Data(data)))


class Endpoint:
    def __init__(self, token_header: str) -> None:
        self.error: Exception | None = None
        """The cause, if the CLI's connection was dropped."""
        self.token, self._token_header = secrets.token_urlsafe(), token_header  # any user can reach the port
        self.variables = {
            "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",  # no settings file may name another server
            "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",  # each request says which agent makes it
        }

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[dict[str, str]]:
        """Serve, and yield the CLI's variables. Requests run in the caller's context, and are cancelled on exit."""
        tasks: set[asyncio.Task[None]] = set()

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            task = asyncio.create_task(self._serve(reader, writer))
            tasks.add(task)
            task.add_done_callback(tasks.discard)
            task.add_done_callback(lambda _: writer.close())

        server = await asyncio.start_server(accept, "127.0.0.1", 0)
        try:
            yield self.variables | {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"}
        finally:
            server.close()
            for task in tasks:
                task.cancel()

    async def _forward(self, request: Request) -> None:
        raise NotImplementedError

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = h11.Connection(h11.SERVER)
        with contextlib.suppress(h11.RemoteProtocolError, ConnectionError):
            head = await _next_event(connection, reader)
            if not isinstance(head, h11.Request):
                return
            headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
            request = Request(head.target.decode(), headers, b"", connection, writer)
            if not secrets.compare_digest(headers.pop(self._token_header, "").encode(), self.token.encode()):
                request.begin(401)
            elif head.method != b"POST" or not request.target.startswith("/v1/messages"):
                request.begin(404)
            else:
                body = bytearray()
                while isinstance(event := await _next_event(connection, reader), h11.Data):
                    body += event.data
                request.body = bytes(body)
                try:
                    await self._forward(request)
                except Exception as error:  # there is no whole reply to pass on
                    self.error = error
                    return
            writer.write(connection.send(h11.EndOfMessage()))
            await writer.drain()


def tool_results(messages: list[Json]) -> Iterator[Json]:
    for message in messages:
        for block in message["content"] if isinstance(message["content"], list) else ():
            if block["type"] == "tool_result":
                yield block


async def _next_event(connection: h11.Connection, reader: asyncio.StreamReader) -> object:
    while (event := connection.next_event()) is h11.NEED_DATA:
        connection.receive_data(await reader.read(65_536))
    return event
