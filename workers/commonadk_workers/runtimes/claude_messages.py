"""Conversations and replies in the form that the Claude CLI and its provider exchange."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from ..history import Message

Json = dict[str, Any]


def messages_of(history: Iterable[Message]) -> Iterator[Json]:
    for message in history:
        text = [{"type": "text", "text": message.text}] if message.text else []
        calls = [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in message.calls]
        yield {"role": message.role, "content": [*text, *calls]}
        if calls:
            results = [tool_result(call.id, call.result) | {"is_error": call.failed} for call in message.calls]
            yield {"role": "user", "content": results}


def tool_result(call_id: str, text: str) -> Json:
    return {"type": "tool_result", "tool_use_id": call_id, "content": text}


def reply_of(number: int, model: str, content: list[Json], events: list[Any]) -> Json:
    """`content`, with the usage and ending of the provider's `events`. The CLI merges replies of the same number."""
    usage, ending = {"input_tokens": 0, "output_tokens": 0}, None
    for event in events:
        if counts := event.message.usage if event.type == "message_start" else getattr(event, "usage", None):
            usage |= counts.model_dump(exclude_none=True)
        if event.type == "message_delta":
            ending = event.delta.stop_reason
    reply = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": model}
    return reply | {"content": content, "stop_reason": ending, "usage": usage}


def events_of(reply: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}
    for index, block in enumerate(reply["content"]):
        blank, deltas = _in_parts(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | blank}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": reply["stop_reason"]}, "usage": reply["usage"]}
    yield {"type": "message_stop"}


def _in_parts(block: Json) -> tuple[Json, list[Json]]:
    """The fields that the CLI takes only from deltas, as they are at a block's start, and those deltas."""
    if "input" in block:
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
    names = [name for name in ("text", "thinking", "signature") if name in block]
    return dict.fromkeys(names, ""), [{"type": f"{name}_delta", name: block[name]} for name in names]
