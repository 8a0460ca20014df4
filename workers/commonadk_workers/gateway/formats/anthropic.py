"""Anthropic's messages, also on Bedrock and Vertex."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator

from commonadk_workers.gateway import reply
from commonadk_workers.gateway.reply import Json, ModelCall, Said, counted, joined, latest, parsed_or_text, text_of

THINKING = ("thinking", "redacted_thinking")
_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Reader(reply.Reader):
    expects = "a message"

    def __init__(self, on_text: Callable[[str], None] | None = None) -> None:
        super().__init__(on_text)
        self._calls: dict[int, ModelCall] = {}
        self._thinking: dict[int, Json] = {}
        self._counts: Json = {}

    def document(self, document: Json) -> None:
        for index, block in enumerate(document["content"]):
            self._begin(index, block)
        self._count(document.get("usage"))
        self.finish_reason, self.is_whole = document.get("stop_reason"), True

    def event(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._grow(event["index"], event["delta"])
            case "content_block_start":
                self._begin(event["index"], event["content_block"])
            case "message_start":
                self._count(event["message"].get("usage"))
            case "message_delta":
                self._count(event.get("usage"))
                self.finish_reason = event["delta"].get("stop_reason")
                self.is_whole = self.finish_reason is not None
            case "message_stop":
                self.is_over = True

    def _begin(self, index: int, block: Json) -> None:
        if block["type"] == "text":
            self.say(block["text"])
        elif block["type"] == "tool_use":
            arguments = json.dumps(block["input"], ensure_ascii=False) if block.get("input") else ""
            self._calls[index] = ModelCall(block["id"], block["name"], arguments)
            self.calls.append(self._calls[index])
        elif block["type"] == "compaction":
            self.is_irregular = True
        elif block["type"] in THINKING:
            self._thinking[index] = dict(block)
            self.kept.setdefault("thinking", []).append(self._thinking[index])

    def _grow(self, index: int, delta: Json) -> None:
        if delta["type"] == "text_delta":
            self.say(delta["text"])
        elif index in self._calls:
            self._calls[index].arguments += delta["partial_json"]
        elif block := self._thinking.get(index):
            for name in delta.keys() & {"thinking", "signature"}:
                block[name] = (block.get(name) or "") + delta[name]

    def _count(self, usage: Json | None) -> None:
        self._counts |= {name: count for name, count in (usage or {}).items() if count is not None}
        # Compaction is billed, and left out of the totals.
        billed = [self._counts, *(each for each in self._counts.get("iterations", ()) if each["type"] == "compaction")]
        fresh, cached, written, out = (sum(b.get(n) or 0 for b in billed) for n in (*_INPUT_COUNTS, "output_tokens"))
        self.usage = counted(fresh + cached + written, out, cached, written)


def tools(body: Json) -> Iterator[tuple[Json, str]]:
    return ((tool, "input_schema") for tool in body.get("tools") or () if "input_schema" in tool)


def conversation(body: Json) -> Iterator[Said]:
    for message in body["messages"]:
        if (text := text_of(message["content"])) or message["role"] == "assistant":
            yield Said(message["role"], text)
        for block in message["content"] if isinstance(message["content"], list) else ():
            if block["type"] == "tool_use":
                yield Said("call", id=block["id"], name=block["name"])
            elif block["type"] == "tool_result":
                yield Said("result", text_of(block.get("content")), block["tool_use_id"])


def whole(events: list[Json], read: reply.Reader) -> Json:
    message: Json = {}
    blocks = defaultdict(list)
    for event in events:
        match event:
            case {"type": "message_start"}:
                message = dict(event["message"])
            case {"type": "message_delta"}:
                message |= event["delta"] | {"usage": latest([message.get("usage") or {}, event.get("usage") or {}])}
            case {"content_block": block}:
                blocks[event["index"]].append(block)
            case {"delta": {"citation": citation}}:
                blocks[event["index"]].append({"citations": [citation]})
            case {"delta": delta}:
                blocks[event["index"]].append(delta | {"type": None})
    content = [*map(joined, blocks.values())]
    for block in (block for block in content if block.get("partial_json") is not None):
        block["input"] = parsed_or_text(block.pop("partial_json"))
    return message | {"content": content}
