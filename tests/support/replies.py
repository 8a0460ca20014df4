"""A provider that sends given replies as they are, and the streams of each wire format."""

import http.server
import json
import threading
from typing import NamedTuple


class Reply(NamedTuple):
    body: str
    kind: str = "text/event-stream"
    status: int = 200


class Replaying(http.server.ThreadingHTTPServer):
    """After its `replies` it answers `Done.`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.variables = {"OPENAI_BASE_URL": f"{self.url}/v1", "ANTHROPIC_BASE_URL": self.url}
        self.variables["GOOGLE_GEMINI_BASE_URL"] = self.url
        self.play()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def play(self, *replies):
        self.replies, self.requests = list(replies), []

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.headers = self.headers
        reply = self.server.replies.pop(0) if self.server.replies else _done(self.path)
        self.send_response(reply.status)
        self.send_header("Content-Type", reply.kind)
        self.end_headers()
        self.wfile.write(reply.body.encode())

    def log_message(self, *_):
        pass


def _done(path):
    if "/chat/" in path:
        return chat({"content": "Done."})
    if "/responses" in path:
        text = {"type": "output_text", "text": "Done.", "annotations": []}
        return responses({"output": [{"type": "message", "id": "msg_0", "role": "assistant", "content": [text]}]})
    return anthropic({"type": "text", "text": "Done."}) if "/messages" in path else gemini({"text": "Done."})


def document(body, status=200):
    return Reply(json.dumps(body), "application/json", status)


def events(*each):
    names = (f"event: {event['type']}\n" if "type" in event else "" for event in each)
    return Reply("".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, each, strict=True)))


def chat(*deltas, finish="stop", usage=None):
    first, *rest = deltas or [{}]
    choices = [{"delta": delta} for delta in ({"role": "assistant"} | first, *rest)]
    choices += [{"delta": {}, "finish_reason": finish}] * bool(finish)
    envelope = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    chunks = [envelope | {"choices": [{"index": 0, "finish_reason": None} | choice]} for choice in choices]
    return events(*chunks, *[envelope | {"choices": [], "usage": usage}] * bool(usage))


def gemini(*parts, finish="STOP", usage=None):
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": finish, "index": 0}
    return events({"candidates": [candidate], **({"usageMetadata": usage} if usage else {})})


def anthropic(*blocks, finish="end_turn", usage=None, then=()):
    usage = usage or {"input_tokens": 0, "output_tokens": 0}
    message = {"id": f"msg_{id(blocks)}", "type": "message", "role": "assistant", "model": "m", "content": []}
    made = [{"type": "message_start", "message": message | {"usage": usage, "stop_reason": None}}]
    for index, block in enumerate(blocks):
        growing = [name for name in ("text", "thinking", "signature") if name in block]
        deltas = [{"type": f"{name}_delta", name: block[name]} for name in growing]
        start = block | dict.fromkeys(growing, "")
        if "input" in block:
            start["input"], deltas = {}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        if block["type"] == "compaction":
            start["content"], deltas = None, [{"type": "compaction_delta", "content": block["content"]}]
        made.append({"type": "content_block_start", "index": index, "content_block": start})
        made += ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        made.append({"type": "content_block_stop", "index": index})
    ending = {"type": "message_delta", "delta": {"stop_reason": finish, "stop_sequence": None}, "usage": usage}
    return events(*made, *(then or (ending, {"type": "message_stop"})))


def responses(response):
    plain = {"id": "resp_0", "object": "response", "created_at": 1, "model": "m", "status": "completed", "tools": []}
    response = plain | {"parallel_tool_calls": True, "tool_choice": "auto"} | response
    made = [("created", {"response": response | {"output": [], "status": "in_progress"}})]
    for index, item in enumerate(response["output"]):
        is_message = item["type"] == "message"
        made.append(
            ("output_item.added", {"output_index": index, "item": item | {"content": []} if is_message else item})
        )
        for number, part in enumerate(item["content"] if is_message else ()):
            place = {"item_id": item["id"], "output_index": index, "content_index": number}
            made.append(("content_part.added", place | {"part": part | {"text": ""}}))
            made.append(("output_text.delta", place | {"delta": part.get("text", ""), "logprobs": []}))
        if item["type"] == "function_call":
            made[-1][1]["item"] = item | {"arguments": ""}
            piece = {"item_id": item.get("id"), "output_index": index, "delta": item["arguments"]}
            made.append(("function_call_arguments.delta", piece))
        made.append(("output_item.done", {"output_index": index, "item": item}))
    made.append((response["status"], {"response": response}))
    return events(*({"type": f"response.{kind}", "sequence_number": n, **e} for n, (kind, e) in enumerate(made)))
