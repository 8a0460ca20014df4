"""Checkpoints a flow's progress.

On replay, a method that had finished does not run, and returns its recorded result.
"""

import ast
import asyncio
import contextlib
import inspect
from collections import Counter, defaultdict
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import crewai
import wrapt

from commonadk_workers.existing import data
from commonadk_workers.existing.turn import Turn
from commonadk_workers.existing.values import has_any
from commonadk_workers.tools.results import is_the_users

_OF_THE_SDK = {"human_feedback_history", "last_human_feedback", "stream"}
_ORDER_SECONDS = 5  # how long a method waits for an earlier one, which an edit to the code may have removed

current_method: ContextVar[tuple[str | None, str]] = ContextVar("current_method", default=(None, ""))
"""The name and the scope of the flow's method that is running."""
_progress: ContextVar["Progress | None"] = ContextVar("progress", default=None)


def install() -> None:
    # Nothing public can stand in for a method, and `@persist` keeps only the state.
    wrapt.wrap_function_wrapper(crewai.Flow, "_execute_method", _execute)


def begin(turn: Turn, flow: Any) -> "Progress":
    _progress.set(progress := Progress(turn, flow))
    return progress


def state_of(flow: Any) -> Any:
    return flow._state  # some versions' `state` is a proxy, which cannot be read as a whole


def attributes_of(flow: Any) -> dict[str, Any]:
    """The attributes that the user's code has set on the flow."""
    others = _OF_THE_SDK | set(getattr(crewai.Flow, "model_fields", ()))
    public = {name for name in vars(flow) if not name.startswith("_")} - others
    return {name: getattr(flow, name) for name in public | _private_names(flow.__class__) if hasattr(flow, name)}


@cache
def _private_names(kind: type) -> set[str]:
    """The private attributes that the user's classes assign. Only their source tells those from the SDK's."""
    trees = (ast.parse(Path(inspect.getfile(base)).read_bytes()) for base in filter(is_the_users, kind.__mro__))
    stored = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Attribute))
    return {node.attr for node in stored if node.attr.startswith("_") and isinstance(node.ctx, ast.Store)}


class Progress:
    """Runs or replays a flow's methods in one turn, and checkpoints those that finish."""

    def __init__(self, turn: Turn, flow: Any) -> None:
        self.flow, self._turn = flow, turn
        self.fields = _inputs_of(state_of(flow))
        """The fields of the flow's state that could take the prompt."""
        self.values = _values_for(state_of(flow), turn.values)
        """The run's values that its state takes."""
        kept = turn.state or {}
        self.version: int = kept.get("version", 0)
        """Counts the calls of tools, so that the state of an earlier one never replaces that of a later one."""
        self.versions: dict[str, int] = defaultdict(lambda: kept.get("version", 0))
        self._finished: list[dict[str, Any]] = [*kept.get("finished", ())]
        self._replays = {each["scope"]: asyncio.Event() for each in self._finished}
        self._to_restore = kept if turn.is_resumed else None
        self._counts: Counter[str] = Counter()
        self._can_save = True
        if "state" in kept:
            data.load_fields(state_of(flow), kept["state"])
        self._not_data = self._what_is_not_data()
        self._running: dict[str, Any] = {}  # by scope, with the flow's values as the method began
        self._unsaved: list[str] = []

    def keep(self) -> None:
        state = data.dump_fields(state_of(self.flow))
        self._turn.keep({"state": {name: value for name, value in state.items() if name not in self.values}})

    async def run(self, name: str, method: Any, *args: Any, **kwargs: Any) -> Any:
        if kept := self._to_restore:  # only now, since `kickoff` has put its inputs into the state again
            self._to_restore = None
            data.load_fields(state_of(self.flow), kept["state"])
            for attribute, value in data.load(kept["attributes"]).items():
                setattr(self.flow, attribute, value)
        self._counts[name] += 1
        scope = f"<{name} {self._counts[name]}>"
        await self._after_earlier(scope)
        if scope in self._replays:
            return self._replay(scope)
        seen, token = len(self._feedback(name)), current_method.set((name, scope))
        self._running[scope] = self._values()
        try:
            if inspect.iscoroutinefunction(method) or asyncio.iscoroutinefunction(method):
                result = await method(*args, **kwargs)
            else:
                result = await asyncio.to_thread(method, *args, **kwargs)
            result = await result if inspect.iscoroutine(result) else result
            del self._running[scope]
            await self._save(scope, [result, self._feedback(name)[seen:]])
            return result
        finally:
            current_method.reset(token)
            self._turn.leave_scope(scope)

    async def _after_earlier(self, scope: str) -> None:
        """Wait until the methods that finished earlier are replayed.

        The order in which methods finish decides which listeners run, and what the answer is.
        """
        for earlier, replayed in self._replays.items():
            if earlier == scope:
                return
            if not replayed.is_set():
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(replayed.wait(), _ORDER_SECONDS)
                replayed.set()

    def _replay(self, scope: str) -> Any:
        result, feedback = data.load(next(each["gave"] for each in self._finished if each["scope"] == scope))
        for each in feedback:
            self.flow.human_feedback_history.append(each)
            self.flow.last_human_feedback = each
        self._replays[scope].set()
        return result

    async def _save(self, scope: str, gave: Any) -> None:
        """Checkpoint a finished method.

        If it leaves a value that cannot be serialised, it must run again on replay, and so must all that finish after
        it.
        """
        try:
            self._finished.append({"scope": scope, "gave": data.dump(gave)})
        except (data.NotData, RecursionError):
            self._can_save = False
        self._can_save &= self._what_is_not_data().items() <= self._not_data.items()
        self._unsaved.append(scope)
        values = self._values()
        # Do not save a change that an unfinished method may have made, since on replay it would make that change again.
        if self._can_save and all(before == values for before in self._running.values()):
            done, self._unsaved = self._unsaved, []
            await self._turn.save(values | {"finished": self._finished, "version": self.version}, done=done)

    def _values(self) -> dict[str, Any]:
        state, attributes = state_of(self.flow), attributes_of(self.flow)
        return {"state": data.dump_fields(state), "attributes": data.dump_fields(attributes)}

    def _what_is_not_data(self) -> dict[str, type]:
        holders = {"state.": dict(state_of(self.flow)), "": attributes_of(self.flow)}
        return {
            prefix + name: type(fields[name])
            for prefix, fields in holders.items()
            for name in fields.keys() - data.dump_fields(fields).keys()
        }

    def _feedback(self, method: str) -> list[Any]:
        """The human feedback given for a method. Older versions ask for it within the method."""
        return [each for each in getattr(self.flow, "human_feedback_history", ()) if each.method_name == method]


class Changes:
    """Saves a tool's changes to the flow's state together with its result, since the tool does not run on replay."""

    def __init__(self) -> None:
        self._progress = progress = _progress.get()
        self._before = data.dump_fields(state_of(progress.flow)) if progress else {}

    def dump(self, result: Any) -> Any:
        try:
            kept = data.dump(result)
        except (data.NotData, RecursionError):
            kept = str(result)  # as the model gets it
        if not (progress := self._progress):
            return [kept, 0, {}]
        progress.version += 1
        now = data.dump_fields(state_of(progress.flow))
        changed = {name: value for name, value in now.items() if self._before.get(name, ...) != value}
        return [kept, progress.version, changed]

    def load(self, kept: Any) -> Any:
        result, version, changed = kept
        if progress := self._progress:
            progress.version = max(progress.version, version)
            state = state_of(progress.flow)
            for name in (name for name in changed if version > progress.versions[name]):
                progress.versions[name] = version
                (dict.__setitem__ if isinstance(state, dict) else setattr)(state, name, data.load(changed[name]))
        return data.load(result)


def _values_for(state: Any, values: dict[str, Any]) -> dict[str, Any]:
    """A state with no model takes them all. With an `id`, `@persist` would load another flow's state."""
    names = values if isinstance(state, dict) and has_any(values) else dict(state)
    return {name: value for name, value in values.items() if name in names and name != "id"}


def _inputs_of(state: Any) -> list[str]:
    fields = {name: value for name, value in dict(state).items() if name != "id"}
    return [name for name, value in fields.items() if value is None or isinstance(value, str)] or [*fields]


def _execute(execute: Any, flow: Any, args: Any, kwargs: Any) -> Any:
    if not (progress := _progress.get()) or progress.flow is not flow:  # an agent's executor is a flow too
        return execute(*args, **kwargs)
    name, method, *given = args

    async def once(*args: Any, **kwargs: Any) -> Any:
        return await progress.run(str(name), method, *args, **kwargs)

    return execute(name, once, *given, **kwargs)
