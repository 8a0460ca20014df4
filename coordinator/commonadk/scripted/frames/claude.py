"""The Claude CLI adds reminders to prompts and results, and messages of its own to a session that it resumes."""

import re

from commonadk.scripted.exchange import Request, SeenCall, SeenMessage

_REMINDER = r"<system-reminder>\n(?:(?!</system-reminder>).)*</system-reminder>\n*"
_REMINDERS = re.compile(rf"(?:\A|\n\n?)(?:{_REMINDER})+\Z", re.DOTALL)
_HAND_BACK = re.compile(r"^\[Subagent hand-back\].*\n((?:  .*\n|\n)*)", re.MULTILINE)  # the CLI indents the answer
_REFUSAL = re.compile(r"\APreToolUse:\S+ hook (?:blocking )?error: ")
_FILLERS = {"user": "Continue from where you left off.", "assistant": "No response requested."}


def unframe(request: Request) -> None:
    if request.format == "anthropic" and '"device_id"' in str((request.body.get("metadata") or {}).get("user_id")):
        request.messages = [message for message in request.messages if not _is_added(message)] or request.messages
        for call in request.calls:
            call.result = _result_of(call)


def _is_added(message: SeenMessage) -> bool:
    return not message.calls and (
        message.text.strip() == _FILLERS[message.role] or bool(_REMINDERS.match(message.text))
    )


def _result_of(call: SeenCall) -> str:
    result = call.result or ""
    if call.name == "Agent" and (report := _HAND_BACK.search(result + "\n")):
        return re.sub(r"(?m)^  ", "", report[1]).removesuffix("\n")
    result = _REFUSAL.sub("", _REMINDERS.sub("", result))
    return "" if result == f"({call.name} completed with no output)" else result
