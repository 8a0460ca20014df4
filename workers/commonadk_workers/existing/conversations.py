"""For SDKs whose objects hold their conversation: loads the session's into each, and lets no two turns share one.

An object that was made on import outlives the turn, and a tool may run it though the entrypoint has no link to it. So a
turn that meets any such object locks them all until it ends. An object that a factory returns a second time, as from a
cache or a late import, counts as imported from then on.
"""

import asyncio
import contextlib
import copy
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import wrapt

from commonadk_workers.failures import Unsupported

from .acts import unwatched
from .app import IN_USE
from .calls import Call, current_call
from .turn import current_turn, running_turn

State = dict[str, Any]

_POLL_SECONDS = 0.02


@dataclass
class _FirstUse:
    """The initial state of an object that a factory made, and whether the first turn to use it has ended."""

    state: State = field(default_factory=dict)
    is_over: bool = False


_made: dict[int, _FirstUse] = {}
_imported: dict[int, Any] = {}
_first: dict[int, State] = {}  # the initial state of each imported object
_in_use = threading.Lock()  # a thread lock, since a sync tool runs an agent on a loop of its own
_wrapped: set[tuple[type, str]] = set()
_closing: set[asyncio.Task[None]] = set()


def note(made: Any) -> None:
    """Record an object if it is made on import. The SDK's constructors call this; only imports use the main thread."""
    if threading.current_thread() is threading.main_thread():
        _imported[id(made)] = made


def imported() -> list[Any]:
    return list(_imported.values())


def wrap_once(kind: type, method: str, wrapper: Callable[..., Any]) -> None:
    if (kind, method) not in _wrapped:
        _wrapped.add((kind, method))
        wrapt.wrap_function_wrapper(kind, method, wrapper)


def calling_mcp(call: Any, _client: Any, args: Any, kwargs: Any) -> Any:
    """Count a call of an MCP tool as an act.

    An MCP client sends from a task of its own, where a tool's call looks the same as a harmless listing.
    """
    if turn := running_turn():
        turn.act("called a tool of an MCP server")
    return call(*args, **kwargs)


class Conversations:
    """The conversation-holding objects of one turn. A subclass says how its SDK's objects are read and written."""

    def __init__(self, saved: dict[str, State]) -> None:
        self._saved = dict(saved)
        self._objects: dict[str, Any] = {}
        self._first: dict[str, State] = {}
        self._ran: dict[Call, set[int]] = defaultdict(set)
        self._uses: list[_FirstUse] = []
        self._running = 0
        self._has_imported = self._is_over = False
        self._taking = threading.Lock()

    async def read(self, holder: Any) -> State:
        raise NotImplementedError

    async def write(self, holder: Any, state: State) -> None:
        raise NotImplementedError

    def may_change_unseen(self, holder: Any) -> bool:
        """Whether any tool may change this object undetected, as it may a memory."""
        return False

    def in_order(self, holders: list[Any]) -> list[Any]:
        """Sort the objects into the order in which their states must be written."""
        return holders

    @contextlib.asynccontextmanager
    async def open(self, holders: list[Any]) -> AsyncIterator[contextlib.AsyncExitStack]:
        """Take the objects for this turn, and yield a stack for cleanups.

        The cleanups run before any other turn gets the objects, however this turn ends.
        """
        stack = contextlib.AsyncExitStack()
        try:
            await self._note_first_uses(holders)
            if any(id(each) in _imported for each in holders):
                await self._take_imported(holders)
            else:
                await self._take(holders)
            yield stack
        finally:
            _closing.add(closing := asyncio.create_task(self._close(stack)))
            closing.add_done_callback(_closing.discard)
            await asyncio.shield(closing)

    @contextlib.asynccontextmanager
    async def running(self, holder: Any) -> AsyncIterator[None]:
        if self._is_over:
            raise asyncio.CancelledError
        self._running += 1
        try:
            if id(holder) in _imported:
                await self._take_imported([])
            call = current_call.get()
            while call:
                self._ran[call].add(id(holder))
                call = call.within
            yield
        finally:
            self._running -= 1

    async def changes(self, within: Call | None = None) -> dict[str, State]:
        """How each object differs from its initial state.

        With `within`, only the objects that this call may have changed.
        """
        changes = {} if within else dict(self._saved)
        for key, holder in list(self._objects.items()):
            if not within or id(holder) in self._ran[within] or self.may_change_unseen(holder):
                with unwatched():
                    now = await self.read(holder)
                changes[key] = {name: value for name, value in now.items() if value != self._first[key].get(name)}
        return {key: change for key, change in changes.items() if change or within}

    async def restore(self, changes: dict[str, State], is_latest: bool = True) -> None:
        """Apply the changes of a replayed tool call. `is_latest` is False if a later call was replayed already."""
        if changes.keys() - self._objects.keys():
            await self._take_imported([])
        keys = (key for key, holder in self._objects.items() if is_latest or not self.may_change_unseen(holder))
        await self._write({key: changes[key] for key in keys if key in changes})

    async def _note_first_uses(self, holders: list[Any]) -> None:
        others = {id(each): each for each in holders if id(each) not in _imported}
        while any(key in _made and not _made[key].is_over for key in others):
            if current_turn().start.is_nested:
                raise Unsupported(IN_USE)
            await asyncio.sleep(_POLL_SECONDS)
        for key, holder in others.items():
            if key in _made:
                _imported[key], _first[key] = holder, _made[key].state
            else:
                self._uses.append(_made.setdefault(key, _FirstUse()))
                weakref.finalize(holder, _made.pop, key)

    async def _take_imported(self, holders: list[Any]) -> None:
        await _acquire(self._taking)
        try:
            if not self._has_imported:
                if _in_use.locked() and current_turn().start.is_nested:
                    raise Unsupported(IN_USE)
                await _acquire(_in_use)
                self._has_imported = True
                await self._take([*holders, *_imported.values()])
        finally:
            self._taking.release()

    async def _take(self, holders: Iterable[Any]) -> None:
        seen = Counter(key.rpartition("/")[0] for key in self._objects)
        new = {}
        for holder in self.in_order([*{id(each): each for each in holders}.values()]):
            name = getattr(holder, "name", type(holder).__name__)
            seen[name] += 1
            with unwatched():
                first = _first.get(id(holder)) or await self.read(holder)
            if id(holder) in _imported:
                _first[id(holder)] = first
            elif id(holder) in _made:
                _made[id(holder)].state = first
            self._objects[key := f"{name}/{seen[name]}"], self._first[key] = holder, first
            if key in self._saved or id(holder) in _imported:
                new[key] = self._saved.get(key, {})
        await self._write(new)

    async def _write(self, changes: dict[str, State]) -> None:
        with unwatched():
            for key, change in changes.items():
                await self.write(self._objects[key], copy.deepcopy(self._first[key] | change))

    async def _close(self, stack: contextlib.AsyncExitStack) -> None:
        self._is_over = True
        try:
            await stack.aclose()
            while self._running:  # an agent still runs in a tool's thread, which cannot be cancelled
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            for use in self._uses:
                use.is_over = True
            if self._has_imported:
                _in_use.release()


async def _acquire(lock: threading.Lock) -> None:
    while not lock.acquire(blocking=False):
        await asyncio.sleep(_POLL_SECONDS)
