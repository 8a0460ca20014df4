"""Restores an agent's context object during replay, so that it matches the first run of the turn."""

from collections.abc import Callable
from typing import Any

from . import data
from .turn import Turn


class Context:
    """Snapshots the context after each tool and before each model call, and restores those snapshots during replay.

    That is needed because a tool that is answered from the journal changes nothing, and a hook that runs again may make
    a different change.
    """

    def __init__(self, turn: Turn, state: dict[str, Any], as_model_gets: Callable[[Any], Any] = str) -> None:
        self._turn, self._state = turn, {**state, "steps": dict(state.get("steps", {}))}
        self._as_model_gets = as_model_gets  # converts a result that cannot be serialised
        self._step = self._version = 0
        self._made = self.fields or {}
        self._earlier = state.get("context") or {}
        self.restore(self._made | (self._earlier if turn.is_resumed else turn.without_values(self._earlier)))
        self._latest = self.fields
        self._state["context"] = self.fields

    @property
    def fields(self) -> dict[str, Any] | None:
        return None if self._turn.context is None else data.dump_fields(self._turn.context)

    @property
    def changes(self) -> dict[str, Any]:
        return {name: value for name, value in (self.fields or {}).items() if self._made.get(name, ...) != value}

    @property
    def kept(self) -> dict[str, Any]:
        """The fields for the session to keep. The others, such as a token, are made anew for each turn."""
        return self._turn.without_values(self._earlier if self.fields is None else self.changes)

    def restore(self, fields: dict[str, Any] | None) -> None:
        if fields is not None and self._turn.context is not None:
            data.load_fields(self._turn.context, fields)

    async def before_model_call(self) -> None:
        self._step += 1
        if kept := self._state["steps"].get(str(self._step)):
            self.restore(kept)
        elif (now := self.fields) != self._latest:
            self._state["steps"][str(self._step)] = now
            await self._turn.save(self._state, done=[])
        self._latest = self.fields

    async def save_pause(self, paused: dict[str, Any]) -> None:
        self._state |= {"paused": paused, "context": self.fields, "steps": {}}
        self._step = 0
        await self._turn.save(self._state)

    def dump(self, result: Any) -> Any:
        """Serialise a tool's result with a snapshot of the context. `Results` uses this and `load`."""
        self._version += 1
        try:
            return [data.dump(result), self._version, self.fields]
        except data.NotData:
            return [data.dump(self._as_model_gets(result)), self._version, self.fields]

    def load(self, kept: Any) -> Any:
        result, version, fields = kept
        if version > self._version:  # parallel calls are answered in any order
            self._version = version
            self.restore(fields)
        return data.load(result)
