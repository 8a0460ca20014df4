"""`after` and `review`: which results a session holds, and whether other work may build on them.

A deliverable is stored as a note: `began` is the run and thread that last started it, `result` is its latest result,
and `on` has the `began` of each deliverable that it was built on. It counts once `done`, unless one of those inputs has
been run again or is stale itself. Staleness is computed and never stored, so it is right whichever of two runs on a
session ends first.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from commonadk.engine.crew.tools import Edge
from commonadk.engine.state.recorder import Outcome, failed
from commonadk.engine.state.records import Thread, ToolUse
from commonadk.engine.state.run_state import RunState

_PREFIX = "deliverable/"


def refusal(run_state: RunState, edge: Edge) -> Outcome | None:
    if edge.asks and not _of(run_state, edge.to).get("done"):
        return failed(f"{edge.to} takes questions only about a result, and it {_lack(run_state, edge.to, {})}")
    if not edge.after and not edge.delivers:
        return None
    stale = _stale(run_state)
    if lacks := [f"{name} {lack}" for name in edge.after if (lack := _lack(run_state, name, stale))]:
        return failed(f"{edge.to} cannot start yet, as {'; '.join(lacks)}")
    if edge.delivers and edge.to not in stale and (going := _going(run_state, edge.to)):
        return failed(f"{edge.to} {going}, and has one result at a time. Give it the whole task in one call")
    return None


def briefing(run_state: RunState, edge: Edge, message: str) -> str:
    own = (edge.delivers and _of(run_state, edge.to)) or {}
    parts = [(f"The result of {name}", _of(run_state, name)["result"]) for name in edge.after]
    parts += [("Your own earlier result", own["result"])] if own.get("result") else []
    parts += [("What became of it", own["rejection"])] if own.get("rejection") else []
    return "\n\n".join([message, *(f"=== {title} ===\n{text}" for title, text in parts)])


def begin(run_state: RunState, edge: Edge, thread: Thread) -> None:
    run_state.change(thread, delivers=edge.to, needs_review=edge.review)
    on = {name: _of(run_state, name)["began"] for name in edge.after}
    _set(run_state, edge.to, began=[run_state.run_id, thread.number], on=on, done=False)


def is_current(run_state: RunState, thread: Thread) -> bool:
    """Whether this thread is its deliverable's latest attempt and is not stale, so that its answer can count."""
    return _is_latest(run_state, thread) and thread.delivers not in _stale(run_state)


def review_of(run_state: RunState, thread: Thread) -> ToolUse | None:
    return next((use for use in run_state.uses_of(thread) if use.request == "review"), None)


def conclude(run_state: RunState, thread: Thread, answer: str) -> Outcome:
    """Keep the answer, and return what the caller is told."""
    name, review = thread.delivers or "", review_of(run_state, thread)
    rejection = review.result.removeprefix("Error: ") if review and review.failed else None
    if not _is_latest(run_state, thread):
        return failed(rejection or f"{name} was begun again meanwhile, so this result does not count")
    _set(run_state, name, result=answer, rejection=rejection, done=not rejection)
    if thread.needs_review and not review:
        rejection = f"{name} went stale before its review, so its result is withheld"
    warning = stale_warning(run_state, thread)
    return failed(rejection + warning) if rejection else Outcome(answer + warning)


def stale_warning(run_state: RunState, thread: Thread) -> str:
    """A warning that names what is stale among this thread's deliverable and all that was built on it."""
    if not thread.delivers:
        return ""
    stale = _stale(run_state)
    names = [name for name in _spread(run_state, {thread.delivers: ""}) if name in stale]
    return f"\n\nStale, and to be run again: {', '.join(names)}." if names else ""


def _lack(run_state: RunState, name: str, stale: dict[str, str]) -> str | None:
    if not (own := _of(run_state, name)):
        return "has not run in this session"
    if name in stale:
        return f"is stale, since {stale[name]} was run again after it began"
    if own["done"]:
        return None
    return _going(run_state, name) or ("was rejected in its review" if own.get("rejection") else "did not finish")


def _going(run_state: RunState, name: str) -> str | None:
    run_id, number = _of(run_state, name).get("began", (None, 0))
    if run_id != run_state.run_id or not (thread := run_state.threads[number]).speaking:
        return None
    return "waits for its review" if review_of(run_state, thread) else "is still at work"


def _is_latest(run_state: RunState, thread: Thread) -> bool:
    return _of(run_state, thread.delivers or "").get("began") == [run_state.run_id, thread.number]


def _stale(run_state: RunState) -> dict[str, str]:
    """The stale deliverables, each with the agent whose new run made it stale."""
    changed = {
        name: needed for name, needed, began in _links(run_state) if _of(run_state, needed).get("began") != began
    }
    return _spread(run_state, changed)


def _spread(run_state: RunState, causes: dict[str, str]) -> dict[str, str]:
    """Add to `causes` every deliverable that was built on one in it, directly or not."""
    users = defaultdict(list)
    for name, needed, _ in _links(run_state):
        users[needed].append(name)
    found = [*causes]
    for name in found:
        found += (new := [user for user in users[name] if user not in causes])
        causes |= dict.fromkeys(new, causes[name])
    return causes


def _links(run_state: RunState) -> Iterator[tuple[str, str, Any]]:
    for key in (key for key in {**run_state.earlier_notes, **run_state.notes} if key.startswith(_PREFIX)):
        for needed, began in run_state.note(key)["on"].items():
            yield key.removeprefix(_PREFIX), needed, began


def _of(run_state: RunState, name: str) -> dict[str, Any]:
    return run_state.note(_PREFIX + name) or {}


def _set(run_state: RunState, name: str, **fields: Any) -> None:
    run_state.set_note(_PREFIX + name, _of(run_state, name) | fields)
