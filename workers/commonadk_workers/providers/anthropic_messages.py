"""Anthropic's messages format."""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import cache
from typing import Any

from commonadk_protocol.messages import Model

from ..turn import ModelCall, Tool, Turn, current_turn
from . import RETRIES, api_key

DEFAULT_MAX_TOKENS = 16_384
"""The API requires a value, and each SDK would pick another."""

_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


@cache
def _http_client() -> Any:
    import anthropic

    return anthropic.DefaultAsyncHttpxClient()


def params(model: Model) -> dict[str, Any]:
    values = dict(model.params)
    request: dict[str, Any] = {"max_tokens": values.pop("max_tokens", DEFAULT_MAX_TOKENS)}
    if "stop" in values:
        request["stop_sequences"] = values.pop("stop")
    return {**request, "extra_body": values}  # newer clients have no arguments for sampling


def tools(offered: list[Tool]) -> list[dict[str, Any]]:
    return [{"name": t.name, "description": t.description, "input_schema": t.parameters} for t in offered]


def reporting_client(model: Model, prepare: Callable[[Turn, dict[str, Any]], Awaitable[None]]) -> Any:
    """As `openai_chat.reporting_client`."""
    import anthropic

    wrapped = anthropic.AsyncAnthropic(
        api_key=api_key(model), base_url=model.base_url, max_retries=RETRIES, http_client=_http_client()
    )
    create = wrapped.messages.create

    async def create_and_report(**request: Any) -> AsyncIterator[Any]:
        turn = current_turn.get()
        await prepare(turn, request)
        stream = await create(
            model=model.name,
            messages=request["messages"],
            stream=True,
            **({"system": turn.instructions} if turn.instructions else {}),
            **({"tools": tools(turn.tools)} if turn.tools else {}),
            **params(model),
        )
        return _report(stream, turn)

    wrapped.messages.create = create_and_report
    return wrapped


async def _report(stream: Any, turn: Turn) -> AsyncIterator[Any]:
    calls: dict[int, ModelCall] = {}
    usage: dict[str, Any] = {}
    events, stop_reason = [], None
    async with stream:
        async for event in stream:
            events.append(event)
            if event.type in ("message_start", "message_delta"):
                counts = event.message.usage if event.type == "message_start" else event.usage
                usage |= counts.model_dump(exclude_none=True) if counts else {}
                stop_reason = event.delta.stop_reason if event.type == "message_delta" else None
            elif event.type == "content_block_start" and event.content_block.type == "tool_use":
                calls[event.index] = ModelCall(event.content_block.id, event.content_block.name, "")
            elif event.type == "content_block_delta" and event.delta.type == "text_delta":
                turn.stream(event.delta.text)
            elif event.type == "content_block_delta" and event.delta.type == "input_json_delta":
                calls[event.index].arguments = calls[event.index].arguments_json + event.delta.partial_json
    tokens_in = sum(usage.get(name, 0) for name in _INPUT_COUNTS)
    turn.replied(calls.values(), tokens_in, usage.get("output_tokens"), stop_reason)
    await turn.stop_unless_runnable()  # the SDK would raise on arguments that are not JSON
    for event in events:
        yield event
