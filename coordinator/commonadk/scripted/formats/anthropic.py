"""Anthropic's messages."""

import re
import uuid
from typing import Any
from urllib.parse import unquote

from commonadk.scripted.exchange import Chunks, Refusal, Request, Response, as_object, as_text, halves, text_of, words

from . import bedrock

_SIGNATURE = "signed-by-script"
_ENDINGS = {"length": "max_tokens", "blocked": "refusal"}
_ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}


def read(path: str, body: dict[str, Any]) -> Request:
    on_vertex = unquote(path.rpartition("/models/")[2].rpartition(":")[0])
    model = bedrock.model_in(path) if "/invoke" in path else on_vertex or body["model"]
    request = Request("anthropic", model, body, bool(body.get("stream")) or path.endswith("-stream"))
    if "max_tokens" not in body:
        raise Refusal("max_tokens is required")
    request.instructions = text_of(body.get("system"))
    for tool in body.get("tools") or ():
        request.add_tool(tool["name"], tool.get("description"), tool["input_schema"])
    for message in body["messages"]:
        content = message["content"]
        blocks: list[Any] = [{"type": "text", "text": content}] if isinstance(content, str) else content
        texts = [block["text"] for block in blocks if block["type"] == "text"]
        if not (blocks or message.get("output_config")) or not all(text.strip() for text in texts):
            raise Refusal("messages and text blocks must not be blank")
        for block in blocks:
            if block["type"] == "thinking" and block.get("signature") != _SIGNATURE:
                raise Refusal("a thinking block has a missing or foreign signature")
            for part in block["content"] if isinstance(block.get("content"), list) else [block]:
                if part.get("source", {}).get("type") == "base64":
                    request.add_file(part["source"]["media_type"], part["source"]["data"])
            if block["type"] == "tool_result":
                request.add_result(text_of(block.get("content")), block["tool_use_id"])
        if message["role"] == "assistant":
            request.add_message("assistant", "".join(texts))
        for text in texts if message["role"] == "user" else ():
            request.add_message("user", text)
        for block in blocks:
            if block["type"] == "tool_use":
                if not re.fullmatch(r"[A-Za-z0-9_-]+", block["id"]):
                    raise Refusal(f"the tool_use id {block['id']!r} has characters that are not allowed")
                request.add_call(block["id"], block["name"], block["input"])
    if request.calls and not request.tools:
        raise Refusal("a request with tool_use blocks must define tools")
    return request


def whole(request: Request, response: Response) -> dict[str, Any]:
    content: list[dict[str, Any]] = [{"type": "text", "text": response.text}] if response.text else []
    if response.thought:
        content.insert(0, {"type": "thinking", "thinking": response.thought, "signature": _SIGNATURE})
    for call in response.calls:
        content.append(
            {"type": "tool_use", "id": f"toolu_{call.id}", "name": call.name, "input": as_object(call.arguments)}
        )
    return _message(request, response) | {"content": content}


def chunks(request: Request, document: dict[str, Any]) -> Chunks:
    for name, data in _events(document):
        yield name, {"type": name, **data}


def error(status: int, message: str) -> dict[str, Any]:
    return {"type": "error", "error": {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}}


def _message(request: Request, response: Response) -> dict[str, Any]:
    tokens_in, tokens_out, cached = response.usage or (0, 0, 0)  # this format cannot leave usage out
    return {
        "id": f"msg_{uuid.uuid4().hex}",  # the Claude CLI merges replies that have the same id
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "stop_reason": _ENDINGS.get(response.finish) or ("tool_use" if response.calls else "end_turn"),
        "stop_sequence": None,
        "usage": {"input_tokens": tokens_in - cached, "cache_read_input_tokens": cached, "output_tokens": tokens_out},
    }


def _events(message: dict[str, Any]) -> Chunks:
    usage = message["usage"]
    yield (
        "message_start",
        {"message": message | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 0}}},
    )
    for index, (block, deltas) in enumerate(map(_in_pieces, message["content"])):
        yield "content_block_start", {"index": index, "content_block": block}
        for delta in deltas:
            yield "content_block_delta", {"index": index, "delta": delta}
        yield "content_block_stop", {"index": index}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": message.get("stop_sequence")}
    yield "message_delta", {"delta": ending, "usage": {"output_tokens": usage["output_tokens"]}}
    yield "message_stop", {}


def _in_pieces(block: dict[str, Any]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """A block as it starts, and its deltas."""
    match block:
        case {"type": "thinking"}:
            thinking = [{"type": "thinking_delta", "thinking": piece} for piece in halves(block["thinking"])]
            signed = [*thinking, {"type": "signature_delta", "signature": block.get("signature", "")}]
            return block | {"thinking": "", "signature": ""}, signed
        case {"type": "text"}:
            deltas = [{"type": "citations_delta", "citation": each} for each in block.get("citations") or ()]
            return {"type": "text", "text": ""}, deltas + [
                {"type": "text_delta", "text": w} for w in words(block["text"])
            ]
        case {"input": given}:
            pieces = ("",) if given == {} else halves(as_text(given))
            return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    return block, []
