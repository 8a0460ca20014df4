"""Runs: the list, one run's steps, and its requests to models."""

import time
from functools import partial
from typing import Any

from commonadk.engine.state.run_state import RunState
from commonadk.errors import InvalidRequest
from commonadk.journal.archive import Archive
from commonadk.reporting.page.render import view_of
from commonadk.reporting.requests import readable_calls
from commonadk.serve.backend import public
from commonadk.serve.console.visit import Regions, Visit
from commonadk.serve.refusal import Refused
from commonadk.serve.users.user import User

_RUNS, _STEPS, _REQUESTS = 50, 300, 20  # on a page
_MOST_CHARACTERS = 10_000  # of a call's arguments or result, until that call is chosen


def own_heading(archive: Archive, user: User, run_id: str) -> dict[str, Any]:
    """Another user's run looks like one that does not exist."""
    try:
        heading = archive.heading(run_id)
    except InvalidRequest:
        heading = None
    if not (heading and heading["run_id"] == run_id and user.owns(heading)):
        raise Refused(404, f"there is no run {run_id!r:.100}")
    return heading


def listing(visit: Visit) -> Regions:
    given = {name: visit.query.get(name, "").strip() for name in ("q", "status", "agent")}
    wanted = visit.user.search(words=given["q"], status=given["status"] or None, agent=given["agent"] or None)
    pages = visit.pages(_RUNS, visit.archive.count(wanted))
    found = visit.archive.page(wanted, pages.skipped, pages.size)
    return {
        "main": visit.render("runs.html", runs=found, pages=pages, given=given, agents=sorted(visit.project.agents))
    }


def steps(visit: Visit, run_id: str) -> Regions:
    def render() -> str:
        shown, chosen = _shown(visit, *visit.archive.read_to_show(run_id)[0]), visit.query.get("step")
        place = next((place for place, (_, step) in enumerate(shown["rows"]) if step.key == chosen), 0)
        pages = visit.pages(_STEPS, len(shown["rows"]), place // _STEPS + 1)
        shown |= {"rows": shown["rows"][pages.part], "chosen": chosen, "most_characters": _MOST_CHARACTERS}
        return visit.render("steps.html", **shown, pages=pages)

    heading = own_heading(visit.archive, visit.user, run_id)
    second = int(time.time()) if heading["status"] == "running" else None  # the bars of calls in flight grow
    return {"main": visit.kept("main", (visit.version_of(heading), second), render)}


def requests(visit: Visit, run_id: str) -> Regions:
    heading = own_heading(visit.archive, visit.user, run_id)
    return {"main": visit.kept("main", visit.version_of(heading), partial(_requests, visit, run_id))}


def _requests(visit: Visit, run_id: str) -> str:
    pages = visit.pages(_REQUESTS, visit.archive.count_model_calls(run_id))
    stored, traffic = visit.archive.read_to_show(run_id, pages.part)
    calls = readable_calls(traffic, is_abridged=not visit.query.get("whole"))
    return visit.render(
        "requests.html",
        **_shown(visit, *stored),
        model_calls=[*enumerate(calls, pages.skipped + 1)],
        pages=pages,
        are_kept=stored.run_state.start.keeps_requests,
    )


def _shown(visit: Visit, heading: dict[str, Any], run_state: RunState) -> dict[str, Any]:
    shown = view_of(visit.crew(run_state.start.target), heading, run_state)
    run, user = shown["run"], visit.user
    run["error"] = public(run["error"]) if run["error"] and not user.is_admin else run["error"]
    run["session"] = run["session"] and user.session_as_given(run["session"])
    has_chat = heading["session"] and heading["user"] == user.name and user.can_name(heading["session"])
    waiting, run["requests"] = run["requests"], []  # they are shown as in the inbox
    return shown | {"to_step": f"#/runs/{run['run_id']}?step=", "has_chat": has_chat, "waiting": waiting}
