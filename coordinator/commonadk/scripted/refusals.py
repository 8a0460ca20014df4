"""What particular providers and models refuse, beyond the rules of their wire formats."""

import re
from collections.abc import Iterator
from typing import Any

from .exchange import Refusal, Request

_REASONS_BY_DEFAULT = re.compile(r"o[134]|gpt-5(?!\.[1-4]|-chat)|gpt-6")
_NO_TOOLS_IN_CHAT = re.compile(r"gpt-(5\.[6-9]|6)")
_ONLY_RESPONSES = re.compile(r"(gpt|o\d).*-(codex|pro)\b")


def check(request: Request) -> None:
    if cause := next(_causes(request), None):
        raise Refusal(cause)


def _causes(request: Request) -> Iterator[str]:
    body, model, is_chat = request.body, request.model, request.format == "openai-chat"
    effort = body.get("reasoning_effort") or (body.get("reasoning") or {}).get("effort")
    if request.format.startswith("openai"):
        if _REASONS_BY_DEFAULT.match(model) and effort != "none":
            yield from (f"{model} takes no `{name}`" for name in ("temperature", "top_p") if body.get(name, 1) != 1)
        if model.startswith("gpt-4") and "reasoning.encrypted_content" in (body.get("include") or ()):
            yield f"{model} has no encrypted content"
    if is_chat and _ONLY_RESPONSES.match(model):
        yield f"{model} is only in the Responses API"
    if is_chat and request.tools and _NO_TOOLS_IN_CHAT.match(model) and effort != "none":
        yield f"{model} takes tools only in the Responses API, or with `reasoning_effort: none`"
    if is_chat and "max_tokens" in body and re.match(r"o\d|gpt-[56]", model):
        yield f"{model} takes `max_completion_tokens`, and no `max_tokens`"
    if request.format == "gemini-chat" and "seed" in body:
        yield "unknown name `seed`"
    for name, tool in request.tools.items() if request.format.startswith(("openai", "anthropic")) else ():
        schema = tool["parameters"] or {}
        if schema.keys() & {"anyOf", "oneOf", "allOf"}:
            yield f"the schema of {name} has anyOf, oneOf or allOf at its top level"
        if request.format != "anthropic" and _has_array_without_items(schema):
            yield f"the schema of {name} has an array without `items`"
    if is_chat:
        yield from _of_messages(body["messages"], f"{request.path} {model}".lower())


def _of_messages(messages: list[dict[str, Any]], address: str) -> Iterator[str]:
    """Why a provider would refuse these chat messages. `address`, the URL's path and the model, tells which one."""
    has_reasoning = ["reasoning_content" in message for message in messages if message["role"] == "assistant"]
    if "groq" in address and any(has_reasoning):
        yield "the property `reasoning_content` is unsupported"
    if "deepseek-" in address and not all(has_reasoning):
        yield "`reasoning_content` must be passed back with every assistant message"
    if "mistral" in address and "tool user" in " ".join(message["role"] for message in messages):
        yield "unexpected role `user` after role `tool`"
    if "mistral" in address and messages[-1]["role"] not in ("user", "tool"):
        yield "expected the last role to be `user` or `tool`"


def _has_array_without_items(schema: Any) -> bool:
    if isinstance(schema, dict) and schema.get("type") == "array" and "items" not in schema:
        return True
    within = schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ()
    return any(map(_has_array_without_items, within))
