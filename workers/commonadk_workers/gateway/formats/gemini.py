"""Gemini's generateContent, also on Vertex. A request may spell each field in either of two ways."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from pydantic.alias_generators import to_camel

from commonadk_workers.gateway import reply
from commonadk_workers.gateway.reply import Json, ModelCall, Said, counted, latest, text_of


class Reader(reply.Reader):
    expects = "candidates"

    def event(self, event: Json) -> None:
        if (usage := event.get("usageMetadata")) and (total := usage.get("totalTokenCount")):
            tokens_in = usage.get("promptTokenCount", 0) + usage.get("toolUsePromptTokenCount", 0)
            # The total includes thinking tokens.
            self.usage = counted(tokens_in, total - tokens_in, usage.get("cachedContentTokenCount"))
        if event.get("promptFeedback", {}).get("blockReason"):
            self.finish_reason = "SAFETY"
        for candidate in event.get("candidates") or ():
            if not candidate.get("index"):
                self._read((candidate.get("content") or {}).get("parts") or [])
                self.finish_reason = candidate.get("finishReason") or self.finish_reason
        self.is_whole = self.finish_reason is not None

    def _read(self, parts: list[Json]) -> None:
        for part in parts:
            self.say(None if part.get("thought") else part.get("text"))
            if call := part.get("functionCall"):
                arguments = json.dumps(call.get("args") or {}, ensure_ascii=False)
                kept = {"thoughtSignature": part["thoughtSignature"]} if "thoughtSignature" in part else {}
                self.calls.append(ModelCall(call.get("id"), call["name"], arguments, kept))


def field(holder: Json, snake_case: str) -> Any:
    return holder.get(snake_case) or holder.get(to_camel(snake_case))


def tools(body: Json) -> Iterator[tuple[Json, str]]:
    for tool in body.get("tools") or ():
        for declared in field(tool, "function_declarations") or ():
            yield declared, "parameters_json_schema" if "parameters_json_schema" in declared else "parametersJsonSchema"


def conversation(body: Json) -> Iterator[Said]:
    for content in body["contents"]:
        parts, is_reply = content.get("parts") or [], content.get("role") == "model"
        if (text := text_of([part for part in parts if not part.get("thought")])) or is_reply:
            yield Said("assistant" if is_reply else "user", text)
        for part in parts:
            if call := field(part, "function_call"):
                yield Said("call", id=call.get("id"), name=call["name"])
            elif result := field(part, "function_response"):
                yield Said("result", _unwrapped(result.get("response")), result.get("id"), result["name"])


def whole(events: list[Json], read: reply.Reader) -> Json:
    def kind_of(part: Json) -> object:
        return part.get("thought", False) if "text" in part and part.keys() <= {"text", "thought"} else None

    pieces = [each for event in events for each in event.get("candidates") or () if not each.get("index")]
    streamed, parts = (part for each in pieces for part in (each.get("content") or {}).get("parts") or ()), []
    for kind, group in itertools.groupby(streamed, kind_of):
        alike = [*group]
        parts += alike if kind is None else [alike[0] | {"text": text_of(alike)}]
    candidate = latest(pieces) | ({"content": {"role": "model", "parts": parts}} if parts else {})
    return latest(events) | ({"candidates": [candidate]} if pieces else {})


def _unwrapped(response: Any) -> str:
    """The text of a tool's result. Gemini requires an object, so SDKs put the text under a key of their choosing."""
    while isinstance(response, dict | list) and len(response) == 1:
        [response] = response.values() if isinstance(response, dict) else response
    return response if isinstance(response, str) else json.dumps(response, ensure_ascii=False)
