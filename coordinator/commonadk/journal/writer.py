"""Does a coordinator's work on the journal in a thread. What comes up during one commit shares the next."""

import asyncio
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, Protocol, TypeVar

from .appends import Append
from .ownership import Hold, Ownership

T = TypeVar("T")
_Then = Callable[[Any, Exception | None], None]

_URGENT_SECONDS, _OTHER_SECONDS = 0.002, 0.25
"""How long changes that nobody waits for stay unsaved. A barrier usually comes first, and takes them along."""


class Source(Protocol):
    hold: Hold

    def take(self) -> list[Append]:
        """All its appends that are not known to be written, with a new one."""

    def written(self) -> None:
        """Those that `take` last gave are in the journal."""


class Writer:
    def __init__(self, ownership: Ownership) -> None:
        self._ownership = ownership
        self._loop = asyncio.get_running_loop()
        self._awaited: dict[Source, list[asyncio.Future[None]]] = {}
        self._due: dict[Source, None] = {}
        self._timers: dict[Source, asyncio.TimerHandle] = {}
        self._is_synced = False
        self._is_busy = False
        self._jobs: SimpleQueue[tuple[Callable[[], Any], _Then] | None] = SimpleQueue()
        threading.Thread(target=self._work, name="journal", daemon=True).start()

    def soon(self, source: Source, is_urgent: bool = False) -> None:
        if source in self._awaited or source in self._due or (source in self._timers and not is_urgent):
            return
        when = self._loop.time() + (_URGENT_SECONDS if is_urgent else _OTHER_SECONDS)
        if not (timer := self._timers.get(source)) or timer.when() > when:
            if timer:
                timer.cancel()
            self._timers[source] = self._loop.call_at(when, self._fall_due, source)

    def barrier(self, source: Source, synced: bool) -> asyncio.Future[None]:
        """The future is done once all that this source has done so far is committed."""
        self._awaited.setdefault(source, []).append(done := self._loop.create_future())
        self._is_synced |= synced
        self._go_on()
        return done

    def in_thread(self, job: Callable[[], T]) -> asyncio.Future[T]:
        self._jobs.put((job, partial(_settle, done := self._loop.create_future())))
        return done

    async def close(self) -> None:
        await self.in_thread(self._ownership.close)
        self._jobs.put(None)

    def _work(self) -> None:
        for job, then in iter(self._jobs.get, None):
            try:
                outcome: tuple[Any, Exception | None] = job(), None
            except Exception as error:
                outcome = None, error
            self._loop.call_soon_threadsafe(then, *outcome)

    def _fall_due(self, source: Source) -> None:
        self._due[source] = None
        self._go_on()

    def _go_on(self) -> None:
        """Arrange the next commit. It is never begun here, so that others that this pass has woken can join it."""
        if (self._awaited or self._due) and not self._is_busy:
            self._is_busy = True
            self._loop.call_soon(self._begin)

    def _begin(self) -> None:
        waiters, synced = self._awaited, self._is_synced
        for source in self._due:
            waiters.setdefault(source, [])
        self._awaited, self._due, self._is_synced = {}, {}, False
        taken, errors = {}, {}
        for source in waiters:
            if timer := self._timers.pop(source, None):
                timer.cancel()
            try:
                if appends := source.take():
                    taken[source.hold] = appends
            except Exception as error:
                errors[source.hold] = error
        if taken:
            self._jobs.put((partial(self._ownership.commit, taken, synced), partial(self._end, waiters, errors)))
        else:
            self._end(waiters, errors, {}, None)

    def _end(
        self,
        waiters: dict[Source, list[asyncio.Future[None]]],
        untaken: dict[Hold, Exception],
        unwritten: dict[Hold, Exception] | None,
        fault: Exception | None,
    ) -> None:
        errors = untaken | (unwritten or {})
        for source, futures in waiters.items():
            if not (error := fault or errors.get(source.hold)):
                source.written()
            for done in futures:
                _settle(done, None, error)
        self._is_busy = False
        self._go_on()


def _settle(done: asyncio.Future[Any], result: Any, error: Exception | None) -> None:
    if done.cancelled():
        return
    if error:
        done.set_exception(error)
    else:
        done.set_result(result)
