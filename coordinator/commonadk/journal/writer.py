"""A coordinator's one connection, used from a thread. What comes up during one commit shares the next."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from .database import explained, transaction

T = TypeVar("T")
Step = Callable[[sqlite3.Connection], T]


class Source(Protocol):
    def take(self) -> Step[None]:
        """A copy of what has changed, as a step."""

    def restore(self) -> None:
        """What was last taken has not been written."""


@dataclass
class _Batch:
    sources: dict[Source, None] = field(default_factory=dict)
    steps: list[tuple[Step[Any], asyncio.Future[Any]]] = field(default_factory=list)
    synced: bool = False


class Writer:
    def __init__(self, path: Path, database: sqlite3.Connection) -> None:
        self._path = path
        self._database = database
        self._thread = ThreadPoolExecutor(1, "journal")
        self._next: _Batch | None = None
        self._working: asyncio.Task[None] | None = None
        self._synced: bool | None = None

    def soon(self, source: Source) -> None:
        self._batch().sources[source] = None

    def write(self, step: Step[T], synced: bool = False) -> asyncio.Future[T]:
        """Done once the step is committed, along with all that was due."""
        batch, done = self._batch(), asyncio.get_running_loop().create_future()
        batch.steps.append((step, done))
        batch.synced |= synced
        return done

    async def read(self, step: Step[T]) -> T:
        def read() -> T:
            with explained(self._path), transaction(self._database, writing=False):
                return step(self._database)

        return await asyncio.wrap_future(self._thread.submit(read))

    async def close(self) -> None:
        if self._working:
            await self._working
        await asyncio.wrap_future(self._thread.submit(self._database.close))
        self._thread.shutdown()

    def _batch(self) -> _Batch:
        self._next = self._next or _Batch()
        self._working = self._working or asyncio.create_task(self._work())
        return self._next

    async def _work(self) -> None:
        while batch := self._next:
            self._next = None
            try:
                steps = [*(step for step, _ in batch.steps), *(source.take() for source in batch.sources)]
                results = await asyncio.wrap_future(self._thread.submit(self._commit, steps, batch.synced))
            except Exception as error:
                for source in batch.sources:
                    source.restore()
                for _, done in batch.steps:
                    if not done.cancelled():
                        done.set_exception(error)
            else:
                for (_, done), result in zip(batch.steps, results, strict=False):
                    if not done.cancelled():
                        done.set_result(result)
        self._working = None

    def _commit(self, steps: list[Step[Any]], synced: bool) -> list[Any]:
        with explained(self._path):
            if synced != self._synced:  # a synced commit takes all earlier ones to the disk with it
                self._database.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
                self._synced = synced
            with transaction(self._database, writing=True):
                return [step(self._database) for step in steps]
