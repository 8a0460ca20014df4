"""Anthropic's messages format."""

from typing import Any

from commonadk_protocol.messages import Model, Usage

from ..failures import BadReply
from ..turn import ModelCall, Tool, Turn
from ..usage import counted
from .lanes import shared_client
from .relay import RETRIES, Request, Settings, api_key, declarations, relay

DEFAULT_MAX_TOKENS = 16_384
"""The API requires a value, and each SDK would pick another."""

_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_GROWING_FIELDS = {"thinking_delta": "thinking", "signature_delta": "signature", "text_delta": "text"}


def _plain_client(model: Model, for_any_loop: bool = False, **options: Any) -> Any:
    import anthropic

    http = shared_client(anthropic.DefaultAsyncHttpxClient, for_any_loop)
    return anthropic.AsyncAnthropic(
        api_key=api_key(model), base_url=model.base_url, max_retries=RETRIES, http_client=http, **options
    )


def native_client(model: Model) -> Any:
    """For an SDK's own object. With its default timeout, it would refuse a large `max_tokens` unless it streams."""
    return _plain_client(model, for_any_loop=True, timeout=3600)


def param_name(name: str) -> str:
    return "stop_sequences" if name == "stop" else name


def params(model: Model) -> dict[str, Any]:
    return {"max_tokens": DEFAULT_MAX_TOKENS, **{param_name(name): value for name, value in model.params.items()}}


def client(model: Model, *, beta: bool = False) -> Any:
    """`beta` is for an SDK that calls `beta.messages`, and expects the events of that."""
    wrapped = _plain_client(model)
    resource = wrapped.beta.messages if beta else wrapped.messages
    create = resource.create
    sampling = {param_name(name): value for name, value in model.params.items()}

    async def ask(turn: Turn, request: Request) -> list[Any]:
        sent = [dict(message) for message in request["messages"]]
        replies = [message for message in sent if _first_call(message)]
        for reply, blocks in zip(replies, turn.keepsakes_of(list(map(_first_call, replies))), strict=True):
            reply["content"] = blocks or reply["content"]  # with its thinking, which not every SDK keeps
        body, options = Settings.of(turn, request, "messages")
        if betas := body.pop("betas", None):
            options["extra_headers"] = {"anthropic-beta": ",".join(betas), **options.get("extra_headers", {})}
        if turn.instructions and not turn.is_adjusted:
            body["system"] = turn.instructions
        if tools := declarations(turn, request, _declare, lambda tool: tool.get("name")):
            body["tools"] = tools
        body |= sampling
        max_tokens = body.pop("max_tokens", DEFAULT_MAX_TOKENS)
        # In `extra_body`, since newer clients have no arguments for sampling.
        stream = await create(
            model=model.name, max_tokens=max_tokens, messages=sent, stream=True, extra_body=body, **options
        )
        async with stream:
            return await _read(stream, turn)

    resource.create = relay(ask)
    return wrapped


def _declare(tool: Tool) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}


def usage_of(usage: dict[str, Any]) -> Usage | None:
    fresh, cached, written = (usage.get(name) or 0 for name in _INPUT_COUNTS)
    return counted(fresh + cached + written, usage.get("output_tokens"), cached, written)


def _first_call(message: dict[str, Any]) -> str | None:
    blocks = [] if isinstance(message["content"], str) else map(dict, message["content"])
    return next((block["id"] for block in blocks if block["type"] == "tool_use"), None)


async def _read(stream: Any, turn: Turn) -> list[Any]:
    blocks: dict[int, dict[str, Any]] = {}
    calls: dict[int, ModelCall] = {}
    hosted: dict[int, ModelCall] = {}
    usage: dict[str, Any] = {}
    events, stop_reason = [], None
    async for event in stream:
        events.append(event)
        if event.type in ("message_start", "message_delta"):
            counts = event.message.usage if event.type == "message_start" else event.usage
            usage |= counts.model_dump(exclude_none=True) if counts else {}
            stop_reason = event.delta.stop_reason if event.type == "message_delta" else None
        elif event.type == "content_block_start":
            block = blocks[event.index] = event.content_block.model_dump(exclude_none=True)
            if block["type"] == "tool_use":
                calls[event.index] = ModelCall(block["id"], block["name"])
            elif block["type"].endswith("_tool_use"):  # the provider runs it itself
                hosted[event.index] = ModelCall(block["id"], block["name"])
        elif event.type == "content_block_delta" and event.delta.type == "input_json_delta":
            (calls.get(event.index) or hosted[event.index]).arguments += event.delta.partial_json
        elif event.type == "content_block_delta" and (name := _GROWING_FIELDS.get(event.delta.type)):
            blocks[event.index][name] = blocks[event.index].get(name, "") + getattr(event.delta, name)
            turn.stream(getattr(event.delta, "text", None))
    if stop_reason is None:
        raise BadReply("the stream ended before the reply did")
    kept = [block for block in blocks.values() if block["type"] != "text" or block["text"].strip()]
    await turn.replied(list(calls.values()), usage_of(usage), stop_reason, kept)
    for index, call in (calls | hosted).items():
        blocks[index]["input"] = call.parsed
    return events
