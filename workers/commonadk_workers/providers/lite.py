"""LiteLLM, for the providers that an SDK has no client for. Importing it takes seconds and 200 MB."""

import copy
import sys
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from pydantic.alias_generators import to_camel

from commonadk_protocol.messages import Model

from . import gemini
from .anthropic_messages import DEFAULT_MAX_TOKENS
from .relay import RETRIES, Settings, api_key, retried

Json = list[dict[str, Any]]
Complete = Callable[[Json, Json, Settings], AsyncGenerator[dict[str, Any], None]]
"""From chat messages and tools to the chunks of the reply."""


def _litellm() -> Any:
    import litellm

    litellm.suppress_debug_info = True
    litellm.disable_token_counter = True  # or it reports its own estimate as if it had been measured
    litellm.REPEATED_STREAMING_CHUNK_LIMIT = sys.maxsize  # or an answer that repeats itself is an error
    return litellm


def native_arguments(model: Model) -> dict[str, Any]:
    """For an SDK's own LiteLLM class: `model`, the key, the address and the parameters."""
    _litellm()
    params = {"extra_body": _for_gemini(model)} if model.provider == "gemini" else model.params
    return params | _destination(model) | {"num_retries": RETRIES}


def connect(model: Model) -> Complete:
    litellm = _litellm()

    async def attempt(messages: Json, tools: Json, settings: Settings) -> AsyncGenerator[Any, None]:
        given = {"messages": messages, **settings.body, **settings.options, **_arguments(model, tools)}
        arguments = copy.deepcopy(given)  # it edits them
        if model.provider == "gemini":
            _wrap_results(arguments["messages"])
        async with aclosing(await litellm.acompletion(**arguments)) as stream:
            async for chunk in stream:
                yield chunk.model_dump()

    return lambda *request: retried(lambda: attempt(*request))  # LiteLLM's own retries miss most providers' streams


def _wrap_results(messages: list[dict[str, Any]]) -> None:
    for message in messages:
        if message["role"] == "tool":
            message["content"] = gemini.as_result(message["content"])


def _arguments(model: Model, tools: Json) -> dict[str, Any]:
    arguments: dict[str, Any] = {"stream": True, "stream_options": {"include_usage": True}, "max_retries": 0}
    if model.provider == "gemini":  # in its own form, or LiteLLM would drop parts of schemas and parameters
        names = {"name": "name", "description": "description", "parameters": "parametersJsonSchema"}
        declared = [{new: t["function"][old] for old, new in names.items() if old in t["function"]} for t in tools]
        arguments["extra_body"] = {
            **_for_gemini(model),
            **({"tools": [{"functionDeclarations": declared}]} if tools else {}),
        }
    else:
        arguments |= model.params | ({"tools": tools} if tools else {})
    return arguments | _destination(model)


def _for_gemini(model: Model) -> dict[str, Any]:
    return {"generationConfig": {to_camel(name): value for name, value in gemini.params(model).items()}}


def _destination(model: Model) -> dict[str, Any]:
    if model.provider == "litellm":
        return {"model": model.name}  # it knows that provider's variables best
    arguments = {}
    if model.provider == "anthropic":
        arguments["max_tokens"] = model.params.get("max_tokens", DEFAULT_MAX_TOKENS)
    if model.base_url:
        arguments["base_url"] = model.base_url.rstrip("/") + ("/v1beta" if model.provider == "gemini" else "")
    return arguments | {"model": f"{model.provider}/{model.name}", "api_key": api_key(model)}
