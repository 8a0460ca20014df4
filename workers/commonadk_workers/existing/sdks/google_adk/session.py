"""An ADK session as JSON: its state, its events and its artifacts."""

import copy
import inspect
import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from google.adk.events import Event
from google.genai import types

from commonadk_workers.existing import data
from commonadk_workers.existing.turn import Turn


class Session:
    def __init__(self, turn: Turn, runner: Any) -> None:
        self.runner = runner
        user = turn.our_context.user or "user"
        user = quote(user, safe="") if re.search(r"[/\\\0]|^.:", user) else user  # ADK refuses what looks like a path
        self.ids = {"user_id": user, "session_id": quote(turn.start.conversation, safe="")}
        self._turn, self._kept = turn, turn.state or {}
        self._where = {"app_name": runner.app_name, **self.ids}
        self._input = turn.input if isinstance(turn.input, dict) else {}
        self._values = {k: v for k, v in turn.values.items() if k not in self._input and k != "session_id"}
        self._made = data.dump_fields(turn.context or {})
        # The number of events from before this turn.
        self._earlier = self._kept.get("earlier", len(self._kept.get("events", ())))
        self.paused = [from_json(types.FunctionCall, call) for call in self._kept.get("paused", ())]

    @property
    def temporary(self) -> dict[str, Any]:
        """The option of `run_async` for values named `temp:...`, which a new session would drop."""
        delta = {name: value for name, value in self._values.items() if name.startswith("temp:")}
        return {"state_delta": delta} if delta else {}

    def restore(self) -> None:
        """Rebuild the session. A value of `input:` that is the same as last turn does not undo the agent's changes."""
        kept, sessions = self._kept, self.runner.session_service
        given = {key: value for key, value in self._input.items() if (key, value) not in kept.get("input", {}).items()}
        state = (self._turn.context or {}) | data.load(kept.get("state", {})) | copy.deepcopy(given)
        state |= {} if self._turn.is_resumed else self._values
        session = _at_once(sessions.create_session(**self._where, state=state))
        for event in kept.get("events", ()):
            _at_once(sessions.append_event(session, from_json(Event, event)))
        for name, part in kept.get("artifacts", ()):
            artifact = from_json(types.Part, part)
            _at_once(self.runner.artifact_service.save_artifact(**self._where, filename=name, artifact=artifact))

    def read(self) -> Any:
        return _at_once(self.runner.session_service.get_session(**self._where))

    def dump(self, paused: Iterable[types.FunctionCall] = ()) -> dict[str, Any]:
        session, service = self.read(), self.runner.artifact_service
        artifacts = [
            [name, to_json(_at_once(service.load_artifact(**self._where, filename=name, version=version)))]
            for name in _at_once(service.list_artifact_keys(**self._where))
            for version in _at_once(service.list_versions(**self._where, filename=name))
        ]
        # The state is kept whole and with its types, so the events need not rebuild it.
        events = [to_json(event, exclude={"actions": {"state_delta"}}) for event in session.events]
        state = data.dump_fields(session.state)
        if not paused:  # the next turn has its own values, and calls `context:` again
            state = {k: v for k, v in state.items() if k not in self._values and self._made.get(k, ...) != v}
        now = {"state": state, "events": events, "artifacts": artifacts}
        pause = {"paused": [*map(to_json, paused)], "earlier": self._earlier} if paused else {}
        return now | pause | {"input": self._input}

    def without_this_turn(self) -> dict[str, Any]:
        now = self.dump()
        return now | {"events": now["events"][: self._earlier]}


def to_json(model: Any, **options: Any) -> Any:
    """Dump one of ADK's models. None gives `{}`: ADK treats an artifact whose part is empty as missing."""
    return model.model_dump(mode="json", exclude_none=True, fallback=str, **options) if model else {}


def from_json(kind: Any, kept: Any) -> Any:
    return kind.model_validate_json(json.dumps(kept))  # bytes are decoded only from JSON text


def _at_once(called: Any) -> Any:
    """Get an in-memory service's result without awaiting. They never suspend, and before ADK 1 were not async."""
    if not inspect.iscoroutine(called):
        return called
    try:
        called.send(None)
    except StopIteration as done:
        return done.value
    raise RuntimeError("ADK's in-memory session could not be used at once")
