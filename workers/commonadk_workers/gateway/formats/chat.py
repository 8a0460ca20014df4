"""OpenAI's chat completions, in the many dialects of compatible servers."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from commonadk_protocol.messages import Usage
from commonadk_workers.gateway import reply
from commonadk_workers.gateway.reply import Json, ModelCall, Said, counted, joined, latest, text_of

_OPENING, _CLOSING = "<think>", "</think>"
_THOUGHT = re.compile(rf"\s*{_OPENING}.*?{_CLOSING}\s*", re.DOTALL)


def without_thinking(text: str) -> str:
    """Remove the `<think>` block that some servers leave at the start of a model's text."""
    return text[found.end() :] if (found := _THOUGHT.match(text)) else text


class Reader(reply.Reader):
    expects = "a chat completion"

    def __init__(self, on_text: Callable[[str], None] | None = None) -> None:
        super().__init__(on_text)
        self._latest: dict[int | None, ModelCall] = {}  # by the server's index
        self._held: list[str] | None = []  # text held back while it may still be a `<think>` block
        self._is_thinking = False
        self._thoughts: list[str] = []
        self._blocks: list[Json] = []

    def document(self, document: Json) -> None:
        choice = document["choices"][0]
        pieces = [{**call, "index": index} for index, call in enumerate(choice["message"].get("tool_calls") or ())]
        delta = choice["message"] | {"tool_calls": pieces}
        self.event(document | {"choices": [{"delta": delta, "finish_reason": choice.get("finish_reason")}]})
        self.is_whole = True

    def event(self, event: Json) -> None:
        if usage := event.get("usage") or event.get("x_groq", {}).get("usage"):
            self.usage = _usage(usage)
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                self._read(choice.get("delta") or {})
                self.finish_reason = choice.get("finish_reason") or self.finish_reason
        self.is_whole = bool(self.finish_reason or (usage and not event.get("choices")) or self.is_whole)

    def finish(self) -> None:
        if self._held and not (self._is_thinking and (self.finish_reason == "length" or not self.is_whole)):
            self.say(without_thinking("".join(self._held)))
        if self._thoughts:
            self.kept["reasoning_content"] = "".join(self._thoughts)
        if blocks := _signed_blocks(self._blocks):
            self.kept["thinking_blocks"] = blocks

    def _read(self, delta: Json) -> None:
        self.is_irregular |= isinstance(delta.get("content"), list)
        if text := text_of(delta.get("content") or delta.get("refusal")):
            self._hear(text)
        if (thought := delta.get("reasoning_content")) is not None:
            self._thoughts.append(thought)
        self._blocks += delta.get("thinking_blocks") or ()
        for piece in delta.get("reasoning_details") or ():
            _join_details(self.kept.setdefault("reasoning_details", []), piece)
        for piece in delta.get("tool_calls") or ():
            self._add(piece)

    def _hear(self, text: str) -> None:
        if self._held is None:
            return self.say(text)
        self._held.append(text)
        if self._is_thinking and _CLOSING not in "".join(self._held[-2 * len(_CLOSING) :]):
            return None
        start = (so_far := "".join(self._held)).lstrip()
        self._is_thinking = start.startswith(_OPENING) and _CLOSING not in start
        if not (self._is_thinking or _OPENING.startswith(start)) and (said := without_thinking(so_far)):
            self._held = None
            self.say(said)
        return None

    def _add(self, piece: Json) -> None:
        function = piece.get("function") or {}
        name, arguments, index = function.get("name"), function.get("arguments"), piece.get("index")
        text = json.dumps(arguments) if isinstance(arguments, dict) else arguments or ""
        call = self._latest.get(index)
        self.is_irregular |= isinstance(arguments, dict) or index is None or bool(name) == bool(call)
        if call is None or (name and _is_another(call, piece.get("id"), name, text)):
            call = self._latest[index] = ModelCall(piece.get("id"), "")
            self.calls.append(call)
        call.name = call.name or name or ""
        call.arguments += text
        call.kept |= {key: piece[key] for key in ("extra_content", "provider_specific_fields") if piece.get(key)}


def tools(body: Json) -> Iterator[tuple[Json, str]]:
    return ((tool["function"], "parameters") for tool in body.get("tools") or () if "function" in tool)


def conversation(body: Json) -> Iterator[Said]:
    for message in body["messages"]:
        role, text = message.get("role"), text_of(message.get("content"))
        if role == "tool":
            yield Said("result", text, message.get("tool_call_id"))
        elif role in ("user", "assistant"):
            yield Said(role, text)
        for call in message.get("tool_calls") or ():
            yield Said("call", id=call.get("id"), name=call.get("function", {}).get("name", ""))


def whole(events: list[Json], read: reply.Reader) -> Json:
    pieces = [choice for event in events for choice in event.get("choices") or () if not choice.get("index")]
    message = joined({**(piece.get("delta") or {}), "role": None, "tool_calls": None} for piece in pieces)
    message = {"role": "assistant", "content": None} | latest([message])
    message |= {key: read.kept[key] for key in read.kept.keys() & {"reasoning_details", "thinking_blocks"}}
    if read.calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            | call.kept
            for call in read.calls
        ]
    choice = {"index": 0, "message": message, "finish_reason": read.finish_reason}
    choice |= latest([joined({"logprobs": piece.get("logprobs")} for piece in pieces)])
    envelope = {key: value for key, value in latest(events).items() if key != "obfuscation"}
    return envelope | {"object": "chat.completion", "choices": [choice]}


def _usage(usage: Json) -> Usage | None:
    tokens_in, tokens_out = usage.get("prompt_tokens") or 0, usage.get("completion_tokens")
    if total := usage.get("total_tokens"):  # Gemini counts thinking in the total alone
        tokens_out = max(total - tokens_in, tokens_out or 0)
    details = usage.get("prompt_tokens_details") or {}
    cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
    written = details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")
    return counted(tokens_in, tokens_out, cached, written)


def _is_another(call: ModelCall, call_id: str | None, name: str, text: str) -> bool:
    """Whether a streamed piece starts a new tool call, and does not continue `call`.

    Gemini gives parallel calls one index, and at times no id. Other servers repeat the name in each piece.
    """
    if (call_id and call.id and call_id != call.id) or call.name not in ("", name):
        return True
    if text.startswith("{") and call.arguments.endswith("}"):
        with suppress(ValueError):
            return isinstance(call.parsed, dict)  # the earlier call's arguments are already complete
    return False


def _join_details(details: list[Json], piece: Json) -> None:
    """OpenRouter streams a block of reasoning as pieces of one type and index."""
    last = details[-1] if details else {}
    if "data" in piece or not last or any(last.get(key) != piece.get(key) for key in ("type", "index")):
        details.append(dict(piece))
        return
    for key, value in piece.items():
        last[key] = (last.get(key) or "") + (value or "") if key in ("text", "summary") else value or last.get(key)


def _signed_blocks(pieces: list[Json]) -> list[Json]:
    """LiteLLM's server passes on Anthropic's thinking in pieces. A signature ends a block."""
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
