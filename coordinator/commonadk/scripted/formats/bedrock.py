"""Bedrock's Converse, and the binary framing that all of Bedrock's streams have."""

import base64
import json
import struct
import zlib
from typing import Any
from urllib.parse import unquote

from commonadk.scripted.exchange import Chunks, Refusal, Request, Response, as_object, as_text, halves, text_of, words

_ENDINGS = {"length": "max_tokens", "blocked": "content_filtered"}
_STRING = 7  # the type of a header's value


def model_in(path: str) -> str:
    return unquote(path.rpartition("/model/")[2].rpartition("/")[0])


def read(path: str, body: dict[str, Any]) -> Request:
    request = Request("bedrock", model_in(path), body, path.endswith("-stream"))
    request.instructions = text_of(body.get("system"))
    for spec in (tool["toolSpec"] for tool in body.get("toolConfig", {}).get("tools", ()) if "toolSpec" in tool):
        request.add_tool(spec["name"], spec.get("description"), spec["inputSchema"]["json"])
    for message in body["messages"]:
        blocks = message["content"]
        texts = [block["text"] for block in blocks if "text" in block]
        if not blocks or not all(text.strip() for text in texts):
            raise Refusal("messages and text blocks must not be blank")
        for part in (part for block in blocks for part in block.get("toolResult", {}).get("content", [block])):
            for key, family in ("image", "image"), ("document", "application"):
                if key in part:
                    request.add_file(f"{family}/{part[key]['format']}", part[key]["source"]["bytes"])
        for result in (block["toolResult"] for block in blocks if "toolResult" in block):
            request.add_result(text_of(result["content"]), result["toolUseId"])
        for text in ["".join(texts)] if message["role"] == "assistant" else texts:
            request.add_message(message["role"], text)
        for use in (block["toolUse"] for block in blocks if "toolUse" in block):
            request.add_call(use["toolUseId"], use["name"], use["input"])
    if request.calls and not request.tools:
        raise Refusal("toolConfig must be defined when using toolUse and toolResult blocks")
    return request


def whole(request: Request, response: Response) -> dict[str, Any]:
    content: list[dict[str, Any]] = [{"text": response.text}] if response.text else []
    for call in response.calls:
        content.append({"toolUse": {"toolUseId": call.id, "name": call.name, "input": as_object(call.arguments)}})
    return {"output": {"message": {"role": "assistant", "content": content}}} | _ending(response) | _usage(response)


def chunks(request: Request, document: dict[str, Any]) -> Chunks:
    yield "messageStart", {"role": "assistant"}
    for index, block in enumerate(document["output"]["message"]["content"]):
        place, deltas = {"contentBlockIndex": index}, [block]
        match block:
            case {"text": text}:
                deltas = [{"text": word} for word in words(text)]
            case {"toolUse": {"input": given, **use}}:
                yield "contentBlockStart", place | {"start": {"toolUse": use}}
                deltas = [{"toolUse": {"input": piece}} for piece in halves(as_text(given))]
            case {"reasoningContent": {"reasoningText": parts}}:
                deltas = [{"reasoningContent": {key: part}} for key, part in parts.items()]
        for delta in deltas:
            yield "contentBlockDelta", place | {"delta": delta}
        yield "contentBlockStop", place
    yield "messageStop", {"stopReason": document["stopReason"]}
    yield "metadata", {key: value for key, value in document.items() if key not in ("output", "stopReason")}


def error(status: int, message: str) -> dict[str, Any]:
    return {"message": message}


def framed(request: Request, name: str, text: str) -> bytes:
    """One event in Bedrock's binary framing. An event of a format other than Converse is wrapped in a `chunk`."""
    if not request.path.endswith("/converse-stream"):
        name, text = "chunk", json.dumps({"bytes": base64.b64encode(text.encode()).decode()})
    fields = {":event-type": name, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH{len(value)}s", len(key), key.encode(), _STRING, len(value), value.encode())
        for key, value in fields.items()
    )
    payload = text.encode()
    return _checked(_checked(struct.pack(">II", 16 + len(headers) + len(payload), len(headers))) + headers + payload)


def _checked(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))


def _ending(response: Response) -> dict[str, Any]:
    return {"stopReason": _ENDINGS.get(response.finish) or ("tool_use" if response.calls else "end_turn")}


def _usage(response: Response) -> dict[str, Any]:
    tokens_in, tokens_out, cached = response.usage or (0, 0, 0)
    counts = {"inputTokens": tokens_in - cached, "cacheReadInputTokens": cached, "outputTokens": tokens_out}
    return {"usage": counts | {"totalTokens": tokens_in + tokens_out}, "metrics": {"latencyMs": 1}}
