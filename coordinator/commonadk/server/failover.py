"""In a shared journal: carries on the runs that other coordinators have lost, and hands this one's over."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Collection
from functools import partial

from commonadk.errors import CommonADKError
from commonadk.journal import orphans
from commonadk.journal.journal import Journal

from .execution import RunExecution

_LOOK_SECONDS = 0.5
_AT_A_TIME = 100  # so that several coordinators share the runs of one
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 2, 120
_DRAIN_POLL_SECONDS = 0.02


async def adopt(journal: Callable[[], Awaitable[Journal]], carry_on: Callable[[str], "asyncio.Task[bool]"]) -> None:
    """Until it is cancelled. A run for which `carry_on` gives False is tried less and less often."""

    def note(run_id: str, task: "asyncio.Task[bool]") -> None:
        going.discard(run_id)
        if task.cancelled() or task.result():
            pauses.pop(run_id, None)
        else:
            pause = min(2 * pauses[run_id][0], _LONGEST_PAUSE_SECONDS) if run_id in pauses else _FIRST_PAUSE_SECONDS
            pauses[run_id] = pause, time.monotonic() + pause

    going: set[str] = set()
    pauses: dict[str, tuple[float, float]] = {}  # with the time at which each ends
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        with contextlib.suppress(CommonADKError):
            opened = await journal()
            found, now = await opened.use(partial(orphans.find, opened.ownership)), time.monotonic()
            for run_id in [run_id for run_id, (_, end) in pauses.items() if end < now - _LONGEST_PAUSE_SECONDS]:
                del pauses[run_id]
            due = [run_id for run_id in found if run_id not in going and pauses.get(run_id, (0, 0))[1] <= now]
            for run_id in due[:_AT_A_TIME]:
                going.add(run_id)
                carry_on(run_id).add_done_callback(partial(note, run_id))


async def hand_over(executions: Collection[RunExecution], seconds: float) -> None:
    """Returns once no unattended run is left here, which is after these seconds at the latest.

    A run that is queued goes at once. Any other has half of the time to end, and then goes at the first moment at which
    it has no tool in flight.
    """
    began = time.monotonic()
    while left := [each for each in executions if each.is_unattended]:
        part = (time.monotonic() - began) / seconds if seconds > 0 else 1
        for each in left:
            if part >= 1 or each.is_queued or (part >= 0.5 and each.is_at_rest):
                each.hand_over()
        await asyncio.sleep(_DRAIN_POLL_SECONDS)
