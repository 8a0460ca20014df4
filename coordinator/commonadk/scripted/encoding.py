"""Picks the wire format for a request's path, and turns a response into that format's bytes."""

import json
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from commonadk_protocol.conversation import Call
from commonadk_protocol.messages import Played, Replay

from .exchange import Request, Response, SeenCall, Tokens
from .formats import anthropic, bedrock, gemini, openai_chat, openai_responses

_FORMATS = {
    "/chat/completions": openai_chat,
    "/responses": openai_responses,
    "/v1/messages": anthropic,
    ":rawPredict": anthropic,
    ":streamRawPredict": anthropic,
    "/invoke": anthropic,
    "/invoke-with-response-stream": anthropic,
    "/converse": bedrock,
    "/converse-stream": bedrock,
    ":generateContent": gemini,
    ":streamGenerateContent": gemini,
}


def format_at(path: str) -> ModuleType | None:
    return next((module for ending, module in _FORMATS.items() if path.endswith(ending)), None)


def stream_type(request: Request) -> str:
    return "application/vnd.amazon.eventstream" if _is_amazons(request) else "text/event-stream"


def events(wire: ModuleType, request: Request, document: dict[str, Any]) -> Iterator[tuple[str, bytes]]:
    """Each event of a stream: its data, and its bytes on the wire."""
    for name, data in wire.chunks(request, document):
        text = data if isinstance(data, str) else json.dumps(data)
        if _is_amazons(request):
            yield text, bedrock.framed(request, name or "", text)
        else:
            yield text, ((f"event: {name}\n" if name else "") + f"data: {text}\n\n").encode()


def replayed(asked: Replay, calls: list[Call]) -> Played:
    """A reply that makes these calls, as a provider would send it to that request."""
    wire = format_at(asked.path)
    assert wire, "the gateway reads no other formats"
    request = Request("", asked.model, {}, asked.is_streamed, path=asked.path)
    made = [SeenCall(f"replayed{n}", asked.aliases.get(c.name, c.name), c.arguments) for n, c in enumerate(calls, 1)]
    return played(asked.path, asked.is_streamed, wire.whole(request, Response("", made, Tokens(0, 0))))


def played(path: str, is_streamed: bool, document: Any) -> Played:
    """A provider's document, as a request to this path gets it."""
    if not (is_streamed and (wire := format_at(path))):
        return Played(content_type="application/json", body=json.dumps(document).encode())
    request = Request("", "", {"stream_options": {"include_usage": True}}, is_streamed, path=path)
    return Played(content_type=stream_type(request), body=b"".join(e for _, e in events(wire, request, document)))


def refused(path: str, status: int, said: Any) -> Played:
    """A provider's error, from its document or its message."""
    document = (format_at(path) or openai_chat).error(status, said) if isinstance(said, str) else said
    return Played(content_type="application/json", body=json.dumps(document).encode(), status=status)


def _is_amazons(request: Request) -> bool:
    return request.path.endswith("-stream")
