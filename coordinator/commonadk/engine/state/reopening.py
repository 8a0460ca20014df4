"""Takes a run's failure back, so that it goes on as if it had been interrupted at that moment."""

from commonadk.errors import InvalidRequest
from commonadk_protocol.events import Event

from .records import Stop
from .run_state import RunState


def reopen(run_state: RunState) -> None:
    if not run_state.stops:  # it failed under journal 1 or 2, which kept none
        if run_state.start.history is not None:
            raise InvalidRequest(f"run {run_state.run_id} cannot go on, as its client's conversation was not kept")
        error = run_state.events[-1].seq
        run_state.add(Stop(number=len(run_state.stops), first_event=error, last_event=error, seconds=run_state.seconds))
    stop = run_state.stops[-1]
    for number, state in stop.open_calls:
        run_state.change(run_state.uses[number], state=state, result="", failed=False)
    for number in stop.given_up:
        run_state.change(run_state.uses[number], redone_from=None)
    for number in stop.speaking:
        run_state.change(run_state.threads[number], speaking=True, retries=0, model=0, hides_files=False)
    run_state.withdraw(stop)
    run_state.set_status("running")


def before_failure(run_state: RunState) -> list[Event]:
    """The events that `reopen` leaves."""
    stop = run_state.stops[-1] if run_state.stops else None
    return [e for e in run_state.events if e.seq < stop.first_event] if stop else run_state.events[:-1]
