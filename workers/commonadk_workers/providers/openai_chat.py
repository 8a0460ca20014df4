"""OpenAI's chat completions format, which compatible servers speak too."""

import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from commonadk_protocol.messages import Model

from ..history import UNSIGNED, Message
from ..turn import ModelCall, Tool, Turn, current_turn
from . import RETRIES, api_key

_GEMINI_URL = "https://generativelanguage.googleapis.com"

_signatures: WeakKeyDictionary[Turn, dict[str, Any]] = WeakKeyDictionary()


@cache
def http_client() -> Any:
    """One for the whole worker: making one costs several turns' worth of CPU."""
    import openai

    return openai.DefaultAsyncHttpxClient()


def client(model: Model) -> Any:
    import openai

    url = model.base_url
    if model.provider == "gemini":
        url = f"{(url or _GEMINI_URL).rstrip('/')}/v1beta/openai/"
    return openai.AsyncOpenAI(api_key=api_key(model), base_url=url, max_retries=RETRIES, http_client=http_client())


def params(model: Model) -> dict[str, Any]:
    values = dict(model.params)
    if "top_k" in values:  # not OpenAI's, but most compatible servers take it
        values["extra_body"] = {"top_k": values.pop("top_k")}
    if model.provider == "openai" and "max_tokens" in values:  # reasoning models refuse the old name
        values["max_completion_tokens"] = values.pop("max_tokens")
    return values


def tools(offered: list[Tool]) -> list[dict[str, Any]]:
    return [{"type": "function", "function": vars(tool).copy()} for tool in offered]


def messages(history: list[Message]) -> list[dict[str, Any]]:
    rendered: list[dict[str, Any]] = []
    for message in history:
        rendered.append({"role": message.role, "content": message.text})
        if message.calls:
            rendered[-1]["tool_calls"] = [tool_call(c.id, c.name, c.arguments_json) for c in message.calls]
        rendered += ({"role": "tool", "tool_call_id": c.id, "name": c.name, "content": c.result} for c in message.calls)
    return rendered


def tool_call(call_id: str | None, name: str, arguments: str) -> dict[str, Any]:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments or "{}"}}


def reporting_client(model: Model, prepare: Callable[[Turn, dict[str, Any]], Awaitable[None]]) -> Any:
    """A client that sends the turn's own tools and parameters, and reports each reply to the turn.

    It is for SDKs whose model classes drop parameters, or turn malformed arguments into `{}`.
    """
    wrapped = client(model)
    create = wrapped.chat.completions.create

    async def create_and_report(**request: Any) -> AsyncIterator[Any]:
        turn = current_turn.get()
        await prepare(turn, request)
        if model.provider == "gemini":
            _sign(request["messages"], _signatures.setdefault(turn, {}))
        stream = await create(
            model=model.name,
            messages=request["messages"],
            stream=True,
            stream_options={"include_usage": True},
            **({"tools": tools(turn.tools)} if turn.tools else {}),
            **params(model),
        )
        return _report(stream, turn)

    wrapped.chat.completions.create = create_and_report
    return wrapped


def _sign(sent: list[dict[str, Any]], signatures: dict[str, Any]) -> None:
    for message in sent:
        for position, call in enumerate(message.get("tool_calls") or ()):
            if call["id"] in signatures:
                call["extra_content"] = signatures[call["id"]]
            elif position == 0:  # Gemini signs only the first of parallel calls
                call["extra_content"] = {"google": {"thought_signature": UNSIGNED}}


async def _report(stream: Any, turn: Turn) -> AsyncIterator[Any]:
    """Report the stream as it arrives, then hand the SDK its text and its calls, each whole."""
    from openai.types.chat import ChatCompletionChunk

    calls: list[ModelCall] = []
    open_calls: dict[int | None, ModelCall] = {}
    usage = finish_reason = None
    async with stream:
        async for chunk in stream:
            usage = chunk.usage or usage
            if not chunk.choices:
                continue
            finish_reason = chunk.choices[0].finish_reason or finish_reason
            if not (delta := chunk.choices[0].delta):
                continue
            turn.stream(delta.content or delta.refusal)
            for piece in delta.tool_calls or ():
                name, arguments = (piece.function.name, piece.function.arguments) if piece.function else ("", "")
                call = open_calls.get(piece.index)
                # Gemini gives parallel calls one index, and at times no id.
                if call is None or (name and piece.id != call.id):
                    call = open_calls[piece.index] = ModelCall(piece.id or uuid.uuid4().hex[:9], name or "", "")
                    calls.append(call)
                call.arguments = call.arguments_json + (arguments or "")
                if signature := getattr(piece, "extra_content", None):
                    _signatures.setdefault(turn, {})[str(call.id)] = signature
    tokens_in, tokens_out = (usage.prompt_tokens, usage.completion_tokens) if usage else (None, None)
    if usage and tokens_in and usage.total_tokens:  # Gemini counts thinking in the total alone
        tokens_out = usage.total_tokens - tokens_in
    text = turn.replied(calls, tokens_in, tokens_out, finish_reason)
    counts = {"prompt_tokens": tokens_in or 0, "completion_tokens": tokens_out or 0}
    counts["total_tokens"] = sum(counts.values())
    pieces = [{"index": i, **tool_call(c.id, c.name, c.arguments_json)} for i, c in enumerate(calls)]
    parts = [({"content": text}, None), ({"tool_calls": pieces or None}, "tool_calls" if calls else "stop")]
    for part, ending in parts:
        choice = {"index": 0, "delta": part, "finish_reason": ending}
        yield ChatCompletionChunk.construct(model=turn.model.name, choices=[choice], usage=counts)
