"""Gemini's generateContent."""

import base64
import itertools
import json
import re
from typing import Any

from commonadk.scripted.exchange import Chunks, Refusal, Request, Response, text_of, words

SIGNATURE = base64.b64encode(b"signed-by-script").decode()
_UNSIGNED = b"skip_thought_signature_validator"
_ACCEPTED = (SIGNATURE, _UNSIGNED.decode(), base64.b64encode(_UNSIGNED).decode())
_ENDINGS = {"length": "MAX_TOKENS", "blocked": "SAFETY"}
_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED"}


def check_signature(request: Request, signature: str | None) -> None:
    """From Gemini 3 on, a reply's first call must come back with the signature that it was given."""
    if signature not in _ACCEPTED and (signature or not re.match(r"gemini-[12]\b", request.model)):
        raise Refusal("a function call has a missing or foreign thought_signature")


def read(path: str, body: dict[str, Any]) -> Request:
    model, _, method = path.rpartition("/models/")[2].partition(":")
    request = Request("gemini", model, body, method == "streamGenerateContent")
    request.instructions = text_of((_get(body, "system_instruction") or {}).get("parts"))
    for tool in body.get("tools") or ():
        for declared in _get(tool, "function_declarations") or ():
            schema = _get(declared, "parameters_json_schema") or declared.get("parameters")
            request.add_tool(declared["name"], declared.get("description"), schema)
    for content in body["contents"]:
        if not content.get("parts"):
            raise Refusal("contents.parts must not be empty")
        if content.get("role") == "model":
            _read_reply(request, content["parts"])
            continue
        results = [result for part in content["parts"] if (result := _get(part, "function_response"))]
        for result in results:
            request.add_result(_result_text(result["response"]), name=result["name"])
        if results:
            request.check()  # all of a reply's results belong in one turn
        for part in content["parts"]:
            if "text" in part:
                request.add_message("user", part["text"])
            elif inline := _get(part, "inline_data"):
                request.add_file(_get(inline, "mime_type"), inline["data"])
    return request


def _read_reply(request: Request, parts: list[dict[str, Any]]) -> None:
    calls = [part for part in parts if _get(part, "function_call")]
    if calls and request.messages and request.messages[-1].role == "assistant" and not request.messages[-1].calls:
        raise Refusal("a function call must come right after a user turn or a function response")
    request.add_message("assistant", text_of([part for part in parts if not part.get("thought")]))
    if calls:
        check_signature(request, _get(calls[0], "thought_signature"))
    for part in calls:
        call = _get(part, "function_call")
        request.add_call(None, call["name"], call.get("args") or {})


def _result_text(response: dict[str, Any]) -> str:
    """A response has to be an object, so SDKs put text under a key of their choosing."""
    match response:
        case {"output": [{"text": str(text)}]} | {"return_value": str(text)}:  # Strands, and Pydantic AI
            return text
    value = next(iter(response.values())) if list(response) in (["result"], ["output"], ["content"]) else response
    return value if isinstance(value, str) else json.dumps(value)


def _get(data: dict[str, Any], snake_case: str) -> Any:
    """Read a field in snake_case or camelCase, as the API takes either."""
    return data.get(snake_case) or data.get(re.sub(r"_(.)", lambda match: match[1].upper(), snake_case))


def whole(request: Request, response: Response) -> dict[str, Any]:
    parts = [{"text": response.text}] if response.text or not response.calls else []
    return _candidate(request, _thought_parts(response) + parts + _call_parts(response), response)


def chunks(request: Request, document: dict[str, Any]) -> Chunks:
    [candidate] = document.get("candidates", [{}])[:1]
    parts = (candidate.get("content") or {}).get("parts") or []
    pieces: list[list[Any]] = []
    for is_text, group in itertools.groupby(parts, lambda part: bool(part.get("text"))):
        alike = [*group]
        pieces += [[piece] for part in alike for piece in _in_words(part)] if is_text else [alike]
    so_far = {key: value for key, value in document.items() if key != "usageMetadata"}
    if usage := document.get("usageMetadata"):  # on every chunk, as the totals so far
        so_far["usageMetadata"] = usage | {
            "candidatesTokenCount": 0,
            "totalTokenCount": usage.get("promptTokenCount", 0),
        }
    for piece in pieces[:-1]:
        yield None, so_far | {"candidates": [{"index": 0, "content": {"role": "model", "parts": piece}}]}
    last = {"candidates": [candidate | {"content": {"role": "model", "parts": pieces[-1]}}]} if pieces else {}
    yield None, document | last


def _in_words(part: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"text": word} for word in words(part["text"])] if part.keys() == {"text"} else [part]


def error(status: int, message: str) -> dict[str, Any]:
    return {"error": {"code": status, "message": message, "status": _STATUSES.get(status, "INTERNAL")}}


def _thought_parts(response: Response) -> list[dict[str, Any]]:
    return [{"text": response.thought, "thought": True}] if response.thought else []


def _call_parts(response: Response) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = [
        {"functionCall": {"name": c.name, "args": json.loads(c.arguments or "null")}} for c in response.calls
    ]
    if parts:
        parts[0]["thoughtSignature"] = SIGNATURE
    return parts


def _candidate(request: Request, parts: list[Any], response: Response) -> dict[str, Any]:
    candidate: dict[str, Any] = {"index": 0, "finishReason": _ENDINGS.get(response.finish, "STOP")}
    if response.text or response.finish != "blocked":
        candidate["content"] = {"role": "model", "parts": parts}
    data: dict[str, Any] = {"candidates": [candidate], "modelVersion": request.model}
    if usage := response.usage:
        counts = {"promptTokenCount": usage.input, "candidatesTokenCount": usage.output}
        data["usageMetadata"] = counts | {"cachedContentTokenCount": usage.cached, "totalTokenCount": usage.total}
    return data
