"""OpenAI's chat completions format, which compatible servers and LiteLLM speak too."""

from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from commonadk_protocol.messages import Model, Usage

from ..history import UNSIGNED, Message
from ..turn import Turn
from . import lite
from .chat_reply import Keepsake, as_chunks, chunks_of, read, tool_call
from .lanes import shared_client
from .relay import RETRIES, Request, Settings, api_key, declarations, relay

_GEMINI_URL = "https://generativelanguage.googleapis.com"
# Where Gemini's endpoint, and LiteLLM, keep a call's thought signature.
_STAND_INS = {
    "extra_content": {"google": {"thought_signature": UNSIGNED}},
    "provider_specific_fields": {"thought_signature": UNSIGNED},
}


def native_client(model: Model) -> Any:
    """For an SDK's own object, which its owner may run on one event loop after another."""
    return plain_client(model, for_any_loop=True)


def native_params(model: Model) -> dict[str, Any]:
    """As arguments of the client's `create`."""
    params = params_of(model)
    return params | {"extra_body": {"top_k": top_k}} if (top_k := params.pop("top_k", None)) is not None else params


def plain_client(model: Model, for_any_loop: bool = False) -> Any:
    import openai

    url, http = address_of(model), shared_client(openai.DefaultAsyncHttpxClient, for_any_loop)
    made = openai.AsyncOpenAI(api_key=api_key(model), base_url=url, max_retries=RETRIES, http_client=http)
    return keep_account_private(made, model)


def keep_account_private(made: Any, model: Model) -> Any:
    """A client reads these from OpenAI's variables, and would send them to anybody's server."""
    if model.provider != "openai":
        made.organization, made.project, made._custom_headers = None, None, {}
    return made


def client(model: Model, *, litellm: bool = False, repair: Callable[[dict[str, Any]], None] | None = None) -> Any:
    """With `litellm`, Gemini too goes through LiteLLM. `repair` undoes what the SDK did to a message."""
    wrapped = plain_client(model)
    litellm = litellm or model.provider in ("litellm", "anthropic")
    complete = lite.connect(model) if litellm else _direct(model, wrapped.chat.completions.create)

    async def ask(turn: Turn, request: Request) -> list[Any]:
        sent = [dict(message) for message in request["messages"]]
        if repair:
            for message in sent:
                repair(message)
        usage = await exchange(turn, complete, request | {"messages": sent}, litellm)
        return as_chunks(turn, usage)

    wrapped.chat.completions.create = relay(ask)
    return wrapped


async def exchange(turn: Turn, complete: lite.Complete, request: Request, litellm: bool = False) -> Usage | None:
    """Make one model call, and report it to the turn."""
    sent = request["messages"]
    if not turn.is_adjusted:
        system = [{"role": "system", "content": turn.instructions}] if turn.instructions else []
        sent = system + [message for message in sent if message["role"] not in ("system", "developer")]
    replies = [message for message in sent if message.get("tool_calls")]
    for reply, kept in zip(replies, turn.keepsakes_of([r["tool_calls"][0]["id"] for r in replies]), strict=True):
        _give_back(reply, kept or _stand_in(turn.model, "provider_specific_fields" if litellm else "extra_content"))
    tools = declarations(turn, request, lambda tool: tool.for_openai, lambda t: t.get("function", {}).get("name"))
    replaced = ("max_tokens", "max_completion_tokens") if "max_tokens" in turn.model.params else ()
    async with aclosing(complete(sent, tools, Settings.of(turn, request, "messages", *replaced))) as chunks:
        return await read(chunks, turn)


def address_of(model: Model) -> str | None:
    """None for OpenAI's own."""
    if model.provider == "gemini":
        return f"{(model.base_url or _GEMINI_URL).rstrip('/')}/v1beta/openai/"
    return model.base_url


def messages(history: list[Message]) -> list[dict[str, Any]]:
    rendered: list[dict[str, Any]] = []
    for message in history:
        rendered.append({"role": message.role, "content": message.text})
        if message.calls:
            rendered[-1]["tool_calls"] = [tool_call(c.id, c.name, c.arguments_json) for c in message.calls]
        rendered += ({"role": "tool", "tool_call_id": c.id, "name": c.name, "content": c.result} for c in message.calls)
    return rendered


def params_of(model: Model) -> dict[str, Any]:
    params = dict(model.params)
    if model.provider == "openai" and "max_tokens" in params:  # reasoning models refuse the old name
        params["max_completion_tokens"] = params.pop("max_tokens")
    return params


def _direct(model: Model, create: Any) -> lite.Complete:
    params = params_of(model)

    async def complete(sent: lite.Json, tools: lite.Json, settings: Settings) -> Any:
        # In `extra_body` they go out as they are; the client would spend milliseconds on copying them.
        body = {"messages": sent, **({"tools": tools} if tools else {}), **settings.body, **params}
        options = {"stream": True, "stream_options": {"include_usage": True}, **settings.options}
        stream = await create(model=model.name, messages=[], extra_body=body, **options)
        async with stream, aclosing(chunks_of(stream.response)) as chunks:
            async for chunk in chunks:
                yield chunk

    return complete


def _stand_in(model: Model, signature: str) -> Keepsake:
    """For a reply that another model made, or this one in an earlier turn."""
    if model.provider == "gemini":  # it signs only the first of parallel calls
        return Keepsake(calls=[{signature: _STAND_INS[signature]}])
    return Keepsake({"reasoning_content": ""} if model.name.startswith("deepseek-") else {})


def _give_back(reply: dict[str, Any], kept: Keepsake) -> None:
    reply.update(kept.reply)
    calls = reply["tool_calls"] = [dict(call) for call in reply["tool_calls"]]
    for call, fields in zip(calls, kept.calls, strict=False):
        call.update(fields)
