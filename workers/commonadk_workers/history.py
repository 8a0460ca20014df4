"""Prepares the coordinator's history for a provider."""

import itertools
from dataclasses import dataclass, field
from typing import Any, Literal

from commonadk_protocol.conversation import Prompt, Reply, parse_arguments

UNSIGNED = "skip_thought_signature_validator"
"""Gemini refuses a call without a thought signature; this is its stand-in for calls made elsewhere."""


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


def number_calls(history: list[Prompt | Reply]) -> list[Message]:
    """Give calls ids that every provider accepts, and leave out blank text, which Anthropic refuses."""
    # Nine letters and digits is the strictest rule known, Mistral's.
    ids = (f"h{number:08}" for number in itertools.count(1))
    messages = []
    for entry in history:
        text = entry.text if entry.text.strip() else ""
        calls = entry.calls if isinstance(entry, Reply) else []
        if text or calls:
            past = [PastCall(next(ids), c.name, c.arguments, c.result, c.failed) for c in calls]
            messages.append(Message(entry.role, text, past))
    return messages
