"""Reads from a guarded agent's request what its guardrails have let through, so that the history holds no more."""

import json
from contextlib import suppress

from commonadk_protocol.conversation import parse_arguments
from commonadk_workers.gateway.formats.chat import without_thinking
from commonadk_workers.gateway.reply import Said

from .history import Message


def changed_result(sent: str, result: str) -> str | None:
    """The result as the request has it, or None if the SDK has only added to it or wrapped it in JSON."""
    forms = (json.dumps(result.strip(), ensure_ascii=only)[1:-1] for only in (True, False))
    return None if result.strip() in sent or any(form in sent for form in forms) else unwrapped(sent)


def unwrapped(sent: str) -> str:
    """ADK sends a result as `{"result": "..."}`, and would wrap it again in a later turn."""
    with suppress(ValueError):
        match parse_arguments(sent):
            case {"result": str(result), **others} if not others:
                return result
    return sent


def changed_prompt(history: list[Message], said: list[Said]) -> str | None:
    """The prompt, if a guardrail has changed it. None too if messages were added or left out, as by a summary."""
    ours = [message.text for message in history if message.role == "user"]
    sent = [part.text for part in said if part.kind == "user"]
    return sent[-1] if ours and len(ours) == len(sent) and ours[-1].strip() not in sent[-1] else None


def results_in(said: list[Said]) -> list[Said]:
    """The results of the latest reply's calls."""
    return [part for part in said[_last_call(said) :] if part.kind == "result"]


def text_with_calls(said: list[Said]) -> str:
    """The text that came with the latest reply's calls."""
    part = next((part for part in reversed(said[: _last_call(said)]) if part.kind != "call"), None)
    return without_thinking(part.text) if part and part.kind == "assistant" else ""


def _last_call(said: list[Said]) -> int:
    return max((index for index, part in enumerate(said) if part.kind == "call"), default=0)
