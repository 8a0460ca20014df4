"""A coordinator's exclusive hold on one run. It also saves that run's state to the journal."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from commonadk.engine.limits.allowance import Spent
from commonadk.engine.state.records import Record
from commonadk.engine.state.run_state import Unkept
from commonadk.engine.state.traffic import TrafficEntry
from commonadk.errors import CommonADKError, JournalError
from commonadk_protocol.events import Event
from commonadk_protocol.files import File

from . import spending
from .appends import Append, Unsaved
from .contents import files
from .ownership import Hold, Ownership
from .storage.interface import GRACE_SECONDS
from .writer import Writer


def _nothing() -> None:
    pass


class Claim:
    def __init__(
        self, ownership: Ownership, writer: Writer, hold: Hold, unsaved: Unsaved, on_release: Callable[["Claim"], None]
    ) -> None:
        self.run_state = unsaved.run_state
        self.hold = hold
        self.unsaved = unsaved
        self.on_written = self.on_cancel = self.on_followed = self.on_lost = _nothing
        """Called when a new run is on disk, a command cancels it, a client follows it, or another takes it over."""
        self.released = asyncio.Event()
        self.is_overdue = False
        self.is_written = hold.number is not None
        self._ownership = ownership
        self._writer = writer
        self._on_release = on_release
        self._unwritten: list[Append] = []
        self._taken: list[Append] = []
        self._is_ending = False
        self.run_state.store = self

    def put(self, item: Record | Event | None, fields: dict[str, Any] | None = None) -> None:
        if item is not None:
            self.unsaved.changes.add(item, fields)
        # Without its result a call is of unknown outcome, and so is a remote agent's work without its task.
        is_urgent = self.hold.is_followed or (fields is not None and ("result" in fields or "task" in fields))
        self._writer.soon(self, is_urgent)

    def put_file(self, file: File) -> None:
        self.unsaved.files.append(file)

    def put_traffic(self, entry: TrafficEntry) -> None:
        self.unsaved.traffic.append(entry)
        self._writer.soon(self)

    async def saved(self, synced: bool = False) -> None:
        """A `synced` save also shows that the run is still ours. After a long wait it is shown again."""
        while True:
            began = time.time()  # unlike the monotonic clock, this one counts a machine's sleep
            await self._writer.barrier(self, synced)
            if not (synced and self._ownership.can_be_cut_off) or abs(time.time() - began) < GRACE_SECONDS:
                return

    async def files(self, ids: list[str]) -> list[File]:
        if self.unsaved.files or any(each.files for each in self._unwritten) or not self.is_written:
            await self.saved()
        run_id, use = self.run_state.run_id, self._ownership.use
        return await self._writer.in_thread(lambda: use(lambda connection: files.read(connection, run_id, ids)))

    async def spent_today(self, user: str) -> Spent:
        return await self._writer.in_thread(partial(self._ownership.use, partial(spending.today, user=user)))

    async def discard(self) -> None:
        """Delete a run that never began from the journal."""
        self._is_ending, self.on_written = True, _nothing
        self._unwritten = [Append(self.run_state.run_id, 0, "cancelled", 0, releases=True, deletes=True)]
        await self.release()

    async def release(self) -> None:
        """Save the run and let it go. From now on it counts as interrupted, unless it has ended or waits."""
        with contextlib.suppress(CommonADKError):  # the run has already seen this error
            await self.let_go()

    async def let_go(self) -> None:
        """Save what is unsaved, and let the run go in the same commit.

        If that fails, this raises and the claim `is_overdue`: it keeps the run and the unsaved changes (such as that
        a payment went through), so that the save can be tried again.
        """
        if self.released.is_set():
            return
        self._is_ending = True
        try:
            await self._writer.barrier(self, synced=True)
        except JournalError:
            self.is_overdue = True
            raise
        finally:
            if self.hold.is_lost:
                self._forget()

    # For the writer

    def take(self) -> list[Append]:
        if self.released.is_set():
            return []
        if not (self._unwritten and self._unwritten[-1].releases):
            self._unwritten = [*self._unwritten, self.unsaved.take(releases=self._is_ending)]
        self._taken = self._unwritten
        return self._taken

    def written(self) -> None:
        taken, self._taken = self._taken, []
        if self._unwritten is taken:
            self._unwritten = []
        if not self.is_written:
            self.is_written = True
            self.on_written()
        if taken and taken[-1].releases:
            self._forget()

    def _forget(self) -> None:
        if not self.released.is_set():
            self.released.set()
            self._on_release(self)
            self.run_state.store = Unkept()  # these break reference cycles
            self.on_written = self.on_cancel = self.on_followed = self.on_lost = _nothing
