"""Approvals and questions as interrupts, and a client's `resume` as decisions."""

from typing import Any

from ag_ui import core as ui

from commonadk.client.runs import decision, refuse_unknown
from commonadk.engine.people.request_text import describe
from commonadk.engine.people.requests import request_id, request_of
from commonadk.engine.state.records import ToolUse
from commonadk.engine.state.run_state import RunState
from commonadk.errors import InvalidRequest
from commonadk.serve.users.user import User
from commonadk_protocol.conversation import parse_arguments

_VERDICT: dict[str, Any] = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


def interrupt_of(run_id: str, request: dict[str, Any], **where: Any) -> ui.Interrupt:
    if request["kind"] != "question":
        reason, message, schema = "tool_call", describe(request).partition(" ")[2], _VERDICT
        if request["kind"] == "approval":
            schema = _VERDICT | {"properties": _VERDICT["properties"] | {"editedArgs": {"type": "object"}}}
    else:
        text = {"type": "string"} | ({"enum": request["choices"]} if request["choices"] else {})
        reason, message, schema = "input_required", request["question"], request["schema"] or text
    return ui.Interrupt(id=f"{run_id}:{request['id']}", reason=reason, message=message, response_schema=schema, **where)


def run_of(resume: list[ui.ResumeEntry]) -> str:
    return resume[0].interrupt_id.partition(":")[0]


def decisions_of(resume: list[ui.ResumeEntry], run_state: RunState, user: User) -> list[dict[str, Any]]:
    """The decisions not yet made, so that a request can be sent again. All are checked before any is made."""
    asked = {f"{run_state.run_id}:{request_id(use)}": use for use in run_state.uses if use.request}
    decisions: dict[str, dict[str, Any]] = {}
    for entry in resume:
        if not (use := asked.get(entry.interrupt_id)):
            raise InvalidRequest(f"this thread has no interrupt {entry.interrupt_id!r:.100}")
        decided = _decision(entry, request_of(use))
        if use.state == "waiting":
            if decided["approved"] and (refusal := user.why_not_grant(request_of(use), run_state.start.user)):
                raise InvalidRequest(f"interrupt {entry.interrupt_id} {refusal}")
            if decisions.setdefault(entry.interrupt_id, decided) != decided:
                raise InvalidRequest(f"`resume` has two answers to {entry.interrupt_id}")
        elif use.decision and decided["approved"] == (use.decision == "denied"):
            raise InvalidRequest(f"interrupt {entry.interrupt_id} was already {use.decision}")
        elif decided["approved"] and not _has_been_made(decided, use):
            raise InvalidRequest(f"interrupt {entry.interrupt_id} was already approved with other arguments")
    open_ones = {
        name: request_of(use) for name, use in asked.items() if use.state == "waiting" and name not in decisions
    }
    left = [name for name, request in open_ones.items() if not user.why_not_grant(request, run_state.start.user)]
    if decisions and left:
        raise InvalidRequest(f"`resume` must also answer {', '.join(left)}")
    return list(decisions.values())


def _has_been_made(decided: dict[str, Any], use: ToolUse) -> bool:
    kept = {
        name: value for name, value in parse_arguments(use.as_asked).items() if name not in decided.get("removed", ())
    }
    return kept | parse_arguments(decided.get("changes", "")) == parse_arguments(use.arguments)


def _decision(entry: ui.ResumeEntry, request: dict[str, Any]) -> dict[str, Any]:
    payload = entry.payload
    if entry.status == "cancelled":
        return decision("deny", request, "")
    if request["kind"] == "question":
        return decision("answer", request, payload)
    if not (isinstance(payload, dict) and isinstance(payload.get("approved"), bool)):
        raise InvalidRequest(f"the payload for {entry.interrupt_id} needs `approved`, as true or false")
    refuse_unknown(payload, ("approved", "reason", "editedArgs"))
    if not payload["approved"] or (edited := payload.get("editedArgs")) is None:
        return decision("approve" if payload["approved"] else "deny", request, str(payload.get("reason") or ""))
    if not isinstance(edited, dict):
        raise InvalidRequest(f"`editedArgs` for {entry.interrupt_id} must be an object")
    # These replace all the arguments. Only what differs is sent, as the client has seen secrets masked.
    shown = request.get("arguments", {})
    changes = {name: value for name, value in edited.items() if name not in shown or shown[name] != value}
    return decision("approve", request, "", changes) | {"removed": sorted(shown.keys() - edited.keys())}
