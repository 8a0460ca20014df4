"""Chat: a user's sessions, the turns of one, and the crew at work."""

import time
from functools import partial
from typing import Any

from markupsafe import Markup

from commonadk.engine.state.records import ToolUse
from commonadk.journal.summary import summarise
from commonadk.project.config import edge_label
from commonadk.reporting.page.graph import Drawing, graph_of
from commonadk.serve.backend import public
from commonadk.serve.console.markdown import as_html
from commonadk.serve.console.visit import Regions, Visit
from commonadk_protocol import events
from commonadk_protocol.files import link_to

_TURNS = _SESSIONS = 30  # at first; a link shows as many more
_SESSIONS_FRESH_SECONDS = 5


def chat(visit: Visit) -> Regions:
    user, given = visit.user, visit.query.get("session", "")
    turns, listed = visit.number("turns", _TURNS), visit.number("sessions", _SESSIONS)
    found = visit.archive.runs_in(user.session_for(given), turns + 1) if given else []
    headings = [each for each in found[-turns:] if user.owns(each)]
    last = headings[-1] if headings else None
    shown = [
        visit.kept(each["run_id"], (visit.version_of(each), each is last), partial(_turn, visit, each, each is last))
        for each in headings
    ]
    freshness = last["run_id"] if last else None, listed, time.monotonic() // _SESSIONS_FRESH_SECONDS
    sessions = visit.kept("sessions", freshness, partial(visit.archive.sessions, user.name, listed + 1))
    crew = visit.crew()
    main = visit.render(
        "chat.html",
        session=given,
        sessions=[(user.session_as_given(s), first) for s, first in sessions[:listed] if user.can_name(s)],
        more_sessions=listed + _SESSIONS if sessions[listed:] else None,
        more_turns=turns + _TURNS if found[turns:] else None,
        shown=[html for html, _ in shown],
        last=last,
        entry=visit.project.agent(visit.project.entry),
        graph=shown[-1][1] if shown else graph_of(crew.runtimes, crew.links, [], is_upright=True),
    )
    if not (last and last["status"] == "running" and (live := visit.live.get(last["run_id"]))):
        return {"main": main, "live": ""}
    pieces = live.pieces[:]
    text = visit.kept("live", (id(live.pieces), len(pieces)), lambda: as_html("".join(pieces), last["run_id"]))
    return {"main": main, "live": text}


def _turn(visit: Visit, heading: dict[str, Any], is_last: bool) -> tuple[Markup, Drawing]:
    stored, _ = visit.archive.read_to_show(heading["run_id"])
    run_state, crew = stored.run_state, visit.crew(stored.run_state.start.target)
    run = stored.heading | summarise(run_state)
    sent, prompt = [each for each in run_state.attachments.values() if not each.is_made], run["prompt"]
    for file in sent:
        prompt = prompt.replace(link_to(file.name, file.id), "")
    html = visit.render(
        "turn.html",
        run=run | {"prompt": prompt.strip(), "error": run["error"] and public(run["error"])},
        sent=sent,
        is_last=is_last,
        agents={
            event.agent_name: event.runtime for event in run_state.events if isinstance(event, events.AgentStarted)
        },
        tools=[*dict.fromkeys(use.tool for use in run_state.uses if use.started_at and not _is_of_crew(use))],
        is_structured=run_state.is_structured,
    )
    return html, graph_of(crew.runtimes, crew.links, run_state.events, is_upright=True)


def _is_of_crew(use: ToolUse) -> bool:
    """The badges and the graph show those."""
    return use.unasked or use.tool.startswith((edge_label("delegate", ""), edge_label("handoff", "")))
