"""What a client's message asks for: a run, or a decision."""

import json
import re
from typing import Any

from a2a import types as a2a
from a2a.utils.errors import ContentTypeNotSupportedError
from google.protobuf.json_format import MessageToDict

from commonadk.client.runs import chosen, decision, has_been_another, refuse_unknown
from commonadk.errors import InvalidRequest
from commonadk.remote.parts import data_of, files_of
from commonadk_protocol.files import with_links

_NAME = r"(?:\s+(?P<name>r\d+)\b)?"
_APPROVAL = re.compile(rf"(?:approved?|yes|y){_NAME}[.!]*", re.I)
_DENIAL = re.compile(rf"(?:no?(?=(?:\s+r\d+)?[.!]*$)|den(?:y|ied)\b){_NAME}[\s,.:;!]*(?P<reason>.*)", re.I | re.S)
_CHANGES = ("arguments", "args", "editedArgs")
_NAMED = re.compile(r"\s*(r\d+)(?::\s*|\s+)", re.I)


def prompt_of(message: a2a.Message) -> str:
    """Its text and data, and the links of its files."""
    if any(part.HasField("url") for part in message.parts):
        raise ContentTypeNotSupportedError("this agent fetches no address; send a file's bytes")
    texts = (json.dumps(data_of(p), ensure_ascii=False) if p.HasField("data") else p.text for p in message.parts)
    return with_links("\n".join(filter(None, texts)), files_of(message.parts))


def decision_of(message: a2a.Message, run: dict[str, Any]) -> dict[str, Any]:
    """Read a message as a decision, or raise InvalidRequest. `run` is the summary that `runs show` prints."""
    text, data = prompt_of(message), [data_of(part) for part in message.parts if part.HasField("data")]
    if files_of(message.parts):
        raise InvalidRequest("a decision or an answer takes no files")
    metadata = MessageToDict(message.metadata)
    refuse_unknown({name: None for name in _CHANGES if name in metadata}, ["request"])
    is_asked = all(request["kind"] == "question" for request in run["requests"])
    for said in (item for item in data if isinstance(item, dict) and item.keys() & {"answer", "approved"}):
        if "request" in said or not is_asked:
            words = "".join(part.text for part in message.parts).strip()
            agreement = _APPROVAL.fullmatch(words)
            if len(data) > 1 or (words and bool(agreement) != bool(said.get("approved"))):
                raise InvalidRequest("a decision that is given as data must be all that the message says")
            names = said.get("request"), metadata.get("request"), agreement and agreement["name"]
            return _of_data(said, _request(run, *names))
    named = _NAMED.match(text)
    if named and not any(call["request"] == named[1].lower() for call in run["calls"]):
        named = None  # no request has that id: an answer may itself begin with "R2"
    verdict = _APPROVAL.fullmatch(text.strip()) or _DENIAL.fullmatch(text.strip())
    request = _request(run, metadata.get("request"), named and named[1], verdict and verdict["name"])
    if request["kind"] == "question" and not (verdict and verdict["name"]):
        is_data = len(data) == 1 and (request["schema"] or isinstance(data[0], str))
        return decision("answer", request, data[0] if is_data else text[named.end() if named else 0 :])
    if not verdict:
        raise InvalidRequest("reply `approve` alone, or `deny` with any reason after it")
    verb = "approve" if verdict.re is _APPROVAL else "deny"
    return decision(verb, chosen(verb, run, request["id"]), verdict.groupdict().get("reason") or "")


def _request(run: dict[str, Any], *given: Any) -> dict[str, Any]:
    """The request that a message is about. `given` has the id, if any, that each part of the message names."""
    if len(names := sorted({str(name).strip().lower() for name in given if name is not None})) > 1:
        raise InvalidRequest(f"the message names {' and '.join(names):.200}; decide one request at a time")
    if not names and has_been_another(run):
        first = run["requests"][0]
        example = f"{first['id']} ANSWER" if first["kind"] == "question" else f"approve {first['id']}"
        raise InvalidRequest(f"this task has had several requests, so name the one that you mean, as in `{example}`")
    return chosen("deny", run, names[0] if names else None)


def _of_data(said: dict[str, Any], request: dict[str, Any]) -> dict[str, Any]:
    is_answer = request["kind"] == "question" and "answer" in said
    refuse_unknown(said, ("request", "answer") if is_answer else ("request", "approved", "reason", "arguments"))
    if is_answer:
        return decision("answer", request, said["answer"])
    if said.get("approved") is False or (said.get("approved") is True and request["kind"] != "question"):
        return decision(
            "approve" if said["approved"] else "deny", request, str(said.get("reason") or ""), said.get("arguments")
        )
    needs = "`answer`" if request["kind"] == "question" else "`approved`, as true or false"
    raise InvalidRequest(f"request {request['id']} needs {needs}")
