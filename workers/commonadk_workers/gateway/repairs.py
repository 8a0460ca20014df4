"""Every change that the gateway makes to an agent's request. Each function's docstring is its reason."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from pydantic.alias_generators import to_camel, to_snake

from commonadk_protocol.messages import Model
from commonadk_protocol.providers import can_reason
from commonadk_workers.providers.params import in_format

from .formats import anthropic, chat, gemini, responses
from .reply import Json
from .routes import Memory

UNSIGNED = "skip_thought_signature_validator"
"""Gemini's stand-in for the signature of a call that was made elsewhere."""

_BESIDE_GENERATION_CONFIG = {"safetySettings", "toolConfig", "cachedContent", "labels", "serviceTier"}
_COMBINATORS = ("anyOf", "oneOf", "allOf")
_OF_MISTRAL = re.compile(r"(?i)(mi[sx]|code|mini|magi|dev|pix)s?tral")


@dataclass
class Request:
    wire: ModuleType
    url: str
    name: str
    """The name of the model that the request asks for."""
    body: Json
    model: Model | None
    """The agent's model, if the agent's own client made the request."""
    schemas: Mapping[str, Json]
    memory: Memory

    def replies(self) -> Iterator[Json]:
        return (message for message in self.body["messages"] if message.get("role") == "assistant")

    def is_for(self, provider: str) -> bool:
        return provider in self.url or bool(self.model and self.model.name.startswith(f"{provider}/"))


Repair = Callable[[Request], None]
_REPAIRS: list[tuple[Repair, tuple[ModuleType, ...]]] = []


def repair(request: Request) -> None:
    for function, formats in _REPAIRS:
        if request.wire in formats:
            function(request)


def after_files(request: Request) -> None:
    """The files of a tool's result may have got a user's message of their own."""
    if request.wire is chat:
        _reply_after_results(request)


def ask_for_usage(wire: ModuleType, url: str, body: Json) -> bool:
    """Make a streamed request ask for token usage, and return whether that was needed.

    This is the only repair made to an existing agent's request.
    """
    if is_needed := wire is chat and bool(body.get("stream")) and not body.get("stream_options"):
        body.pop("stream_options", None)
        _usage_of_streams(Request(wire, url, "", body, None, {}, Memory()))
    return is_needed


def _row(*formats: ModuleType) -> Callable[[Repair], Repair]:
    def listed(function: Repair) -> Repair:
        _REPAIRS.append((function, formats))
        return function

    return listed


@_row(chat, responses, anthropic, gemini)
def _parameters(request: Request) -> None:
    """Not every SDK can pass on each of the user's `model_params`. A value that the SDK has sent is kept."""
    if not (model := request.model) or not model.params or model.provider == "litellm":
        return
    body = request.body
    for name, value in in_format(model).items():
        if request.wire is gemini:
            name = to_camel(to_snake(name))
            holder = body if name in _BESIDE_GENERATION_CONFIG else body.setdefault("generationConfig", {})
            if gemini.field(holder, to_snake(name)) is None:
                holder.setdefault(name, value)
        elif name.startswith("max_") and name.endswith("_tokens"):
            if not (body.get("max_tokens") or body.get("max_completion_tokens") or body.get(name)):
                body[name] = value
        elif body.get(name) is None or (name == "thinking" and body[name] == {"type": "disabled"}):
            body[name] = value


@_row(chat, responses, anthropic, gemini)
def _exact_schemas(request: Request) -> None:
    """SDKs drop `$defs`, which providers refuse, or make a schema strict, which refuses the user's valid arguments."""
    for declared, key in request.wire.tools(request.body):
        if (schema := request.schemas.get(declared["name"])) is not None:
            declared.pop("parameters", None)  # Gemini's older kind of schema has no maps or references
            declared.pop("strict", None)
            declared[key] = schema
            if request.wire is responses:  # in the Responses API, strict is the default
                declared["strict"] = False


@_row(chat, responses)
def _items_of_tuples(request: Request) -> None:
    """OpenAI refuses an array that has `prefixItems` and no `items`."""

    def with_items(schema: Any) -> Any:
        if isinstance(schema, list):
            return [with_items(each) for each in schema]
        if not isinstance(schema, dict):
            return schema
        copy = {key: with_items(value) for key, value in schema.items()}
        is_tuple = copy.get("type") == "array" and "items" not in copy
        return copy | {"items": {"anyOf": copy["prefixItems"]} if copy.get("prefixItems") else {}} if is_tuple else copy

    for declared, key in request.wire.tools(request.body):
        if key in declared:
            declared[key] = with_items(declared[key])


@_row(chat, responses, anthropic)
def _plain_roots(request: Request) -> None:
    """Anthropic and OpenAI refuse `anyOf` and its like at the root of a schema. The tool still checks its arguments."""
    for declared, key in request.wire.tools(request.body):
        schema = declared.get(key) or {}
        if members := [member for name in _COMBINATORS for member in schema.get(name, ())]:
            known = schema.get("$defs", {})
            members = [known.get(member.get("$ref", "").rpartition("/")[2], member) for member in members]
            properties = {name: each for m in (*members, schema) for name, each in m.get("properties", {}).items()}
            rest = {name: value for name, value in schema.items() if name not in _COMBINATORS}
            declared[key] = rest | {"type": "object", "properties": properties}


@_row(chat)
def _nothing_empty(request: Request) -> None:
    """OpenAI refuses an empty list of tools, and other servers refuse nulls."""
    for name in [name for name, value in request.body.items() if value is None or value == []]:
        del request.body[name]


@_row(chat)
def _plain_text(request: Request) -> None:
    """Some compatible servers refuse a list of parts where a string would do."""
    for message in request.body["messages"] if request.model and request.model.provider == "compatible" else ():
        match message.get("content"):
            case [{"type": "text", "text": text, **rest}] if not rest:
                message["content"] = text


@_row(chat)
def _usage_of_streams(request: Request) -> None:
    """A stream reports usage only if the request asks for it, and a request that is not streamed may not ask."""
    if not request.body.get("stream"):
        request.body.pop("stream_options", None)
    elif not request.is_for("mistral"):  # Mistral always sends usage
        request.body["stream_options"] = {"include_usage": True, **request.body.get("stream_options", {})}


@_row(chat)
def _name_of_max_tokens(request: Request) -> None:
    """OpenAI's reasoning models refuse `max_tokens`, and most other servers ignore `max_completion_tokens`."""
    old, new = "max_tokens", "max_completion_tokens"
    if can_reason(request.name):
        old, new = new, old
    elif not (request.model and request.model.provider == "compatible" and old in request.model.params):
        return
    if new in request.body:
        request.body[old] = request.body.pop(new)


@_row(chat)
def _reasoning_goes_back(request: Request) -> None:
    """DeepSeek, OpenRouter and Gemini refuse a reply's calls without its reasoning or signature, and SDKs drop them."""
    for reply in request.replies():
        for position, call in enumerate(reply.get("tool_calls") or ()):
            of_reply, of_call = request.memory.of_id(call.get("id"))
            if "reasoning_content" in of_reply and reply.get("content") == of_reply["reasoning_content"]:
                reply["content"] = ""  # AutoGen mistakes the reasoning for the content
            reply.update(of_reply)
            call.update(of_call)
            if not position and "/v1beta/openai/" in request.url:  # Gemini signs only the first of parallel calls
                call.setdefault("extra_content", {"google": {"thought_signature": UNSIGNED}})


@_row(chat)
def _reasoning_by_provider(request: Request) -> None:
    """Groq refuses `reasoning_content`. DeepSeek wants it on every reply, also on those of other models and turns."""
    if request.is_for("groq"):
        for reply in request.replies():
            reply.pop("reasoning_content", None)
    elif request.is_for("deepseek") or request.name.startswith("deepseek-"):
        for reply in request.replies():
            reply.setdefault("reasoning_content", "")


@_row(chat)
def _short_ids(request: Request) -> None:
    """OpenAI refuses an id of over 40 characters, which ADK makes up for a call that it has read from a text."""
    for message in request.body["messages"]:
        if given := message.get("tool_call_id"):
            message["tool_call_id"] = given.removeprefix("adk_tool_call_")
        for call in message.get("tool_calls") or ():
            if given := call.get("id"):
                call["id"] = given.removeprefix("adk_tool_call_")


@_row(chat)
def _reply_after_results(request: Request) -> None:
    """Mistral refuses a user's message right after a result, which is what an empty answer leaves."""
    if _OF_MISTRAL.search(request.name) or request.is_for("mistral"):
        messages = request.body["messages"]
        for index in range(len(messages) - 1, 0, -1):
            if (messages[index - 1].get("role"), messages[index].get("role")) == ("tool", "user"):
                messages.insert(index, {"role": "assistant", "content": "(no answer)"})


@_row(responses)
def _nothing_stored(request: Request) -> None:
    """OpenAI stores responses unless told not to.

    With `store` off, encrypted reasoning must travel with each request. Models that do not reason refuse that option.
    """
    body, encrypted = request.body, "reasoning.encrypted_content"
    if request.model and not body.keys() & {"previous_response_id", "conversation"}:
        body.setdefault("store", False)
    include = [each for each in body.pop("include", None) or () if each != encrypted]
    reasons = can_reason(request.name) or ("reasoning" in body and not request.name.startswith("gpt-4"))
    include += [encrypted] * (reasons and body.get("store") is False)
    if include:
        body["include"] = include


@_row(anthropic)
def _thinking_goes_back(request: Request) -> None:
    """Anthropic wants a reply's thinking back, signed and first. Some SDKs drop it, or turn it into text."""
    for reply in request.replies():
        blocks = reply["content"] if isinstance(reply["content"], list) else []
        first = next((block["id"] for block in blocks if block["type"] == "tool_use"), None)
        if (thinking := request.memory.of_id(first)[0].get("thinking")) and thinking[0] not in blocks:
            thoughts = [block.get("thinking") for block in thinking]
            rest = (b for b in blocks if b["type"] not in anthropic.THINKING and b.get("text", 0) not in thoughts)
            reply["content"] = [*thinking, *rest]


@_row(anthropic)
def _no_blank_text(request: Request) -> None:
    """Anthropic refuses a blank text block, which an empty result or reply becomes."""

    def tidy(holder: Json) -> None:
        if isinstance(blocks := holder.get("content"), list):
            holder["content"] = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
            for block in (block for block in holder["content"] if block["type"] == "tool_result"):
                tidy(block)

    for message in request.body["messages"]:
        tidy(message)


@_row(anthropic)
def _default_temperature(request: Request) -> None:
    """Some SDKs send the default temperature. Newer models refuse any temperature, or one together with `top_p`."""
    if request.body.get("temperature") == 1:
        del request.body["temperature"]


@_row(gemini)
def _signed_calls(request: Request) -> None:
    """Gemini 3 refuses a reply whose first call has no signature."""
    for content in request.body["contents"]:
        part = next((part for part in content.get("parts") or () if gemini.field(part, "function_call")), None)
        if part and not gemini.field(part, "thought_signature"):
            call = gemini.field(part, "function_call")
            part.update(request.memory.of_call(call["name"], call.get("args") or {}) or {"thoughtSignature": UNSIGNED})
