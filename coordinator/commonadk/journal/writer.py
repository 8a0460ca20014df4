"""A coordinator's one SQLite connection, used from a thread. Writes that arrive during a commit share the next."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Protocol, TypeVar

from .database import explained, transaction

T = TypeVar("T")
Operation = Callable[[sqlite3.Connection], T]
_Then = Callable[[Any, Exception | None], None]

_UNAWAITED_SECONDS = 0.002  # delay a write that nobody awaits: an awaited one usually follows and shares the commit


class Source(Protocol):
    """Holds unsaved changes, which the writer collects at each commit."""

    def take(self) -> Operation[None]:
        """Snapshot the unsaved changes, and return a step that writes them."""

    def restore(self) -> None:
        """The commit failed: count the changes of the last `take` as unsaved again."""


@dataclass
class _Batch:
    sources: dict[Source, None] = field(default_factory=dict)
    steps: list[Operation[None]] = field(default_factory=list)
    waiters: list[asyncio.Future[None]] = field(default_factory=list)
    synced: bool = False


class Writer:
    def __init__(self, path: Path, database: sqlite3.Connection) -> None:
        self._path = path
        self._database = database
        self._loop = asyncio.get_running_loop()
        self._next = _Batch()
        self._due: asyncio.Handle | None = None
        self._is_committing = False
        self._synced: bool | None = None
        self._jobs: SimpleQueue[tuple[Callable[[], Any], _Then] | None] = SimpleQueue()
        threading.Thread(target=self._work, name="journal", daemon=True).start()

    def soon(self, source: Source) -> None:
        self._next.sources[source] = None
        if not (self._due or self._is_committing):
            self._due = self._loop.call_later(_UNAWAITED_SECONDS, self._begin)

    def write(self, step: Operation[Any] | None = None, synced: bool = False) -> asyncio.Future[None]:
        """Queue a step. The future is done once it is committed, along with all other pending changes."""
        batch, done = self._next, self._loop.create_future()
        if not (batch.waiters or self._is_committing):
            if self._due:
                self._due.cancel()
            self._due = self._loop.call_soon(self._begin)
        batch.steps += [step] if step else []
        batch.waiters.append(done)
        batch.synced |= synced
        return done

    def read(self, step: Operation[T]) -> asyncio.Future[T]:
        def read() -> T:
            with explained(self._path), transaction(self._database, writing=False):
                return step(self._database)

        return self._in_thread(read)

    async def close(self) -> None:
        if self._due or self._is_committing:
            await asyncio.gather(self.write(), return_exceptions=True)
        await self._in_thread(self._database.close)
        self._jobs.put(None)

    def _in_thread(self, job: Callable[[], T]) -> asyncio.Future[T]:
        self._jobs.put((job, partial(_settle, done := self._loop.create_future())))
        return done

    def _work(self) -> None:
        for job, then in iter(self._jobs.get, None):
            try:
                outcome: tuple[Any, Exception | None] = job(), None
            except Exception as error:
                outcome = None, error
            self._loop.call_soon_threadsafe(then, *outcome)

    def _begin(self) -> None:
        batch, self._next, self._due, self._is_committing = self._next, _Batch(), None, True
        try:
            batch.steps += [source.take() for source in batch.sources]
        except Exception as error:
            self._end(batch, None, error)
        else:
            self._jobs.put((partial(self._commit, batch), partial(self._end, batch)))

    def _commit(self, batch: _Batch) -> None:
        with explained(self._path):
            if batch.synced != self._synced:  # a synced commit also makes all earlier commits durable
                self._database.execute(f"PRAGMA synchronous = {'FULL' if batch.synced else 'NORMAL'}")
                self._synced = batch.synced
            with transaction(self._database, writing=True):
                for step in batch.steps:
                    step(self._database)

    def _end(self, batch: _Batch, _: None, error: Exception | None) -> None:
        self._is_committing = False
        for source in batch.sources if error else ():
            source.restore()
        for done in batch.waiters:
            _settle(done, None, error)
        if self._next.waiters or self._next.sources:
            self._due = self._loop.call_soon(self._begin)  # the waiters just woken run first, and can join this commit


def _settle(done: asyncio.Future[Any], result: Any, error: Exception | None) -> None:
    if done.cancelled():
        return
    if error:
        done.set_exception(error)
    else:
        done.set_result(result)
