"""A client's messages as a prompt and a history."""

from collections.abc import Collection
from typing import Any

from ag_ui import core as ui

from commonadk_protocol.conversation import Call, Prompt, Reply, parse_arguments

from ...errors import InvalidRequest
from ...runs.names import legal_name

_OPENING = "(The conversation begins.)"  # some providers refuse one that the model has begun


def start_of(given: ui.RunAgentInput, agents: Collection[str]) -> dict[str, Any]:
    """The fields of `start_run`."""
    own = [message for message in given.messages if not getattr(message, "subagent_run_id", None)]
    said = [message for message in own if isinstance(message, ui.UserMessage | ui.AssistantMessage)]
    if not (said and isinstance(last := said.pop(), ui.UserMessage)):
        raise InvalidRequest("the last message must be the user's")
    if not isinstance(last.content, str) and any(part.type != "text" for part in last.content):
        raise InvalidRequest("this agent takes text, and no files")
    if not _text(last.content).strip():
        raise InvalidRequest("the user's message is empty")
    results = {message.tool_call_id: message for message in own if isinstance(message, ui.ToolMessage)}
    history: list[Prompt | Reply] = []
    for message in said:
        text = _text(message.content or "")
        if isinstance(message, ui.UserMessage):
            history += [Prompt(text=text)] if text.strip() else []
        elif (calls := [_call(call, results.get(call.id)) for call in message.tool_calls or ()]) or text.strip():
            history += [] if history else [Prompt(text=_OPENING)]
            history.append(Reply(text=text, calls=calls))
    context = [message.content for message in own if isinstance(message, ui.SystemMessage | ui.DeveloperMessage)]
    context += [f"{item.description}: {item.value}" for item in given.context or ()]
    preface = "\n".join(["Context from the application:", *context, "\n"]) if context else ""
    speakers = (message.name for message in reversed(said) if isinstance(message, ui.AssistantMessage))
    return {
        "prompt": preface + _text(last.content),
        "history": [entry.model_dump() for entry in history],
        "agent": next((name for name in speakers if name in agents), None),
        "session": given.thread_id,
    }


def _call(call: ui.ToolCall, result: ui.ToolMessage | None) -> Call:
    try:
        arguments = call.function.arguments if parse_arguments(call.function.arguments) else "{}"
    except ValueError:
        arguments = "{}"
    text = (_text(result.content) or result.error or "") if result else "Error: this call has no result"
    failed = not result or bool(result.error)
    return Call(name=legal_name(call.function.name), arguments=arguments, result=text, failed=failed)


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part.text if part.type == "text" else f"[{part.type}, left out]" for part in content)
