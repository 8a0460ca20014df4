"""A coordinator's exclusive hold on one run. It also saves that run's state to the journal."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Callable
from typing import Any

from commonadk.engine.state.records import Record
from commonadk.engine.state.run_state import RunState, Unkept
from commonadk.engine.state.secrets import Secrets
from commonadk.engine.state.traffic import TrafficEntry
from commonadk.errors import JournalError
from commonadk_protocol.events import Event
from commonadk_protocol.files import File

from . import files, rows, traffic
from .writer import Operation, Writer


class Claim:
    def __init__(self, writer: Writer, secrets: Secrets, run_state: RunState, on_release: Callable[[], None]) -> None:
        self.run_state = run_state
        self.on_cancel: Callable[[], None] = lambda: None
        """Called when a command asks to cancel the run."""
        self.released = asyncio.Event()
        self.is_overdue = False
        self._writer = writer
        self._secrets = secrets
        self._on_release = on_release
        self._changes = rows.RowChanges()
        self._taken = rows.RowChanges()
        self._files: list[File] = []
        self._taken_files: list[File] = []
        self._traffic: list[TrafficEntry] = []
        self._taken_traffic: list[TrafficEntry] = []
        self._puts = self._saved_puts = 0
        run_state.store = self

    def put(self, item: Record | Event | None, fields: dict[str, Any] | None = None) -> None:
        if item is not None:
            self._changes.add(item, fields)
        self._puts += 1
        self._writer.soon(self)

    async def saved(self, synced: bool = False) -> None:
        puts = self._puts
        self._writer.soon(self)
        await self._writer.write(synced=synced)
        self._saved_puts = puts

    def put_file(self, file: File) -> None:
        self._files.append(file)

    def put_traffic(self, entry: TrafficEntry) -> None:
        self._traffic.append(entry)
        self.put(None)

    async def files(self, ids: list[str]) -> list[File]:
        await self.saved()
        return await self._writer.read(lambda database: files.read(database, self.run_state.run_id, ids))

    async def discard(self) -> None:
        """Delete a run that never began from the journal."""

        def delete(database: sqlite3.Connection) -> None:
            database.execute("DELETE FROM runs WHERE id = ?", (self.run_state.run_id,))
            if self.run_state.attachments:
                database.execute(f"DELETE FROM contents WHERE digest IN ({files.UNUSED})")

        with contextlib.suppress(JournalError):
            await self._writer.write(delete)

    async def release(self) -> None:
        """Save the run and unlock it. From now on it counts as interrupted, unless it has ended or waits."""
        with contextlib.suppress(JournalError):  # the run has already seen this error
            await self.let_go()

    async def let_go(self) -> None:
        """Save what is unsaved, then unlock the run.

        If saving fails, this raises and the claim `is_overdue`: it keeps the lock and the unsaved changes (such as that
        a payment went through), so that the save can be retried.
        """
        try:
            if self._saved_puts < self._puts:
                await self.saved(synced=True)
        except JournalError:
            self.is_overdue = True
            raise
        if not self.released.is_set():
            self._on_release()
            self.run_state.store, self.on_cancel = Unkept(), lambda: None  # break the reference cycle
            self.released.set()

    def take(self) -> Operation[None]:
        start = self.run_state.start
        # Drop the history that the client sent: only a failed run can be resumed and needs it. Otherwise each run of a
        # long conversation would store the whole conversation.
        if self.run_state.status in ("finished", "cancelled") and start.history:
            start.history = []
            self._changes.add(start)
        self._taken, self._changes = self._changes, rows.RowChanges()
        self._taken_files, self._files = self._files, []
        self._taken_traffic, self._traffic = self._traffic, []
        save_rows = rows.saving(self.run_state, self._taken, self._secrets, self._taken_files)
        save_traffic = traffic.saving(self.run_state, self._taken_traffic, self._secrets)

        def save(database: sqlite3.Connection) -> None:
            save_rows(database)
            save_traffic(database)

        return save

    def restore(self) -> None:
        for item, fields in self._changes.values():
            self._taken.add(item, fields)
        self._changes, self._taken = self._taken, rows.RowChanges()
        self._files += self._taken_files
        self._traffic += self._taken_traffic
