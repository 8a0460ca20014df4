"""Converts a client's messages to a prompt and a history."""

import base64
from typing import Any

from ag_ui import core as ui

from commonadk.engine.crew.names import legal_name
from commonadk.errors import InvalidRequest
from commonadk.serve.backend import key_of
from commonadk_protocol.conversation import Call, Prompt, Reply, parse_arguments
from commonadk_protocol.files import File, with_links

_OPENING = "(The conversation begins.)"  # some providers refuse a history that begins with the model's message


def is_answered(given: ui.RunAgentInput) -> bool:
    """Whether a reply, or the beginning of one, follows the user's last message."""
    said = [m for m in given.messages if isinstance(m, ui.UserMessage | ui.AssistantMessage) and not _is_inner(m)]
    return bool(said) and isinstance(said[-1], ui.AssistantMessage)


def start_of(given: ui.RunAgentInput, session: str) -> dict[str, Any]:
    """The fields of `start_run` for the user's last message. The journal decides which agent answers it."""
    own = [message for message in given.messages if not _is_inner(message)]
    said = [message for message in own if isinstance(message, ui.UserMessage | ui.AssistantMessage)]
    while said and isinstance(said[-1], ui.AssistantMessage):
        said.pop()
    if not (said and isinstance(last := said.pop(), ui.UserMessage)):
        raise InvalidRequest("the last message must be the user's")
    if not isinstance(last.content, str) and any(p.type != "text" and p.source.type != "data" for p in last.content):
        raise InvalidRequest("this agent fetches no file; send its bytes, in a source of type `data`")
    if not isinstance(given.state, dict | None):
        raise InvalidRequest("`state` must be an object")
    prompt, attached = _with_files(last.content)
    if not prompt.strip():
        raise InvalidRequest("the user's message is empty")
    results = {message.tool_call_id: message for message in own if isinstance(message, ui.ToolMessage)}
    history: list[Prompt | Reply] = []
    earlier: list[File] = []
    for message in said:
        text, files = _with_files(message.content or "")
        earlier += files
        if isinstance(message, ui.UserMessage):
            history += [Prompt(text=text)] if text.strip() else []
        elif (calls := [_call(call, results.get(call.id)) for call in message.tool_calls or ()]) or text.strip():
            history += [] if history else [Prompt(text=_OPENING)]
            history.append(Reply(text=text, calls=calls))
    context = [message.content for message in own if isinstance(message, ui.SystemMessage | ui.DeveloperMessage)]
    context += [f"{item.description}: {item.value}" for item in given.context or ()]
    preface = "\n".join(["Context from the application:", *context, "\n"]) if context else ""
    dumped = [entry.model_dump() for entry in history]
    return {
        "prompt": preface + prompt,
        "attach": attached,
        "history_files": earlier,
        "state": given.state or None,
        "history": dumped,
        "key": key_of(session, dumped, last.id, prompt),
    }


def _is_inner(message: ui.Message) -> bool:
    return bool(getattr(message, "subagent_run_id", None))


def _call(call: ui.ToolCall, result: ui.ToolMessage | None) -> Call:
    try:
        arguments = call.function.arguments if parse_arguments(call.function.arguments) else "{}"
    except ValueError:
        arguments = "{}"
    text = (_text(result.content) or result.error or "") if result else "Error: this call has no result"
    failed = not result or bool(result.error)
    return Call(name=legal_name(call.function.name), arguments=arguments, result=text, failed=failed)


def _with_files(content: Any) -> tuple[str, list[File]]:
    """A message's text, with the links of the files whose bytes it has, and those files."""
    if isinstance(content, str):
        return content, []
    sent = [part for part in content if part.type != "text" and part.source.type == "data"]
    files = [*map(_file, sent)]
    return with_links(_text([part for part in content if part not in sent]), files), files


def _file(part: Any) -> File:
    about = part.metadata if isinstance(part.metadata, dict) else {}
    try:
        data = base64.b64decode("".join(part.source.value.rpartition(";base64,")[2].split()), validate=True)
        return File(data, str(about.get("filename") or about.get("name") or ""), part.source.mime_type)
    except ValueError as error:
        raise InvalidRequest(f"a file cannot be read: {error}") from None


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part.text if part.type == "text" else f"[{part.type}, left out]" for part in content)
