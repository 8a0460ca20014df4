"""How several runs of one prompt differ."""

import json
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from functools import cache
from typing import Any

from commonadk.engine.state.own_secrets import secrets_of
from commonadk.engine.state.result import RunResult
from commonadk.engine.state.run_state import RunState
from commonadk.recordings.neutral import Neutral
from commonadk_protocol.events import ToolCall

Side = dict[str, Any]
_USAGE = ("prompt_tokens", "completion_tokens", "cost_usd")


def side_of(target: str, sdk_version: str | None, result: RunResult, run_state: RunState | None) -> Side:
    """One run's side of a comparison. It has no `run_state` if it could not start."""
    calls, masked = [], secrets_of([run_state] if run_state else []).mask_within
    for event in (event for event in result.trace.events if isinstance(event, ToolCall)):
        use = run_state.uses[event.call] if run_state and event.call is not None else None
        about = {"agent": event.agent_name, "tool": event.tool_name, "arguments": event.arguments}
        whole = use.result if use and event.error is None else event.result_summary  # an event shortens a long one
        calls.append(about | {"result": masked(whole), "error": event.error, "stand_in": bool(use and use.stand_in)})
    seconds = round(run_state.seconds, 3) if run_state else None
    return {"target": target, "sdk_version": sdk_version, **result.to_dict(), "tool_calls": calls, "seconds": seconds}


def aligned_calls(sides: list[Side]) -> list[list[dict[str, Any] | None]]:
    """A row for each distinct call, with a column for each side. The calls' order may be chance, so it is ignored."""
    rows: dict[object, list[dict[str, Any] | None]] = {}
    for index, side in enumerate(sides):
        seen = Counter[str]()
        for call in side["tool_calls"]:
            seen[what := _text([call["agent"], call["tool"], call["arguments"]])] += 1
            rows.setdefault((what, seen[what]), [None] * len(sides))[index] = call
    return list(rows.values())


def differences(sides: list[Side]) -> list[str]:
    """The names of the fields in which the runs differ. Time always differs, and is left out."""
    found = {
        name: _differ(side[name] for side in sides) for name in ("status", "error", "agent", "final_text", "output")
    }
    if all(side["output"] is not None for side in sides):  # ignore how the JSON is formatted
        found["final_text"] = found["output"]
    found["tool_calls"] = any(map(calls_differ, aligned_calls(sides)))
    found["requests"] = any(side.get("request_differences") for side in sides)
    found["model_calls"] = _differ(side["totals"]["llm_calls"]["count"] for side in sides)
    found |= {name: _differ(side["totals"]["llm_calls"][name] for side in sides) for name in _USAGE}
    return [name for name, differs in found.items() if differs]


def calls_differ(row: list[dict[str, Any] | None]) -> bool:
    return _differ(call and call | {"stand_in": None} for call in row)


def _differ(values: Iterable[Any]) -> bool:
    return len({*map(_text, values)}) > 1


def _text(value: Any) -> str:
    return json.dumps(_neutral().value(value), sort_keys=True)


@cache
def _neutral() -> Neutral:
    return Neutral(datetime.now().astimezone())
