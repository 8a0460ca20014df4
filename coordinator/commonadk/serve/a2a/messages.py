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
    if exact := next((item for item in data if isinstance(item, dict) and "request" in item), None):
        if "answer" in exact:
            verb, given = "answer", exact["answer"]
        elif isinstance(exact.get("approved"), bool):
            verb, given = "approve" if exact["approved"] else "deny", str(exact.get("reason") or "")
        else:
            raise InvalidRequest("beside `request`, give `answer`, or `approved` as true or false")
        return decision(verb, chosen(verb, run, str(exact["request"])), given)
    request, text = run["requests"][0], prompt_of(message)  # the one that the task's status has in words
    if request["kind"] == "question":
        return decision("answer", request, data[0] if len(data) == 1 and request["schema"] else text)
    if not (verdict := _VERDICT.fullmatch(text.strip())):
        raise InvalidRequest("reply `approve` alone, or `deny` with any reason after it")
    return decision("approve" if verdict["yes"] else "deny", request, verdict["reason"] or "")
