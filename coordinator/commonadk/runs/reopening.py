"""Takes a run's failure back, so that it goes on as if it had been interrupted at that moment."""

from commonadk_protocol.events import Event

from ..errors import InvalidRequest
from .progress import Progress
from .records import Stop


def reopen(progress: Progress) -> None:
    if not progress.stops:  # it failed under journal 1 or 2, which kept none
        if progress.start.history is not None:
            raise InvalidRequest(f"run {progress.run_id} cannot go on, as its client's conversation was not kept")
        error = progress.events[-1].seq
        progress.add(Stop(number=len(progress.stops), first_event=error, last_event=error, seconds=progress.seconds))
    stop = progress.stops[-1]
    for number, state in stop.open_calls:
        progress.change(progress.uses[number], state=state, result="", failed=False)
    for number in stop.given_up:
        progress.change(progress.uses[number], redone_from=None)
    for number in stop.speaking:
        progress.change(progress.threads[number], speaking=True, retries=0)
    progress.withdraw(stop)
    progress.set_status("running")


def before_failure(progress: Progress) -> list[Event]:
    """The events that `reopen` leaves."""
    stop = progress.stops[-1] if progress.stops else None
    return [e for e in progress.events if e.seq < stop.first_event] if stop else progress.events[:-1]
