"""Runs on one session take turns, in the order in which they came."""

import asyncio
from collections.abc import Callable

from commonadk.engine.state import effects
from commonadk.engine.state.run_state import RunState
from commonadk.errors import InvalidRequest
from commonadk.journal.journal import Journal
from commonadk_protocol.conversation import entries_from

_STALLED_POLL_SECONDS = 1


async def join_session(
    journal: Journal, run_state: RunState, queue: Callable[[str], None], can_refuse: Callable[[], bool]
) -> str | None:
    """Wait for the session's earlier runs, and load their conversation and notes. Returns who answered last.

    An earlier run that is interrupted or waits for a person may stay so for days. This run is then refused if
    `can_refuse()`, and otherwise waits.
    """
    start, last = run_state.start, None
    if start.kept_session is None:
        run_state.earlier = entries_from(start.history or [])
    else:
        await _wait_for_earlier_runs(journal, run_state, queue, can_refuse)
        last, run_state.earlier = await journal.conversation(run_state)
    if start.session is not None:
        run_state.earlier_notes = await journal.notes(start.session)
        if any(entry.role == "assistant" for entry in run_state.earlier):
            last = last or run_state.note(effects.SPEAKER)  # from the journal: a client's history could name anyone
    return last


async def _wait_for_earlier_runs(
    journal: Journal, run_state: RunState, queue: Callable[[str], None], can_refuse: Callable[[], bool]
) -> None:
    session, stalled, is_queued = run_state.start.session, None, False
    while ahead := await journal.ahead_of(run_state):
        if journal.is_running(ahead.run_id):
            if not is_queued:
                queue(f"the run in progress on session {session}")
            stalled, is_queued = None, True
            await journal.until_free(ahead.run_id)
        elif not can_refuse():
            await asyncio.sleep(_STALLED_POLL_SECONDS)
        elif ahead == stalled:  # seen twice, since it may have ended between reading its row and testing its lock
            state = "waits for a person" if ahead.status == "waiting" else "was interrupted"
            advice = "`commonadk runs show` says how to carry it on, and `commonadk runs cancel` drops it"
            raise InvalidRequest(f"run {ahead.run_id} of session {session} {state}; {advice}")
        else:
            stalled = ahead
