"""The only server that one turn's CLI is told of. It forwards each request with the asking agent's own client."""

import asyncio
import contextlib
import json
import re
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path

import h11

from ...agent import Agent
from ...gateway.reply import Json, text_of
from ...turn import Turn
from .options import parameters_of

_SWITCHES = {
    "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",  # no settings file may name another server
    "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",  # each request says whose it is
    "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",  # a line of the system prompt that only Anthropic's own servers take out
}
_PREVIEW = re.compile(r"\A<persisted-output>\n.*?\n</persisted-output>", re.DOTALL)
_CUT = re.compile(rb'"stop_reason": ?"max_tokens"')


class Endpoint:
    def __init__(self, turn: Turn, asking: Callable[[Json, Mapping[str, str]], Agent]) -> None:
        self.error: Exception | None = None
        """The cause, if the CLI's connection was dropped."""
        self._turn, self._asking = turn, asking
        self._token = secrets.token_urlsafe()  # the CLI's API key. Every user of this machine can reach the port
        self._is_island = bool(turn.root.reachable()[1:])

    @contextlib.asynccontextmanager
    async def serving(self, home: Path) -> AsyncIterator[dict[str, str]]:
        """Gives the CLI's variables. Requests are made in the caller's context, and cancelled when it leaves."""
        tasks: set[asyncio.Task[None]] = set()

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            task = asyncio.create_task(self._serve(reader, writer, home))
            tasks.add(task)
            task.add_done_callback(tasks.discard)
            task.add_done_callback(lambda _: writer.close())

        server = await asyncio.start_server(accept, "127.0.0.1", 0)
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        variables = _SWITCHES | {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": self._token}
        if any(agent.model.provider in ("bedrock", "vertex") for agent in self._turn.root.reachable()):
            variables["CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS"] = "1"  # they refuse a beta that they do not know
        try:
            yield variables
        finally:
            server.close()
            for task in tasks:
                task.cancel()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, home: Path) -> None:
        connection = h11.Connection(h11.SERVER)

        def begin(status: int, kind: str = "application/json") -> None:
            headers = [("content-type", kind), ("connection", "close")]
            writer.write(connection.send(h11.Response(status_code=status, headers=headers)))

        def send(data: bytes) -> None:
            writer.write(connection.send(h11.Data(data)))

        with contextlib.suppress(h11.RemoteProtocolError, ConnectionError):
            request = await _next_event(connection, reader)
            if not isinstance(request, h11.Request):
                return
            if not secrets.compare_digest(dict(request.headers).get(b"x-api-key", b""), self._token.encode()):
                begin(401)
            elif (request.method, request.target.partition(b"?")[0]) != (b"POST", b"/v1/messages"):
                begin(404)
            else:
                body = bytearray()
                while isinstance(event := await _next_event(connection, reader), h11.Data):
                    body += event.data
                headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
                try:
                    await self._forward(_with_whole_results(body, home), headers, begin, send)
                except Exception as error:  # there is no whole reply to pass on
                    self.error = error
                    return
            writer.write(connection.send(h11.EndOfMessage()))
            await writer.drain()

    async def _forward(
        self, body: Json, headers: Mapping[str, str], begin: Callable[..., None], send: Callable[[bytes], None]
    ) -> None:
        from anthropic import APIStatusError, AsyncStream

        agent, is_stream, self.error = self._asking(body, headers), bool(body.get("stream")), None
        if self._is_island and not agent.is_configured:  # the CLI has one set for all its agents
            body |= parameters_of(agent)
        options = {"headers": {name: headers[name] for name in headers.keys() & {"anthropic-beta"}}}
        try:
            reply = await agent.client.post(
                "/v1/messages",
                body=body,
                cast_to=object,
                options=options,
                stream=is_stream,
                stream_cls=AsyncStream[object],
            )
        except APIStatusError as refusal:
            begin(refusal.status_code)
            return send(refusal.response.content)
        if not is_stream:
            begin(200)
            return send(json.dumps(reply).encode())
        async with reply:
            begin(200, "text/event-stream")
            pieces = _as_events(reply) if agent.model.provider == "bedrock" else reply.response.aiter_bytes()
            if self._is_island or agent.is_guarded:  # no client is shown their text as it comes
                # The CLI would start a call before the reply's end, and go on from a cut answer but give only the rest.
                return send(_CUT.sub(b'"stop_reason":"end_turn"', b"".join([piece async for piece in pieces])))
            async for piece in pieces:
                send(piece)
        return None


def _with_whole_results(request: bytearray, home: Path) -> Json:
    """The CLI moves a result of over 500,000 characters to a file, which the model has no tool to read."""
    body: Json = json.loads(request)
    for message in body["messages"] if b"<persisted-output>" in request else ():
        for block in message["content"] if isinstance(message["content"], list) else ():
            if block["type"] == "tool_result" and (preview := _PREVIEW.match(text := text_of(block.get("content")))):
                for path in home.glob("projects/**/tool-results/*"):
                    if path.stem == block["tool_use_id"]:
                        whole = path.read_bytes().decode()
                        whole = text_of(json.loads(whole)) if path.suffix == ".json" else whole
                        block["content"] = whole + text[preview.end() :]
    return body


async def _as_events(stream: AsyncIterator[Json]) -> AsyncIterator[bytes]:
    """Bedrock frames them in a way of its own."""
    async for event in stream:
        yield f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


async def _next_event(connection: h11.Connection, reader: asyncio.StreamReader) -> object:
    while (event := connection.next_event()) is h11.NEED_DATA:
        connection.receive_data(await reader.read(65_536))
    return event
