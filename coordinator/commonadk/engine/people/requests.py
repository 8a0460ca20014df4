"""A run's pending requests to people, and the checks made before the run continues."""

from collections.abc import Iterable, Mapping
from typing import Any

from commonadk.engine.state.records import ENDED, ToolUse
from commonadk.engine.state.run_state import RunState
from commonadk.engine.state.secrets import has_seal
from commonadk.errors import InvalidRequest
from commonadk_protocol.clients import ROLES, Decision, Role
from commonadk_protocol.conversation import parse_arguments

from .questions import read_question

_WAS_UNKNOWN = "The same call was cut short earlier in this session, and may already have taken effect."


def pending(uses: Iterable[ToolUse]) -> list[dict[str, Any]]:
    return [request_of(use) for use in uses if use.state == "waiting"]


def request_of(use: ToolUse) -> dict[str, Any]:
    """The request that a call makes of a person, as users see it."""
    arguments, reason = parse_arguments(use.as_asked), _WAS_UNKNOWN if use.was_unknown else use.reason
    if use.request == "approval":
        asks = {"tool": use.tool, "arguments": arguments} | ({"reason": reason} if reason else {})
        asks |= {"role": use.role} if use.role else {}
    else:
        asks = read_question(arguments) if use.request == "question" else arguments
    return {"id": request_id(use), "kind": use.request, "agent": use.agent, **asks}


def request_id(use: ToolUse) -> str:
    return f"r{use.number + 1}"


def subject(run_state: RunState, decision: Decision) -> ToolUse:
    """The call that a decision is about. Raises unless it still waits, and its author may make it."""
    use = next((use for use in run_state.uses if use.request and request_id(use) == decision.request), None)
    if use is None or use.state != "waiting":
        why = f"does not wait, as the run is now {run_state.status}" if run_state.status in ENDED else "does not wait"
        if use and use.decision:
            why = f"was already {use.decision}" + f" by {use.decided_by}" * bool(use.decided_by)
        raise InvalidRequest(f"request {decision.request} of run {run_state.run_id} {why}")
    if decision.approved and (refusal := why_not_granted(use.role, run_state.start.user, decision.by, decision.role)):
        raise InvalidRequest(f"request {decision.request} of run {run_state.run_id} {refusal}")
    return use


def why_not_granted(needed: Role | None, asker: str | None, name: str | None, role: Role | None) -> str | None:
    """Why a person with this name and role may not grant an approval. `role` is as in a Decision."""
    if needed and role and (ROLES.index(role) < ROLES.index(needed) or (name is not None and name == asker)):
        return f"needs the approval of an {needed} other than the person who asked"
    return None


def is_for_approvers(use: ToolUse) -> bool:
    """Whether an approver may see and decide this request, in another's run. A question is for the run's own user."""
    return use.request in ("approval", "review") and use.role != "admin"


def check_secrets(run_state: RunState, decision: Decision | None) -> None:
    """Raise if going on would run a call with a placeholder where a secret was."""
    approved = subject(run_state, decision) if decision and decision.approved else None
    for use in run_state.uses:
        is_due = use.state == "ready" or (use is approved and use.request == "approval")
        if is_due and has_seal(use.arguments):
            way_out = "deny the call" if use is approved else "cancel the run"
            cause = f"the call of {use.tool} in run {run_state.run_id} holds a secret that no variable has any more"
            raise InvalidRequest(f"{cause}; set it as it was, or {way_out}")


def check_variables(run_state: RunState, now: Mapping[str, str]) -> None:
    """Raise if a variable has changed, as further calls could then act on another target than was used or approved."""
    then = run_state.start.variables if run_state.uses else None
    if then and (changed := sorted(name for name in then.keys() & now.keys() if then[name] != now[name])):
        names, them = (f"{changed[0]} has", "it") if len(changed) == 1 else (f"{', '.join(changed)} have", "them")
        cause = f"{names} changed since run {run_state.run_id} began"
        raise InvalidRequest(f"{cause}; set {them} as before, or start a new run")
