"""Forwards each request of a declared agent's CLI with the asking agent's own client."""

import json
import re
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path

from commonadk_workers.agent import Agent, GraphTurn
from commonadk_workers.gateway.reply import Json, text_of

from .endpoint import Endpoint, Request, tool_results
from .options import parameters_of

_PREVIEW = re.compile(r"\A<persisted-output>\n.*?\n</persisted-output>", re.DOTALL)
_CUT = re.compile(rb'"stop_reason": ?"max_tokens"')


class ClientEndpoint(Endpoint):
    def __init__(self, turn: GraphTurn, asking: Callable[[Json, Mapping[str, str]], Agent], home: Path) -> None:
        super().__init__(token_header="x-api-key")
        self._asking, self._home = asking, home
        self._is_island = bool(turn.root.reachable()[1:])
        self.variables["ANTHROPIC_API_KEY"] = self.token
        # Turn off a line of the system prompt that only Anthropic's own servers remove.
        self.variables["CLAUDE_CODE_ATTRIBUTION_HEADER"] = "0"
        if any(agent.model.provider in ("bedrock", "vertex") for agent in turn.root.reachable()):
            # These providers refuse a beta that they do not know.
            self.variables["CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS"] = "1"

    async def _forward(self, request: Request) -> None:
        from anthropic import APIStatusError, AsyncStream

        headers, begin, send = request.headers, request.begin, request.send
        if request.target.partition("?")[0] != "/v1/messages":
            return begin(404)
        body = _with_whole_results(request.body, self._home)
        agent, is_stream, self.error = self._asking(body, headers), bool(body.get("stream")), None
        if self._is_island:  # the CLI has one set of parameters for all its agents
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
            if self._is_island or agent.is_guarded:
                # Send the whole reply at once, or the CLI would start a call before the reply ends. Hide `max_tokens`,
                # or the CLI would continue a truncated answer and return only the continuation.
                return send(_CUT.sub(b'"stop_reason":"end_turn"', b"".join([piece async for piece in pieces])))
            async for piece in pieces:
                send(piece)
        return None


def _with_whole_results(request: bytes, home: Path) -> Json:
    """Put long results back.

    The CLI moves any over 500,000 characters to a file, which the model has no tool to read.
    """
    body: Json = json.loads(request)
    for block in tool_results(body["messages"]) if b"<persisted-output>" in request else ():
        if preview := _PREVIEW.match(text := text_of(block.get("content"))):
            for path in home.glob("projects/**/tool-results/*"):
                if path.stem == block["tool_use_id"]:
                    whole = path.read_bytes().decode()
                    whole = text_of(json.loads(whole)) if path.suffix == ".json" else whole
                    block["content"] = whole + text[preview.end() :]
    return body


async def _as_events(stream: AsyncIterator[Json]) -> AsyncIterator[bytes]:
    """Convert a stream to server-sent events, since Bedrock frames its events in its own way."""
    async for event in stream:
        yield f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
