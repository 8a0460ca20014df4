"""Reads a chat completion, in the many dialects of compatible servers."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any

from commonadk_protocol.messages import Usage

from ..failures import BadReply
from ..turn import ModelCall, Turn
from ..usage import counted
from . import sse

Chunk = dict[str, Any]


@dataclass
class Keepsake:
    """Fields beyond OpenAI's own, of a reply and of each of its calls."""

    reply: dict[str, Any] = field(default_factory=dict)
    calls: list[dict[str, Any]] = field(default_factory=list)


def tool_call(call_id: str | None, name: str, arguments: str) -> dict[str, Any]:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments.strip() or "{}"}}


async def chunks_of(response: Any) -> AsyncGenerator[Chunk, None]:
    """Of an httpx response."""
    if response.headers.get("content-type", "").startswith(("application/json", "text/html")):
        yield _as_delta(await response.aread())
        return
    async with aclosing(sse.events(response)) as chunks:
        async for chunk in chunks:
            yield chunk


def _as_delta(body: bytes) -> Chunk:
    """One chunk, for a server that was asked for a stream and sent a document."""
    try:
        whole = json.loads(body)
        [choice] = whole["choices"]
        choice = {"delta": choice["message"], "finish_reason": choice.get("finish_reason") or "stop"}
    except (ValueError, LookupError, TypeError):
        raise BadReply(f"expected a chat completion, got {body.decode(errors='replace')}") from None
    return {"choices": [choice], "usage": whole.get("usage")}


async def read(chunks: AsyncIterator[Chunk], turn: Turn) -> Usage | None:
    """Report the reply to the turn."""
    calls, reasoning = _Calls(), []
    thinking: list[dict[str, Any]] = []
    usage = finish_reason = None
    async for chunk in chunks:
        usage = chunk.get("usage") or usage
        if not (choices := chunk.get("choices")):
            continue
        finish_reason = choices[0].get("finish_reason") or finish_reason
        if not (delta := choices[0].get("delta")):
            continue
        content = delta.get("content") or delta.get("refusal")
        turn.stream("".join(part.get("text", "") for part in content) if isinstance(content, list) else content)
        if (thought := delta.get("reasoning_content")) is not None:
            reasoning.append(thought)
        thinking += delta.get("thinking_blocks") or ()
        for piece in delta.get("tool_calls") or ():
            calls.add(piece)
    if not (finish_reason or usage):
        raise BadReply("the stream ended before the reply did")
    kept = Keepsake(calls=calls.signatures)
    if reasoning:
        kept.reply["reasoning_content"] = "".join(reasoning)
    if blocks := _whole_blocks(thinking):
        kept.reply["thinking_blocks"] = blocks
    counts = usage_of(usage)
    await turn.replied(calls.made, counts, finish_reason, kept)
    return counts


def _whole_blocks(pieces: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """LiteLLM, as a library or a server, passes on Anthropic's thinking in pieces. A signature ends a block."""
    blocks, texts = [], []
    for piece in pieces:
        texts.append(piece.get("thinking") or "")
        if piece.get("type") == "redacted_thinking":
            blocks.append({"type": "redacted_thinking", "data": piece["data"]})
        elif piece.get("signature"):
            blocks.append({"type": "thinking", "thinking": "".join(texts), "signature": piece["signature"]})
        else:
            continue
        texts.clear()
    return blocks


def usage_of(usage: dict[str, Any] | None) -> Usage | None:
    if not (usage and (tokens_in := usage.get("prompt_tokens"))):
        return None
    # Gemini counts thinking in the total alone.
    tokens_out = total - tokens_in if (total := usage.get("total_tokens")) else usage.get("completion_tokens")
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    return counted(tokens_in, tokens_out, cached, usage.get("cache_creation_input_tokens"))


class _Calls:
    """Joins the pieces of tool calls."""

    def __init__(self) -> None:
        self.made: list[ModelCall] = []
        self.signatures: list[dict[str, Any]] = []
        self._latest: dict[int | None, int] = {}  # by the server's index

    def add(self, piece: dict[str, Any]) -> None:
        function = piece.get("function") or {}
        name, arguments, index = function.get("name"), function.get("arguments"), piece.get("index")
        text = json.dumps(arguments) if isinstance(arguments, dict) else arguments or ""
        call_id = (piece.get("id") or "").partition("__thought__")[0]  # LiteLLM appends Gemini's signature
        position = self._latest.get(index)
        if position is None or (name and _is_another(self.made[position], call_id, name, text)):
            position = self._latest[index] = len(self.made)
            self.made.append(ModelCall(call_id, ""))
            self.signatures.append({})
        call = self.made[position]
        call.name = call.name or name or ""
        call.arguments += text
        for key in "extra_content", "provider_specific_fields":
            if signature := piece.get(key):
                self.signatures[position][key] = signature


def _is_another(call: ModelCall, call_id: str, name: str, text: str) -> bool:
    """Gemini gives parallel calls one index, and at times no id. Other servers repeat the name in each piece."""
    if (call_id and call.id and call_id != call.id) or call.name not in ("", name):
        return True
    if text.startswith("{") and call.arguments.endswith("}"):
        with suppress(ValueError):
            return isinstance(call.parsed, dict)  # its arguments are already whole
    return False


def as_chunks(turn: Turn, counts: Usage | None) -> list[Any]:
    """The latest reply for an SDK: the text, then the calls, each whole. Not every SDK can join a server's pieces."""
    from openai.types.chat import ChatCompletionChunk

    model, text, calls = turn.model.name, turn.text, turn.calls
    tokens_in, tokens_out = (counts.prompt_tokens, counts.completion_tokens) if counts else (0, 0)
    usage = {"prompt_tokens": tokens_in, "completion_tokens": tokens_out, "total_tokens": tokens_in + tokens_out}
    pieces = [{"index": i, **tool_call(c.id, c.name, c.arguments)} for i, c in enumerate(calls)]
    first = {"index": 0, "delta": {"role": "assistant", "content": text}}
    last = {"index": 0, "delta": {"tool_calls": pieces or None}, "finish_reason": "tool_calls" if calls else "stop"}
    envelope = {"id": "reply", "object": "chat.completion.chunk", "created": 0, "model": model}
    return [
        ChatCompletionChunk.model_validate({**envelope, "choices": [first]}),
        ChatCompletionChunk.model_validate({**envelope, "choices": [last], "usage": usage}),
    ]
