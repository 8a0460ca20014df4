"""Makes a recording of runs in the journal."""

import bisect
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from commonadk.engine.state.recorder import speaker
from commonadk.engine.state.records import ToolUse
from commonadk.engine.state.result import RunResult
from commonadk.engine.state.run_state import RunState
from commonadk.engine.state.trace import Trace
from commonadk.engine.state.traffic import TrafficEntry
from commonadk.errors import InvalidRequest
from commonadk.journal.archive import Archive, StoredRun
from commonadk.reporting.requests import abridged, expanded
from commonadk_protocol.conversation import parse_arguments
from commonadk_protocol.events import ToolCall

from .cleaning import Cleaner
from .recording import (
    VERSION,
    AnswerStep,
    Decision,
    Json,
    ModelStep,
    Recording,
    Step,
    ToolStep,
    Turn,
    local_time,
)

_LINE_OF_CODE = re.compile(r" \([^()]+\.py:\d+\)$")  # which a replay lacks, as it runs no tool
_HOUR = 3_600
_VERBS: dict[str, Any] = {"approved": "approve", "denied": "deny", "answered": "answer"}


class _Timed(NamedTuple):
    began: float
    ended: float
    step: Step


def export(archive: Archive, root: Path, run_id: str) -> Recording:
    """A run, with the earlier ones of its session. Raises unless a replay can be made of them."""
    runs = [archive.read(each) for each in archive.conversation(run_id)]
    # One that was cancelled before its first call has left nothing in the session.
    runs[:-1] = [run for run in runs[:-1] if run.run_state.uses or run.run_state.status != "cancelled"]
    for run in runs:
        name, status = f"run {run.run_state.run_id}", run.heading["status"]
        name += "" if run is runs[-1] else ", earlier in its session,"
        if status not in ("finished", "failed", "waiting"):
            raise InvalidRequest(f"{name} is {status}; only one that has finished or failed, or waits, can be exported")
        if not run.run_state.start.keeps_requests:
            raise InvalidRequest(f"{name} has not kept its requests; run it again, without `keep_requests: false`")
    return recording_of(archive, root, runs)


def recording_of(archive: Archive, root: Path, runs: list[StoredRun]) -> Recording:
    """These runs as they are, with or without their requests."""
    began, states = local_time(runs[0].heading["created_at"]), [run.run_state for run in runs]
    recording = Recording.model_construct(version=VERSION, recorded_at=began, session=states[0].start.session, turns=[])
    hours = {int(event.ts // _HOUR): event.ts for run_state in states for event in run_state.events}
    recording.went_on_at = [
        local_time(ts) for ts in hours.values() if ts - began.timestamp() > _HOUR or local_time(ts).day != began.day
    ]
    cleaned, latest = Cleaner(root, states), dict[str, Json]()
    for file in (file for run_state in states for file in archive.files(run_state, run_state.attachments)):
        recording.files |= cleaned.file(file)
    for run_state in states:
        timed, hidden = [], _within_tools(run_state)
        for entry in archive.traffic(run_state):
            if entry.kind == "definition":
                recording.mcp_tools.setdefault(entry.agent, {})[entry.name] = cleaned(json.loads(entry.request))
            elif entry.ended and not (entry.is_of_tool or entry.thread in hidden.threads):
                timed.append(_Timed(entry.began, entry.ended, _step_of(entry, cleaned, latest)))
        timed += _calls(run_state, hidden.calls, cleaned)
        recording.turns.append(Turn(**cleaned(_about(run_state)), steps=_in_order(timed)))
    return recording


def tool_step(use: ToolUse) -> Json:
    """The fields of a call's ToolStep."""
    fields: Json = {"agent": speaker(use.agent, use.part), "tool": use.tool, "arguments": parse_arguments(use.as_asked)}
    fields["waits"] = use.state == "waiting"
    if use.decision:
        text = (
            use.result
            if use.decision == "answered"
            else use.result.partition(". Reason: ")[2] * (use.decision == "denied")
        )
        edited = parse_arguments(use.arguments) if use.proposed else None
        fields["decision"] = Decision(verb=_VERBS[use.decision], text=text, arguments=edited).model_dump()
    if _has_run(use):
        is_filtered = use.is_filtered or bool(use.unchecked)
        fields |= {
            "result": use.result,
            "failed": use.failed,
            "unknown": use.state == "unknown",
            "filtered": is_filtered,
        }
        fields |= _changes(use.state_changes) | {"sdk": _sdk_form(use, is_filtered)}
    return fields


def answer_step(entry: TrafficEntry) -> Json:
    """The fields of an answer's AnswerStep."""
    flags = {name: value for name, value in entry.reply.items() if name not in ("text", "state")}
    said = {"agent": entry.agent, "asked": json.loads(entry.request), "answer": entry.reply["text"]}
    return said | flags | _changes(entry.reply.get("state"))


def _sdk_form(use: ToolUse, is_filtered: bool) -> Any:
    """A filtered error stays an error, with the text that was left. An SDK's own rewording looks like a guardrail's."""
    kept = json.loads(use.value or "null")
    if not is_filtered:
        return kept
    return {"error": [kept["error"][0], use.result], "result": kept["result"]} if kept and "error" in kept else None


def _has_run(use: ToolUse) -> bool:
    return bool(use.started_at) and not (use.is_open or use.child or use.is_inert or use.unasked)


def _about(run_state: RunState) -> Json:
    start, is_waiting = run_state.start, run_state.status == "waiting"
    result = RunResult(status="waiting") if is_waiting else RunResult.of(Trace(run_state.events))
    given = {"context": start.values, "state": start.state, "output_schema": start.output_schema}
    return {
        **{name: getattr(start, name) for name in ("prompt", "agent", "model", "target", "everywhere", "user")},
        **{name: json.loads(text or "null") for name, text in given.items()},
        "scripted": bool(start.scripted),
        "addresses": start.addresses or {},
        "resumed": sum(stop.withdrawn for stop in run_state.stops),
        "status": "failed" if result.status == "cancelled" else result.status,
        "answered_by": result.agent,
        "answer": result.final_text,
        "error": result.error and _LINE_OF_CODE.sub("", result.error.partition("\n")[0]),
        "seconds": round(run_state.seconds, 2),
    }


def _step_of(entry: TrafficEntry, cleaned: Callable[[Any], Any], latest: dict[str, Json]) -> Step:
    if entry.kind == "answer":
        return AnswerStep(**cleaned(answer_step(entry)))
    request, reply = json.loads(entry.request), cleaned(entry.reply)
    before = latest.get(entry.agent, {})
    # Requests share what they have in common, or a long conversation would fill the memory.
    request = latest[entry.agent] = expanded(abridged(cleaned(request or {}), before), before)
    about = {"agent": entry.agent, "model": entry.name, "format": entry.format, "status": entry.status}
    return ModelStep.model_construct(None, **about, request=request, reply=reply)


def _changes(changes: str | None) -> Json:
    return dict(zip(("state", "removed"), json.loads(changes), strict=True)) if changes else {}


def _calls(run_state: RunState, hidden: set[int], cleaned: Callable[[Any], Any]) -> Iterator[_Timed]:
    endings = {event.call: event.ts for event in run_state.events if isinstance(event, ToolCall)}
    for use in (use for use in run_state.uses if use.number not in hidden):
        ended = endings.get(use.number, float("inf"))
        began = use.started_at if use.started_at and _has_run(use) else ended
        yield _Timed(began, ended, ToolStep(**cleaned(tool_step(use))))


def _in_order(timed: list[_Timed]) -> list[Step]:
    timed.sort(key=lambda each: each.ended)
    endings = [each.ended for each in timed]
    for index, (began, _, step) in enumerate(timed):
        step.overlaps = max(index - bisect.bisect_right(endings, began), 0)
    return [each.step for each in timed]


class _Hidden(NamedTuple):
    calls: set[int]
    threads: set[int]


def _within_tools(run_state: RunState) -> _Hidden:
    """What a tool's own code has begun. Its recorded result stands for all of that."""
    hidden = _Hidden(set(), set())
    within = {step.use: step.within for step in run_state.steps if step.kind == "call"}
    for use in run_state.uses:
        outer = None if (number := within.get(use.number)) is None else run_state.uses[number]
        if use.thread in hidden.threads or (outer and (outer.number in hidden.calls or _has_run(outer))):
            hidden.calls.add(use.number)
            hidden.threads.update([use.child] if use.child else ())
    return hidden
