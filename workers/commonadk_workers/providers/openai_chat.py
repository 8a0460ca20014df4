"""OpenAI's chat completions format, which compatible servers and LiteLLM speak too."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from commonadk_protocol.messages import Model

from ..history import UNSIGNED, Message
from ..turn import ModelCall, Tool, Turn
from . import lite
from .relay import RETRIES, Request, api_key, relay, with_keepsakes

_GEMINI_URL = "https://generativelanguage.googleapis.com"
# Where Gemini's endpoint, and LiteLLM, keep a call's thought signature.
_STAND_INS = {
    "extra_content": {"google": {"thought_signature": UNSIGNED}},
    "provider_specific_fields": {"thought_signature": UNSIGNED},
}


@dataclass
class _Keepsake:
    """Fields beyond OpenAI's own, of a reply and of each of its calls."""

    reply: dict[str, Any] = field(default_factory=dict)
    calls: list[dict[str, Any]] = field(default_factory=list)


@cache
def _http_client() -> Any:
    """One for the whole worker: making one costs several turns' worth of CPU."""
    import openai

    return openai.DefaultAsyncHttpxClient()


def plain_client(model: Model) -> Any:
    import openai

    url = model.base_url
    if model.provider == "gemini":
        url = f"{(url or _GEMINI_URL).rstrip('/')}/v1beta/openai/"
    return openai.AsyncOpenAI(api_key=api_key(model), base_url=url, max_retries=RETRIES, http_client=_http_client())


def client(model: Model, *, litellm: bool = False, repair: Callable[[dict[str, Any]], None] | None = None) -> Any:
    """With `litellm`, Gemini too goes through LiteLLM. `repair` undoes what the SDK did to a message."""
    wrapped = plain_client(model)
    litellm = litellm or model.provider in ("litellm", "anthropic")
    complete = lite.connect(model) if litellm else _direct(model, wrapped.chat.completions.create)
    signature = "provider_specific_fields" if litellm else "extra_content"

    async def ask(turn: Turn, request: Request) -> list[Any]:
        sent = [dict(message) for message in request["messages"] if message["role"] not in ("system", "developer")]
        for message in sent if repair else ():
            repair(message)  # type: ignore[misc]
        for reply, kept in with_keepsakes([message for message in sent if message.get("tool_calls")], turn):
            _give_back(reply, kept or _stand_in(model, signature))
        system = [{"role": "system", "content": turn.instructions}] if turn.instructions else []
        async with aclosing(complete(system + sent, turn.tools)) as chunks:
            return await _read(chunks, turn)

    wrapped.chat.completions.create = relay(ask)
    return wrapped


def messages(history: list[Message]) -> list[dict[str, Any]]:
    rendered: list[dict[str, Any]] = []
    for message in history:
        rendered.append({"role": message.role, "content": message.text})
        if message.calls:
            rendered[-1]["tool_calls"] = [tool_call(c.id, c.name, c.arguments_json) for c in message.calls]
        rendered += ({"role": "tool", "tool_call_id": c.id, "name": c.name, "content": c.result} for c in message.calls)
    return rendered


def tool_call(call_id: str | None, name: str, arguments: str) -> dict[str, Any]:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments.strip() or "{}"}}


def _direct(model: Model, create: Any) -> lite.Complete:
    params = dict(model.params)
    if model.provider == "openai" and "max_tokens" in params:  # reasoning models refuse the old name
        params["max_completion_tokens"] = params.pop("max_tokens")

    async def complete(sent: list[dict[str, Any]], tools: list[Tool]) -> Any:
        # In `extra_body` they go out as they are; the client would spend milliseconds on copying them.
        body = {"messages": sent, **({"tools": [tool.for_openai for tool in tools]} if tools else {}), **params}
        options = {"stream": True, "stream_options": {"include_usage": True}}
        async with await create(model=model.name, messages=[], extra_body=body, **options) as stream:
            async for chunk in stream:
                yield chunk

    return complete


def _stand_in(model: Model, signature: str) -> _Keepsake:
    """For a reply that another model made, or this one in an earlier turn."""
    if model.provider == "gemini":  # it signs only the first of parallel calls
        return _Keepsake(calls=[{signature: _STAND_INS[signature]}])
    return _Keepsake({"reasoning_content": ""} if model.name.startswith("deepseek-") else {})


def _give_back(reply: dict[str, Any], kept: _Keepsake) -> None:
    reply.update(kept.reply)
    calls = reply["tool_calls"] = [dict(call) for call in reply["tool_calls"]]
    for call, fields in zip(calls, kept.calls, strict=False):
        call.update(fields)


async def _read(chunks: AsyncIterator[Any], turn: Turn) -> list[Any]:
    calls: list[ModelCall] = []
    open_calls: dict[int | None, int] = {}
    kept, reasoning, thinking = _Keepsake(), [], []
    usage = finish_reason = None
    async for chunk in chunks:
        usage = getattr(chunk, "usage", None) or usage
        if not chunk.choices:
            continue
        finish_reason = chunk.choices[0].finish_reason or finish_reason
        if not (delta := chunk.choices[0].delta):
            continue
        turn.stream(delta.content or getattr(delta, "refusal", None))
        if (thought := getattr(delta, "reasoning_content", None)) is not None:
            reasoning.append(thought)
        if getattr(delta, "thinking_blocks", None):
            thinking.append(chunk)
        for piece in delta.tool_calls or ():
            name, arguments = (piece.function.name, piece.function.arguments) if piece.function else ("", "")
            call_id = (piece.id or "").partition("__thought__")[0]  # LiteLLM appends Gemini's signature
            position = open_calls.get(piece.index)
            # Gemini gives parallel calls one index, and at times no id.
            if position is None or (name and (not call_id or call_id != calls[position].id)):
                position = open_calls[piece.index] = len(calls)
                calls.append(ModelCall(call_id, name or ""))
                kept.calls.append({})
            calls[position].arguments += arguments or ""
            kept.calls[position] |= {key: value for key in _STAND_INS if (value := getattr(piece, key, None))}
    if reasoning:
        kept.reply["reasoning_content"] = "".join(reasoning)
    if thinking:
        kept.reply["thinking_blocks"] = lite.thinking_blocks(thinking)
    tokens_in, tokens_out = (usage.prompt_tokens, usage.completion_tokens) if usage else (None, None)
    if usage and tokens_in and usage.total_tokens:  # Gemini counts thinking in the total alone
        tokens_out = usage.total_tokens - tokens_in
    text = await turn.replied(calls, tokens_in, tokens_out, finish_reason, kept)
    return _chunks(turn.model.name, text, calls, tokens_in or 0, tokens_out or 0)


def _chunks(model: str, text: str, calls: list[ModelCall], tokens_in: int, tokens_out: int) -> list[Any]:
    """The text, then the calls, each whole. Servers split them in ways that not every SDK can join."""
    from openai.types.chat import ChatCompletionChunk

    usage = {"prompt_tokens": tokens_in, "completion_tokens": tokens_out, "total_tokens": tokens_in + tokens_out}
    pieces = [{"index": i, **tool_call(c.id, c.name, c.arguments)} for i, c in enumerate(calls)]
    first = {"index": 0, "delta": {"role": "assistant", "content": text}}
    last = {"index": 0, "delta": {"tool_calls": pieces or None}, "finish_reason": "tool_calls" if calls else "stop"}
    envelope = {"id": "reply", "object": "chat.completion.chunk", "created": 0, "model": model}
    return [
        ChatCompletionChunk.model_validate({**envelope, "choices": [first]}),
        ChatCompletionChunk.model_validate({**envelope, "choices": [last], "usage": usage}),
    ]
