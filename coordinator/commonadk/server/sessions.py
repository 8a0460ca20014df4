"""Runs on one session take turns, in the order in which they came."""

import asyncio
import time
from collections.abc import Callable

from commonadk.engine.state import effects
from commonadk.errors import InvalidRequest
from commonadk.journal.claim import Claim
from commonadk.journal.journal import Journal
from commonadk.journal.sessions import Unfinished

_STALLED_POLL_SECONDS = 1
_ADOPTION_SECONDS = 15
"""A run that no coordinator has taken over by then may be one that none can."""


async def join_session(
    journal: Journal, claim: Claim, queue: Callable[[str], None], can_refuse: Callable[[], bool], has_failover: bool
) -> str | None:
    """Wait for the session's earlier runs, and load their conversation and notes. Returns who answered last.

    An earlier run that is interrupted or waits for a person may stay so for days. This run is then refused if
    `can_refuse()`, and otherwise waits.
    """
    run_state, is_queued, claimed_at = claim.run_state, False, time.monotonic()
    while isinstance(found := await journal.join(claim), Unfinished):
        ahead, session = found.run, run_state.start.session
        claimed_at = time.monotonic() if found.is_claimed else claimed_at
        is_orphan = has_failover and ahead.status == "running" and ahead.is_unattended
        if found.is_claimed or (is_orphan and time.monotonic() < claimed_at + _ADOPTION_SECONDS):
            if not is_queued:
                queue(f"the run in progress on session {session}")
            is_queued = True
            await journal.until_free(ahead.id)
        elif not can_refuse():
            await asyncio.sleep(_STALLED_POLL_SECONDS)
        else:
            state = "waits for a person" if ahead.status == "waiting" else "was interrupted"
            advice = "`commonadk runs show` says how to carry it on, and `commonadk runs cancel` drops it"
            raise InvalidRequest(f"run {ahead.id} of session {session} {state}; {advice}")
    if found is None and any(entry.role == "assistant" for entry in run_state.earlier.entries):
        return run_state.note(effects.SPEAKER) or None  # from the journal: a client's history could name anyone
    return found
