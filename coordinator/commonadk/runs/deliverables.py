"""`after` and `review`: which results a session holds, and whether other work may build on them.

A deliverable is a note. It has the run and thread that last `began` it, the latest `result`, and under `on` the `began`
of each deliverable that it was built on. It counts once `done`, unless one of those has changed or is stale itself.
Staleness is worked out and never stored, so it is right whichever of two runs on a session ends first.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from .progress import Progress
from .recorder import Outcome, failed
from .records import Thread, ToolUse
from .tools import Edge

_PREFIX = "deliverable/"


def refusal(progress: Progress, edge: Edge) -> Outcome | None:
    if edge.asks and not _of(progress, edge.to).get("done"):
        return failed(f"{edge.to} takes questions only about a result, and it {_lack(progress, edge.to, {})}")
    if not edge.after and not edge.delivers:
        return None
    stale = _stale(progress)
    if lacks := [f"{name} {lack}" for name in edge.after if (lack := _lack(progress, name, stale))]:
        return failed(f"{edge.to} cannot start yet, as {'; '.join(lacks)}")
    if edge.delivers and edge.to not in stale and (going := _going(progress, edge.to)):
        return failed(f"{edge.to} {going}, and has one result at a time. Give it the whole task in one call")
    return None


def briefing(progress: Progress, edge: Edge, message: str) -> str:
    own = (edge.delivers and _of(progress, edge.to)) or {}
    parts = [(f"The result of {name}", _of(progress, name)["result"]) for name in edge.after]
    parts += [("Your own earlier result", own["result"])] if own.get("result") else []
    parts += [("What became of it", own["rejection"])] if own.get("rejection") else []
    return "\n\n".join([message, *(f"=== {title} ===\n{text}" for title, text in parts)])


def begin(progress: Progress, edge: Edge, thread: Thread) -> None:
    progress.change(thread, delivers=edge.to, needs_review=edge.review)
    on = {name: _of(progress, name)["began"] for name in edge.after}
    _set(progress, edge.to, began=[progress.run_id, thread.number], on=on, done=False)


def is_current(progress: Progress, thread: Thread) -> bool:
    """Whether this thread's answer is, or may yet become, one that counts."""
    return _is_latest(progress, thread) and thread.delivers not in _stale(progress)


def review_of(progress: Progress, thread: Thread) -> ToolUse | None:
    return next((use for use in progress.uses_of(thread) if use.request == "review"), None)


def conclude(progress: Progress, thread: Thread, answer: str) -> Outcome:
    """Keep the answer, and return what the caller is told."""
    name, review = thread.delivers or "", review_of(progress, thread)
    rejection = review.result.removeprefix("Error: ") if review and review.failed else None
    if not _is_latest(progress, thread):
        return failed(rejection or f"{name} was begun again meanwhile, so this result does not count")
    _set(progress, name, result=answer, rejection=rejection, done=not rejection)
    if thread.needs_review and not review:
        rejection = f"{name} went stale before its review, so its result is withheld"
    warning = stale_warning(progress, thread)
    return failed(rejection + warning) if rejection else Outcome(answer + warning)


def stale_warning(progress: Progress, thread: Thread) -> str:
    """Of this thread's deliverable, and all that was built on it."""
    if not thread.delivers:
        return ""
    stale = _stale(progress)
    names = [name for name in _spread(progress, {thread.delivers: ""}) if name in stale]
    return f"\n\nStale, and to be run again: {', '.join(names)}." if names else ""


def _lack(progress: Progress, name: str, stale: dict[str, str]) -> str | None:
    if not (own := _of(progress, name)):
        return "has not run in this session"
    if name in stale:
        return f"is stale, since {stale[name]} was run again after it began"
    if own["done"]:
        return None
    return _going(progress, name) or ("was rejected in its review" if own.get("rejection") else "did not finish")


def _going(progress: Progress, name: str) -> str | None:
    run_id, number = _of(progress, name).get("began", (None, 0))
    if run_id != progress.run_id or not (thread := progress.threads[number]).speaking:
        return None
    return "waits for its review" if review_of(progress, thread) else "is still at work"


def _is_latest(progress: Progress, thread: Thread) -> bool:
    return _of(progress, thread.delivers or "").get("began") == [progress.run_id, thread.number]


def _stale(progress: Progress) -> dict[str, str]:
    """Each with the agent whose new run is the cause."""
    changed = {name: needed for name, needed, began in _links(progress) if _of(progress, needed).get("began") != began}
    return _spread(progress, changed)


def _spread(progress: Progress, causes: dict[str, str]) -> dict[str, str]:
    """Add all that was built on these, directly or not."""
    users = defaultdict(list)
    for name, needed, _ in _links(progress):
        users[needed].append(name)
    found = [*causes]
    for name in found:
        found += (new := [user for user in users[name] if user not in causes])
        causes |= dict.fromkeys(new, causes[name])
    return causes


def _links(progress: Progress) -> Iterator[tuple[str, str, Any]]:
    for key in (key for key in {**progress.earlier_notes, **progress.notes} if key.startswith(_PREFIX)):
        for needed, began in progress.note(key)["on"].items():
            yield key.removeprefix(_PREFIX), needed, began


def _of(progress: Progress, name: str) -> dict[str, Any]:
    return progress.note(_PREFIX + name) or {}


def _set(progress: Progress, name: str, **fields: Any) -> None:
    progress.set_note(_PREFIX + name, _of(progress, name) | fields)
