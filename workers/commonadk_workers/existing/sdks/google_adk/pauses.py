"""ADK pauses by leaving a call for its client to answer. A confirmation is an approval, and the rest are questions."""

import asyncio
import json
from typing import Any

from google.adk.events import Event
from google.genai import types

from commonadk_workers.existing.calls import ToolCall
from commonadk_workers.existing.turn import Turn
from commonadk_workers.failures import Unsupported

_CONFIRMATION_OF_NODE = "wf_tool_confirmation:"  # only its id tells it from a workflow's other requests for input


def unanswered(events: list[Event]) -> list[types.FunctionCall]:
    waiting: dict[str, types.FunctionCall] = {}
    for event in events:
        waiting |= {c.id: c for c in event.get_function_calls() if c.id in (event.long_running_tool_ids or ())}
        for result in event.get_function_responses():
            waiting.pop(result.id, None)
    return list(waiting.values())


async def responses(turn: Turn, calls: list[types.FunctionCall]) -> list[types.Part]:
    if any(call.name == "adk_request_credential" for call in calls):
        raise Unsupported("a tool wants its user to sign in, which nobody can do here; give it a credential of its own")
    answers = await asyncio.gather(*(_response(turn, call) for call in calls))
    return [
        types.Part(function_response=types.FunctionResponse(id=call.id, name=call.name, response=answer))
        for call, answer in zip(calls, answers, strict=True)
    ]


async def _response(turn: Turn, call: types.FunctionCall) -> dict[str, Any]:
    async def confirmation(asked: ToolCall, payload: Any) -> dict[str, Any]:
        """To approve is to accept the payload that the tool has proposed. An edit would leave that as it was."""
        verdict = await turn.approval(asked._replace(is_fixed=bool(payload)))
        return {"confirmed": verdict.is_approved, "payload": payload}

    match call.name, (args := call.args or {}):
        case "adk_request_confirmation", {"originalFunctionCall": original}:
            asked = ToolCall(original["name"], original.get("id"), original.get("args"))
            return await confirmation(asked, args.get("toolConfirmation", {}).get("payload"))
        case "adk_request_input", {"payload": about} if call.id.startswith(_CONFIRMATION_OF_NODE):
            asked = ToolCall(about["tool_name"], call.id, about["args"])
            return await confirmation(asked, about.get("confirmation_payload"))
        case "adk_request_input", _:
            lines = [args.get("message"), args.get("payload"), args.get("response_schema")]
        case "get_user_choice", {"options": options}:
            lines = ["Choose one:", options]
        case _:
            lines = [f"What is the result of {call.name}?", args]
    text = "\n".join(line if isinstance(line, str) else json.dumps(line, ensure_ascii=False) for line in lines if line)
    return {"result": await turn.question(text, call.id)}
