"""The summary of a run that `runs show` prints."""

from typing import Any

from commonadk.engine.people.requests import pending, request_id
from commonadk.engine.state import files, shared
from commonadk.engine.state.records import ENDED, ToolUse
from commonadk.engine.state.result import RunResult, plain_json
from commonadk.engine.state.run_state import RunState
from commonadk.engine.state.trace import Trace
from commonadk_protocol.conversation import parse_arguments


def summarise(run_state: RunState) -> dict[str, Any]:
    trace = Trace(run_state.events)
    read = plain_json if run_state.is_structured else None
    result = RunResult.of(trace, read=read) if run_state.status in ENDED else RunResult(status="waiting", trace=trace)
    return {
        "prompt": run_state.start.prompt,
        "user": run_state.start.user,
        "final_text": result.final_text,
        "output": result.output,
        "error": result.error,
        "totals": result.totals,
        "scripted": result.scripted,
        "state": shared.state_of(run_state) if shared.has_changed(run_state) else None,
        "artifacts": [
            {"name": each.name, "media_type": each.media_type, "size": each.size, "id": each.id}
            for each in files.artifacts(run_state)
        ],
        "requests": pending(run_state.uses),
        "calls": [_call(use) for use in run_state.uses],
        "events": [event.to_dict() for event in run_state.events],
    }


def _call(use: ToolUse) -> dict[str, Any]:
    return {
        "agent": use.agent,
        "tool": use.tool,
        "arguments": parse_arguments(use.arguments),
        "state": use.state,
        "result": None if use.is_open else use.result,
        "failed": use.failed,
        "replayed": use.replay_of is not None,
        "stand_in": bool(use.stand_in),
        "delegated": use.child is not None,
        "request": request_id(use) if use.request else None,
        "decision": use.decision,
        "decided_by": use.decided_by,
        "decided_at": use.decided_at,
        "proposed": parse_arguments(use.proposed) if use.proposed else None,
    }
