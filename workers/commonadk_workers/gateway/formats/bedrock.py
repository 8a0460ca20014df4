"""Bedrock's Converse. An event of its stream is given as `{its type: its payload}`."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator

from commonadk_workers.gateway import reply
from commonadk_workers.gateway.reply import Json, ModelCall, Said, counted, joined, parsed_or_text, text_of


class Reader(reply.Reader):
    expects = "a message"

    def __init__(self, on_text: Callable[[str], None] | None = None) -> None:
        super().__init__(on_text)
        self._calls: dict[int, ModelCall] = {}

    def document(self, document: Json) -> None:
        for block in document["output"]["message"]["content"]:
            self.say(block.get("text"))
            if use := block.get("toolUse"):
                arguments = json.dumps(use["input"], ensure_ascii=False)
                self.calls.append(ModelCall(use["toolUseId"], use["name"], arguments))
        self.event({"messageStop": document})
        self.event({"metadata": document})

    def event(self, event: Json) -> None:
        match event:
            case {"contentBlockDelta": {"delta": {"text": text}}}:
                self.say(text)
            case {"contentBlockDelta": {"delta": {"toolUse": {"input": piece}}, "contentBlockIndex": index}}:
                self._calls[index].arguments += piece
            case {"contentBlockStart": {"start": {"toolUse": use}, "contentBlockIndex": index}}:
                self._calls[index] = ModelCall(use["toolUseId"], use["name"])
                self.calls.append(self._calls[index])
            case {"messageStop": {"stopReason": reason}}:
                self.finish_reason, self.is_whole = reason, True
            case {"metadata": {"usage": usage}}:
                cached, written = usage.get("cacheReadInputTokens") or 0, usage.get("cacheWriteInputTokens") or 0
                self.usage = counted(usage["inputTokens"] + cached + written, usage["outputTokens"], cached, written)
                self.is_over = self.is_whole


def tools(body: Json) -> Iterator[tuple[Json, str]]:
    declared = (body.get("toolConfig") or {}).get("tools") or ()
    return ((tool["toolSpec"], "inputSchema") for tool in declared if "toolSpec" in tool)


def conversation(body: Json) -> Iterator[Said]:
    for message in body["messages"]:
        if (text := text_of(message["content"])) or message["role"] == "assistant":
            yield Said(message["role"], text)
        for block in message["content"]:
            if use := block.get("toolUse"):
                yield Said("call", id=use["toolUseId"], name=use["name"])
            elif result := block.get("toolResult"):
                yield Said("result", text_of(result["content"]), result["toolUseId"])


def whole(events: list[Json], read: reply.Reader) -> Json:
    ending: Json = {}
    blocks = defaultdict(list)
    for name, event in (item for each in events for item in each.items()):
        if name in ("contentBlockStart", "contentBlockDelta"):
            blocks[event["contentBlockIndex"]].append(event.get("start") or event.get("delta") or {})
        elif name in ("messageStop", "metadata"):
            ending |= {key: value for key, value in event.items() if key != "p"}  # which only pads an event
    content = [*map(joined, blocks.values())]
    for block in content:
        if "toolUse" in block:
            block["toolUse"] = block["toolUse"] | {"input": parsed_or_text(block["toolUse"].get("input", ""))}
        elif "text" in block.get("reasoningContent", ()):
            block["reasoningContent"] = {"reasoningText": block["reasoningContent"]}
    return {"output": {"message": {"role": "assistant", "content": content}}} | ending
