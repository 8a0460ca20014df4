"""What both the coordinator and the workers have to know of providers."""

import re
from typing import Literal

Ending = Literal["whole", "cut", "paused", "blocked", "broken", "bad call", "unknown"]

NOWHERE = "http://127.0.0.1:9"
"""Where a request is sent that must reach no provider. It is the port of the discard service."""

_WITH_CALLS = ("tool_calls", "tool_use", "function_call")
_ENDINGS: dict[Ending, tuple[str, ...]] = {
    "whole": ("", "stop", "end_turn", "stop_sequence", "completed", "eos", "eos_token", *_WITH_CALLS),
    "cut": ("length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"),
    "paused": ("pause_turn", "compaction"),
    "blocked": (
        *("content_filter", "content_filtered", "guardrail_intervened", "refusal"),
        *("safety", "recitation", "blocklist", "prohibited_content", "spii", "language"),
    ),
    "broken": ("error", "insufficient_system_resource"),
    "bad call": ("malformed_function_call", "unexpected_tool_call", "malformed_tool_use"),
}
_BY_WORD = {word: ending for ending, words in _ENDINGS.items() for word in words}

# OpenAI's models, as Pydantic AI's profiles have them.
_REASONING = re.compile(r"o\d|gpt-([5-9]|\d\d\b(?!-turbo))(?!-chat)|codex")
_ONLY_IF_ASKED = re.compile(r"gpt-5\.[1-4](?!\d|-(pro|chat|codex))")
_NO_TOOLS_IN_CHAT = re.compile(r"gpt-(5\.([6-9]|\d\d)|[6-9])")
_RESPONSES_ONLY = re.compile(r"codex|-pro\b|deep-research|computer-use")


def ending_of(finish_reason: str | None, has_calls: bool) -> Ending:
    """Classify a provider's finish reason. A reason that is not known never counts as a whole answer."""
    word = (finish_reason or "").lower()
    ending = _BY_WORD.get(word, "unknown")
    if has_calls:
        return "whole" if ending == "bad call" else ending
    return "bad call" if word in _WITH_CALLS else ending


def can_reason(name: str) -> bool:
    return bool(_REASONING.match(name))


def is_reasoning(name: str, effort: object) -> bool:
    """Whether the model reasons at this `effort`. A model that reasons refuses sampling parameters."""
    return can_reason(name) and effort != "none" and bool(effort or not _ONLY_IF_ASKED.match(name))


def needs_responses(name: str) -> bool:
    """Whether the model needs the Responses API, as chat completions refuses it altogether or with tools."""
    return bool(_NO_TOOLS_IN_CHAT.match(name)) or not is_chat_model(name)


def is_chat_model(name: str) -> bool:
    return not _RESPONSES_ONLY.search(name)
