"""OpenAI's chat completions, and Gemini's endpoint that imitates them."""

from typing import Any

from commonadk.scripted.exchange import Chunks, Refusal, Request, Response, SeenCall, halves, text_of

from . import gemini

_MAX_ID_LENGTH = 40
_ENDINGS = {"length": "length", "blocked": "content_filter"}


def read(path: str, body: dict[str, Any]) -> Request:
    is_gemini = "/v1beta/openai/" in path
    request = Request("gemini-chat" if is_gemini else "openai-chat", body["model"], body, bool(body.get("stream")))
    if body.get("tools") == []:
        raise Refusal("tools must not be an empty list")
    for tool in body.get("tools") or ():
        function = tool["function"]
        request.add_tool(function["name"], function.get("description"), function.get("parameters"))
    for message in body["messages"]:
        text = text_of(message.get("content"))
        if message["role"] in ("system", "developer"):
            request.instructions += text
        elif message["role"] == "tool":
            request.add_result(text, message["tool_call_id"])
        elif request.add_data_urls(message.get("content")) and request.messages:
            request.check()  # files that follow results, and so no new prompt
        else:
            request.add_message(message["role"], text)
            for position, call in enumerate(message.get("tool_calls") or ()):
                if not 0 < len(call["id"]) <= _MAX_ID_LENGTH:
                    raise Refusal(f"a tool call id must have 1 to {_MAX_ID_LENGTH} characters")
                if is_gemini and position == 0:
                    gemini.check_signature(
                        request, call.get("extra_content", {}).get("google", {}).get("thought_signature")
                    )
                request.add_call(call["id"], call["function"]["name"], call["function"]["arguments"])
    return request


def whole(request: Request, response: Response) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": response.text or (None if response.calls else "")}
    if response.thought:
        message["reasoning_content"] = response.thought
    if response.calls:
        message["tool_calls"] = [_call(request, i, call, call.arguments) for i, call in enumerate(response.calls)]
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(response)}
    return _envelope(request, "chat.completion", [choice]) | _usage(response)


def chunks(request: Request, response: Response) -> Chunks:
    def chunk(delta: dict[str, Any], finish_reason: str | None = None) -> tuple[None, Any]:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return None, _envelope(request, "chat.completion.chunk", [choice])

    yield chunk({"role": "assistant", "content": ""})
    for piece in halves(response.thought) if response.thought else ():
        yield chunk({"reasoning_content": piece})
    for word in response.words():
        yield chunk({"content": word})
    for index, call in enumerate(response.calls):
        first, rest = halves(call.arguments)
        yield chunk({"tool_calls": [{"index": index, **_call(request, index, call, first)}]})
        yield chunk({"tool_calls": [{"index": index, "function": {"arguments": rest}}]})
    yield chunk({}, _finish_reason(response))
    if response.usage and (request.body.get("stream_options") or {}).get("include_usage"):
        yield None, _envelope(request, "chat.completion.chunk", []) | _usage(response)
    yield None, "[DONE]"


def error(status: int, message: str) -> dict[str, Any]:
    return {"error": {"message": message, "type": "invalid_request_error" if status < 500 else "server_error"}}


def _call(request: Request, index: int, call: SeenCall, arguments: str) -> dict[str, Any]:
    data = {"id": f"call_{call.id}", "type": "function", "function": {"name": call.name, "arguments": arguments}}
    if request.format == "gemini-chat" and index == 0:
        data["extra_content"] = {"google": {"thought_signature": gemini.SIGNATURE}}
    return data


def _finish_reason(response: Response) -> str:
    return _ENDINGS.get(response.finish) or ("tool_calls" if response.calls else "stop")


def _envelope(request: Request, kind: str, choices: list[Any]) -> dict[str, Any]:
    return {"id": "chatcmpl-scripted", "object": kind, "created": 1, "model": request.model, "choices": choices}


def _usage(response: Response) -> dict[str, Any]:
    if not response.usage:
        return {}
    usage = response.usage
    counts = {"prompt_tokens": usage.input, "completion_tokens": usage.output, "total_tokens": usage.total}
    return {"usage": counts | {"prompt_tokens_details": {"cached_tokens": usage.cached}}}
