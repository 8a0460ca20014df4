"""OpenAI's Responses API, without stored responses."""

import uuid
from typing import Any

from commonadk.scripted.exchange import Chunks, Refusal, Request, Response, halves, text_of, words

from .openai_chat import error as error

_EMPTY: dict[str, Any] = {"message": {"content": []}, "function_call": {"arguments": ""}, "reasoning": {"summary": []}}
_ENDINGS = {"length": "max_output_tokens", "blocked": "content_filter"}


def read(path: str, body: dict[str, Any]) -> Request:
    request = Request("openai-responses", body["model"], body, bool(body.get("stream")))
    if body.get("previous_response_id"):
        raise Refusal("the previous response was not found")
    request.instructions = body.get("instructions") or ""
    for tool in body.get("tools") or ():
        request.add_tool(tool["name"], tool.get("description"), tool.get("parameters"))
    items: list[Any] = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    replying = False  # a reply is a run of items: its text, then its calls
    for item in items:
        kind, role = item.get("type", "message"), item.get("role")
        request.add_data_urls(item.get("content") or item.get("output"))
        if kind == "function_call":
            if not item.get("id", "fc").startswith("fc"):
                raise Refusal("the id of a function call must begin with fc")
            if not replying:
                request.add_message("assistant", "")
            request.add_call(item["call_id"], item["name"], item["arguments"])
        elif kind == "function_call_output":
            request.add_result(text_of(item["output"]), item["call_id"])
        elif role in ("system", "developer"):
            request.instructions += text_of(item["content"])
        elif role:
            request.add_message(role, text_of(item["content"]))
        replying = kind == "function_call" or role == "assistant"
    return request


def whole(request: Request, response: Response) -> dict[str, Any]:
    output: list[dict[str, Any]] = []
    if response.thought:
        summary = [{"type": "summary_text", "text": response.thought}]
        output.append(
            {"type": "reasoning", "id": f"rs_{uuid.uuid4().hex}", "summary": summary, "encrypted_content": "x"}
        )
    if response.text or not response.calls:
        content = [{"type": "output_text", "text": response.text, "annotations": []}]
        output.append({"type": "message", "id": f"msg_{uuid.uuid4().hex}", "role": "assistant", "content": content})
    for call in response.calls:
        ids = {"id": f"fc_{call.id}", "call_id": f"call_{call.id}"}
        output.append({"type": "function_call", **ids, "name": call.name, "arguments": call.arguments})
    usage = response.usage and {
        "input_tokens": response.usage.input,
        "output_tokens": response.usage.output,
        "total_tokens": response.usage.total,
        "input_tokens_details": {"cached_tokens": response.usage.cached, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    return {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": 1,
        "model": request.model,
        "status": "incomplete" if response.finish in _ENDINGS else "completed",
        "incomplete_details": {"reason": _ENDINGS[response.finish]} if response.finish in _ENDINGS else None,
        "output": [item | {"status": "completed"} for item in output],
        "usage": usage,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def chunks(request: Request, document: dict[str, Any]) -> Chunks:
    for number, (name, data) in enumerate(_events(document)):
        yield f"response.{name}", {"type": f"response.{name}", "sequence_number": number, **data}


def _events(final: dict[str, Any]) -> Chunks:
    yield "created", {"response": final | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(final["output"]):
        place, empty = {"item_id": item.get("id"), "output_index": index}, _EMPTY.get(item["type"], {})
        yield "output_item.added", {"output_index": index, "item": item | empty | {"status": "in_progress"}}
        for number, part in enumerate(item["content"] if item["type"] == "message" else ()):
            within, key = place | {"content_index": number}, "text" if "text" in part else "refusal"
            yield "content_part.added", within | {"part": part | {key: ""}}
            for word in words(part[key]):
                yield f"{part['type']}.delta", within | {"delta": word, "logprobs": []}
            yield f"{part['type']}.done", within | {key: part[key], "logprobs": []}
            yield "content_part.done", within | {"part": part}
        for number, part in enumerate(item.get("summary") or ()):
            within = place | {"summary_index": number}
            yield "reasoning_summary_part.added", within | {"part": part | {"text": ""}}
            yield "reasoning_summary_text.delta", within | {"delta": part["text"]}
            yield "reasoning_summary_text.done", within | {"text": part["text"]}
            yield "reasoning_summary_part.done", within | {"part": part}
        if item["type"] == "function_call":
            for piece in halves(item["arguments"]):
                yield "function_call_arguments.delta", place | {"delta": piece}
            yield "function_call_arguments.done", place | {"name": item["name"], "arguments": item["arguments"]}
        yield "output_item.done", {"output_index": index, "item": item}
    yield final["status"], {"response": final}
