"""How several runs of one prompt differ."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from commonadk.engine.state.result import RunResult
from commonadk_protocol.events import ToolCall

Side = dict[str, Any]

_USAGE = ("prompt_tokens", "completion_tokens", "cost_usd")


def side_of(target: str, sdk_version: str | None, result: RunResult, journalled: list[dict[str, Any]]) -> Side:
    """One run's side of a comparison. `journalled` has the calls' whole results, as events shorten long ones."""
    events, whole = result.trace.events, defaultdict(list)
    for call in journalled:
        whole[_identity(call)].append(call["result"] or "")
    calls: list[dict[str, Any]] = [
        {
            "agent": e.agent_name,
            "tool": e.tool_name,
            "arguments": e.arguments,
            "result": e.result_summary,
            "error": e.error,
        }
        for e in events
        if isinstance(e, ToolCall)
    ]
    for call in (call for call in calls if (call["result"] or "").endswith("...")):
        results, start = whole[_identity(call)], call["result"].removesuffix("...")
        if found := next((text for text in results if text.startswith(start)), None):
            call["result"] = results.pop(results.index(found))
    seconds = round(events[-1].ts - events[0].ts, 3) if events else None
    return {"target": target, "sdk_version": sdk_version, **result.to_dict(), "tool_calls": calls, "seconds": seconds}


def aligned_calls(sides: list[Side]) -> list[list[dict[str, Any] | None]]:
    """A row for each distinct call, with a column for each side. The calls' order may be chance, so it is ignored."""
    rows: dict[object, list[dict[str, Any] | None]] = {}
    for index, side in enumerate(sides):
        seen = Counter[str]()
        for call in side["tool_calls"]:
            seen[what := _identity(call)] += 1
            rows.setdefault((what, seen[what]), [None] * len(sides))[index] = call
    return list(rows.values())


def differences(sides: list[Side]) -> list[str]:
    """The names of the fields in which the runs differ. Time always differs, and is left out."""
    found = {name: differ(side[name] for side in sides) for name in ("status", "agent", "final_text", "output")}
    if all(side["output"] is not None for side in sides):  # ignore how the JSON is formatted
        found["final_text"] = found["output"]
    found["tool_calls"] = any(map(differ, aligned_calls(sides)))
    found["model_calls"] = differ(side["totals"]["llm_calls"]["count"] for side in sides)
    found |= {name: differ(side["totals"]["llm_calls"][name] for side in sides) for name in _USAGE}
    return [name for name, differs in found.items() if differs]


def differ(values: Iterable[Any]) -> bool:
    return len({json.dumps(value, sort_keys=True) for value in values}) > 1


def _identity(call: dict[str, Any]) -> str:
    return json.dumps([call["agent"], call["tool"], call["arguments"]], sort_keys=True)
