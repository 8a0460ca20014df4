"""Prepares the coordinator's history for an SDK."""

import itertools
import json
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from commonadk_protocol.conversation import Prompt, Reply, parse_arguments, unpacked
from commonadk_protocol.messages import Model

_LONG_BYTES = 2**14
_MAX_RECENT_BYTES = 2**22
_unpacking = threading.Lock()  # some SDKs read their turn from a thread


@dataclass(frozen=True)
class PastCall:
    id: str
    name: str
    arguments_json: str
    result: str
    failed: bool

    @property
    def arguments(self) -> dict[str, Any]:
        return parse_arguments(self.arguments_json)


@dataclass(frozen=True)
class Message:
    role: Literal["user", "assistant"]
    text: str
    calls: list[PastCall] = field(default_factory=list)


class _Unpacked(NamedTuple):
    packed: bytes
    aliases: Mapping[str, str]
    messages: list[Message]
    calls: int


_recent: list[_Unpacked] = []  # the latest last


def messages_of(earlier: bytes, history: list[Prompt | Reply], aliases: Mapping[str, str]) -> list[Message]:
    """The whole conversation. Of a long one that this worker has lately seen, only what is new is unpacked."""
    if len(earlier) < _LONG_BYTES:
        return number_calls(unpacked(earlier) + history if earlier else history, aliases)
    with _unpacking:
        same = (at for at, each in enumerate(_recent) if each.aliases == aliases and earlier.startswith(each.packed))
        known = _Unpacked(b"", aliases, [], 0) if (at := next(same, None)) is None else _recent.pop(at)
        new = number_calls(unpacked(earlier[len(known.packed) :]), aliases, known.calls)
        known = _Unpacked(earlier, aliases, known.messages + new, known.calls + sum(len(each.calls) for each in new))
        _recent.append(known)
        while sum(len(each.packed) for each in _recent) > _MAX_RECENT_BYTES:
            del _recent[0]
    return known.messages + number_calls(history, aliases, known.calls)


def number_calls(history: list[Prompt | Reply], aliases: Mapping[str, str], before: int = 0) -> list[Message]:
    """Give calls ids that every provider accepts, and leave out blank text, which Anthropic refuses."""
    # Nine letters and digits is the strictest rule known, Mistral's.
    ids = (f"h{number:08}" for number in itertools.count(before + 1))
    messages = []
    for entry in history:
        text = entry.text if entry.text.strip() else ""
        calls = entry.calls if isinstance(entry, Reply) else []
        if text or calls:
            past = [PastCall(next(ids), aliases.get(c.name, c.name), c.arguments, c.result, c.failed) for c in calls]
            messages.append(Message(entry.role, text, past))
    return messages


def chat_messages(history: list[Message]) -> list[dict[str, Any]]:
    """In the form of OpenAI's chat completions."""
    rendered: list[dict[str, Any]] = []
    for message in history:
        rendered.append({"role": message.role, "content": message.text})
        if message.calls:
            functions = ((c.id, {"name": c.name, "arguments": c.arguments_json}) for c in message.calls)
            rendered[-1]["tool_calls"] = [{"id": id, "type": "function", "function": f} for id, f in functions]
        rendered += ({"role": "tool", "tool_call_id": c.id, "name": c.name, "content": c.result} for c in message.calls)
    return rendered


def as_result(model: Model, text: str) -> str:
    """For Gemini, LangChain and LiteLLM parse a tool's result if it looks like JSON, which changes 1.10 to 1.1."""
    return json.dumps({"result": text}, ensure_ascii=False) if model.format == "gemini" else text
