"""OpenAI's chat completions, and Gemini's endpoint that imitates them."""

from typing import Any

from commonadk.scripted.exchange import Chunks, Refusal, Request, Response, SeenCall, as_text, halves, text_of, words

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
        message["tool_calls"] = [_call(request, i, call) for i, call in enumerate(response.calls)]
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(response)}
    envelope = {"id": "chatcmpl-scripted", "object": "chat.completion", "created": 1, "model": request.model}
    return envelope | {"choices": [choice]} | _usage(response)


def chunks(request: Request, document: dict[str, Any]) -> Chunks:
    envelope = {key: value for key, value in document.items() if key != "usage"} | {"object": "chat.completion.chunk"}

    def chunk(delta: dict[str, Any], **ending: Any) -> tuple[None, Any]:
        return None, envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": None, **ending}]}

    ending = dict(document["choices"][0])
    message = {"role": "assistant", **ending.pop("message")}
    thought, text, calls = (message.pop(key, None) for key in ("reasoning_content", "content", "tool_calls"))
    yield chunk(message | {"content": ""})
    for piece in halves(thought) if thought else ():
        yield chunk({"reasoning_content": piece})
    for word in [text] if isinstance(text, list) else words(text or ""):
        yield chunk({"content": word})
    for index, call in enumerate(calls or ()):
        first, rest = halves(as_text(call["function"]["arguments"]))
        yield chunk({"tool_calls": [{"index": index, **call, "function": call["function"] | {"arguments": first}}]})
        yield chunk({"tool_calls": [{"index": index, "function": {"arguments": rest}}]})
    yield chunk({}, **ending)
    if document.get("usage") and (request.body.get("stream_options") or {}).get("include_usage"):
        yield None, envelope | {"choices": [], "usage": document["usage"]}
    yield None, "[DONE]"


def error(status: int, message: str) -> dict[str, Any]:
    return {"error": {"message": message, "type": "invalid_request_error" if status < 500 else "server_error"}}


def _call(request: Request, index: int, call: SeenCall) -> dict[str, Any]:
    data = {"id": f"call_{call.id}", "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
    if request.format == "gemini-chat" and index == 0:
        data["extra_content"] = {"google": {"thought_signature": gemini.SIGNATURE}}
    return data


def _finish_reason(response: Response) -> str:
    return _ENDINGS.get(response.finish) or ("tool_calls" if response.calls else "stop")


def _usage(response: Response) -> dict[str, Any]:
    if not response.usage:
        return {}
    usage = response.usage
    counts = {"prompt_tokens": usage.input, "completion_tokens": usage.output, "total_tokens": usage.total}
    return {"usage": counts | {"prompt_tokens_details": {"cached_tokens": usage.cached}}}
