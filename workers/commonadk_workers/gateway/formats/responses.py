"""OpenAI's Responses API."""

from collections.abc import Iterator

from commonadk_workers.gateway import reply
from commonadk_workers.gateway.reply import BadReply, Json, ModelCall, Said, counted, text_of

_STATUSES = {"server_error": 500, "rate_limit_exceeded": 429}


class Reader(reply.Reader):
    expects = "a response"

    def event(self, event: Json) -> None:
        kind = event.get("type")
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self.say(event["delta"])
        elif kind == "response.output_item.done":  # some servers leave the last event's output empty
            self.kept.setdefault("output", []).append(event["item"])
        elif kind == "error":
            raise BadReply(event["message"], _STATUSES.get(event.get("code", "")))
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self.document(event["response"])

    def document(self, document: Json) -> None:
        if error := document.get("error"):
            raise BadReply(error["message"], _STATUSES.get(error.get("code")))
        output, self.kept = document["output"] or self.kept.get("output", []), {}
        parts = [part for item in output if item["type"] == "message" for part in item["content"]]
        if not self.text:
            self.say("".join(part.get("text") or part.get("refusal") or "" for part in parts))
        for item in output:
            if item["type"] == "function_call":
                self.calls.append(ModelCall(item["call_id"], item["name"], item["arguments"]))
        if usage := document.get("usage"):
            details = usage.get("input_tokens_details") or {}
            cache = details.get("cached_tokens"), details.get("cache_write_tokens")
            self.usage = counted(usage.get("input_tokens"), usage.get("output_tokens"), *cache)
        self.finish_reason = (document.get("incomplete_details") or {}).get("reason") or document.get("status")
        self.is_whole = self.is_over = True


def tools(body: Json) -> Iterator[tuple[Json, str]]:
    return ((tool, "parameters") for tool in body.get("tools") or () if tool.get("type") == "function")


def conversation(body: Json) -> Iterator[Said]:
    given = body.get("input") or []
    items: list[Json] = [{"role": "user", "content": given}] if isinstance(given, str) else given
    for item in items:
        if item.get("type") == "function_call":
            yield Said("call", id=item["call_id"], name=item["name"])
        elif item.get("type") == "function_call_output":
            yield Said("result", text_of(item["output"]), item["call_id"])
        elif item.get("role") in ("user", "assistant"):
            yield Said(item["role"], text_of(item["content"]))


def whole(events: list[Json], read: reply.Reader) -> Json:
    """Without the instructions and tools that a response repeats from its request."""
    final: Json = next(event["response"] for event in reversed(events) if "response" in event)
    items = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    return final | {"output": final["output"] or items, "instructions": None, "tools": []}
