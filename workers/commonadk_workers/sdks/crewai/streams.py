"""Reads the tool calls of a stream. CrewAI loses their ids through LiteLLM, and older releases lose the calls."""

import uuid
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any

_calls: ContextVar[list[Any] | None] = ContextVar("calls", default=None)


async def with_calls(handle: Callable[..., Awaitable[Any]], params: dict[str, Any], **rest: Any) -> Any:
    """Runs one of CrewAI's stream handlers. Returns the reply's calls if it has any, else what the handler does."""
    calls: list[Any] = []
    # Given `available_functions`, CrewAI runs the calls itself.
    token = _calls.set(None if rest.get("available_functions") else calls)
    try:
        reply = await handle(params, **rest)
    finally:
        _calls.reset(token)
    return calls or reply


def watched(create: Callable[..., Any]) -> Any:
    """Wraps a client's function. Only its first call within `with_calls` is affected."""

    @wraps(create)
    async def watching(*args: Any, **kwargs: Any) -> Any:
        calls = _calls.get()
        _calls.set(None)
        stream = await create(*args, **kwargs)
        return stream if calls is None else _reading(stream, calls)

    return watching


async def _reading(stream: Any, calls: list[Any]) -> AsyncIterator[Any]:
    found: dict[int, dict[str, str]] = {}
    async for chunk in stream:
        if getattr(chunk, "type", None) == "response.output_item.done" and (item := chunk.item).type == "function_call":
            found[len(found)] = {"id": item.call_id, "name": item.name, "arguments": item.arguments}
        for choice in (getattr(chunk, "choices", None) or ())[:1]:
            for piece in getattr(choice.delta, "tool_calls", None) or ():
                call = found.setdefault(piece.index or 0, {"id": "", "name": "", "arguments": ""})
                call["id"] = call["id"] or piece.id
                if function := getattr(piece, "function", None):
                    call["name"] = function.name or call["name"]
                    call["arguments"] += function.arguments or ""
        yield chunk
    if isinstance(rest := getattr(stream, "completion_stream", None), AsyncIterable):
        async for _ in rest:  # an old LiteLLM stops early, which leaves the call open and its usage unread
            pass
    for call in found.values():  # only now, since CrewAI may swallow the error of a stream that breaks off
        call_id = call.pop("id") or uuid.uuid4().hex[:9]  # the length that Mistral requires
        calls.append({"id": call_id, "type": "function", "function": call})
