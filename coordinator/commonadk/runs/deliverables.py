"""`after` and `review`: which results a session holds, and whether other work may build on them.

A deliverable is a note. It has the run and thread that last began it, the agents that it was built `on`, and the
latest `result`. That counts once `done`, unless it is `stale`, which names what has been begun again since.
"""

from collections import defaultdict
from typing import Any

from .progress import Progress
from .recorder import Outcome, failed
from .records import Thread, ToolUse
from .tools import Edge

_PREFIX = "deliverable/"


def refusal(progress: Progress, edge: Edge) -> Outcome | None:
    lacks = [f"{name} {lack}" for name in edge.after if (lack := _lack(progress, name))]
    return failed(f"{edge.to} cannot start yet, as {'; '.join(lacks)}") if lacks else None


def briefing(progress: Progress, edge: Edge, message: str) -> str:
    own = (edge.delivers and _of(progress, edge.to)) or {}
    parts = [(f"The result of {name}", _of(progress, name)["result"]) for name in edge.after]
    parts += [("Your own earlier result", own["result"])] if own.get("result") else []
    parts += [("What became of it", own["rejection"])] if own.get("rejection") else []
    return "\n\n".join([message, *(f"=== {title} ===\n{text}" for title, text in parts)])


def begin(progress: Progress, edge: Edge, thread: Thread) -> None:
    progress.change(thread, delivers=edge.to, needs_review=edge.review)
    _set(progress, edge.to, run=progress.run_id, thread=thread.number, on=list(edge.after), done=False, stale=None)
    for name in _built_on(progress, edge.to):
        if not _of(progress, name)["stale"]:
            _set(progress, name, stale=edge.to)


def is_current(progress: Progress, thread: Thread) -> bool:
    """Whether this thread's answer is, or may yet become, one that counts."""
    return _is_latest(progress, thread) and not _of(progress, thread.delivers or "")["stale"]


def review_of(progress: Progress, thread: Thread) -> ToolUse | None:
    return next((use for use in progress.uses_of(thread) if use.request == "review"), None)


def conclude(progress: Progress, thread: Thread, answer: str) -> Outcome:
    """Keep the answer, and return what the caller is told."""
    name, review = thread.delivers or "", review_of(progress, thread)
    rejection = review.result.removeprefix("Error: ") if review and review.failed else None
    if not _is_latest(progress, thread):
        return failed(rejection or f"{name} was begun again meanwhile, so this result does not count")
    _set(progress, name, result=answer, rejection=rejection, done=not rejection)
    is_stale = bool(_of(progress, name)["stale"])
    stale = [name] * is_stale + [other for other in _built_on(progress, name) if _of(progress, other)["stale"]]
    warning = f"\n\nStale, and to be run again: {', '.join(stale)}." if stale else ""
    return failed(rejection + warning) if rejection else Outcome(answer + warning)


def _lack(progress: Progress, name: str) -> str | None:
    if not (own := _of(progress, name)):
        return "has not run in this session"
    if own["stale"]:
        return f"is stale, since {own['stale']} was run again after it began"
    if own["done"]:
        return None
    if own["run"] == progress.run_id and (thread := progress.threads[own["thread"]]).speaking:
        return "waits for its review" if review_of(progress, thread) else "is still at work"
    return "was rejected in its review" if own.get("rejection") else "did not finish"


def _is_latest(progress: Progress, thread: Thread) -> bool:
    own = _of(progress, thread.delivers or "")
    return (own.get("run"), own.get("thread")) == (progress.run_id, thread.number)


def _built_on(progress: Progress, first: str) -> list[str]:
    """Directly or not."""
    users = defaultdict(list)
    for key in (key for key in {**progress.earlier_notes, **progress.notes} if key.startswith(_PREFIX)):
        for needed in progress.note(key)["on"]:
            users[needed].append(key.removeprefix(_PREFIX))
    found, seen = [first], {first}
    for name in found:
        found += (new := [user for user in users[name] if user not in seen])
        seen.update(new)
    return found[1:]


def _of(progress: Progress, name: str) -> dict[str, Any]:
    return progress.note(_PREFIX + name) or {}


def _set(progress: Progress, name: str, **fields: Any) -> None:
    progress.set_note(_PREFIX + name, _of(progress, name) | fields)
