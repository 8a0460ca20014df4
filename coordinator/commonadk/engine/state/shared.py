"""What tools and expressions know of a run: its user, session and values, and the state that its crew shares."""

import json
from typing import Any

from commonadk_protocol.messages import CallContext

from .recorder import Recorder
from .records import ToolUse
from .run_state import RunState

_NOTE = "state"


def state_of(run_state: RunState) -> dict[str, Any]:
    return run_state.note(_NOTE) or {}


def has_changed(run_state: RunState) -> bool:
    return _NOTE in run_state.notes


def set_state(run_state: RunState, recorder: Recorder, state: str) -> str:
    """Returns the changes as JSON: the keys that were set, and a list of those that were removed."""
    old, new = state_of(run_state), json.loads(state)
    run_state.set_note(_NOTE, new)
    recorder.state_updated(new)
    changed = {key: value for key, value in new.items() if key not in old or json.dumps(old[key]) != json.dumps(value)}
    return json.dumps([changed, [key for key in old if key not in new]])


def with_changes(run_state: RunState, changes: str | None) -> str | None:
    """The state as JSON, after changes that another run made to its own."""
    if changes is None:
        return None
    changed, removed = json.loads(changes)
    return json.dumps({key: value for key, value in (state_of(run_state) | changed).items() if key not in removed})


def update_state(run_state: RunState, recorder: Recorder, given: str) -> None:
    """Take a client's keys. It may know only some, and has seen secrets masked, so those are put back."""

    def restored(new: Any, old: Any) -> Any:
        if isinstance(new, dict) and isinstance(old, dict):
            return {key: restored(value, old.get(key)) for key, value in new.items()}
        if isinstance(new, list) and isinstance(old, list):
            return [*map(restored, new, old), *new[len(old) :]]
        return old if isinstance(old, str) and new == recorder.mask(old) else new

    recorder.secrets.learn(state := state_of(run_state))
    set_state(run_state, recorder, json.dumps(state | restored(json.loads(given), state)))


def names_of(run_state: RunState) -> dict[str, Any]:
    """For an expression."""
    start, values = run_state.start, json.loads(run_state.start.values or "{}")
    return {"user": start.user, "session": start.session, "values": values, "state": state_of(run_state)}


def context_of(run_state: RunState, call: str, with_state: bool) -> CallContext:
    """For the user's code. `call` is its `call_id`."""
    return CallContext(
        user=run_state.start.user,
        session=run_state.start.session,
        run_id=run_state.run_id,
        call_id=call,
        values=run_state.start.values or "{}",
        state=json.dumps(state_of(run_state)) if with_state else None,
    )


def call_id(run_state: RunState, use: ToolUse) -> str:
    return use.call_id or f"{run_state.run_id}-{use.number}"
