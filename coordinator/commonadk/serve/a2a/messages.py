"""What a client's message asks for: a run, or a decision."""

import json
import re
from typing import Any

from a2a import types as a2a
from a2a.utils.errors import ContentTypeNotSupportedError

from ...errors import InvalidRequest
from ...fleet.a2a_parts import data_of
from ...fleet.runs import chosen, decision

_VERDICT = re.compile(r"(?P<yes>approved?|yes|y)[.!]*|no?[.!]*|den(?:y|ied)\b[\s,.:;!]*(?P<reason>.*)", re.I | re.S)


def prompt_of(message: a2a.Message) -> str:
    if any(part.HasField("raw") or part.HasField("url") for part in message.parts):
        raise ContentTypeNotSupportedError("this agent takes text and data, and no files")
    texts = (json.dumps(data_of(p), ensure_ascii=False) if p.HasField("data") else p.text for p in message.parts)
    return "\n".join(filter(None, texts))


def decision_of(message: a2a.Message, run: dict[str, Any]) -> dict[str, Any]:
    """`run` is as `runs show` has it. Raises InvalidRequest."""
    data = [data_of(part) for part in message.parts if part.HasField("data")]
    exact = (item for item in data if isinstance(item, dict) and "request" in item)
    if said := next((item for item in exact if item.keys() & {"answer", "approved"}), None):
        request = chosen("deny", run, str(said["request"]))
        if request["kind"] == "question" and "answer" in said:
            return decision("answer", request, said["answer"])
        if said.get("approved") is False or (said.get("approved") is True and request["kind"] != "question"):
            return decision("approve" if said["approved"] else "deny", request, str(said.get("reason") or ""))
        needs = "`answer`" if request["kind"] == "question" else "`approved`, as true or false"
        raise InvalidRequest(f"request {request['id']} needs {needs}")
    request, text = run["requests"][0], prompt_of(message)  # the one that the task's status has in words
    if request["kind"] == "question":
        is_data = len(data) == 1 and (request["schema"] or isinstance(data[0], str))
        return decision("answer", request, data[0] if is_data else text)
    if not (verdict := _VERDICT.fullmatch(text.strip())):
        raise InvalidRequest("reply `approve` alone, or `deny` with any reason after it")
    return decision("approve" if verdict["yes"] else "deny", request, verdict["reason"] or "")
