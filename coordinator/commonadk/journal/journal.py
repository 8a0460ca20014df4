"""The journal as a coordinator uses it."""

import asyncio
import contextlib
import json
import os
import sqlite3
import time
import uuid
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

from commonadk.engine.state.records import Start
from commonadk.engine.state.run_state import RunState
from commonadk.engine.state.secrets import Secrets, has_seal
from commonadk.errors import AlreadyStarted, CommonADKError, JournalError
from commonadk_protocol.conversation import Prompt, Reply, entries_from
from commonadk_protocol.files import File

from . import database, rows
from .claim import Claim
from .locks import RunLocks
from .writer import Writer

_POLL_SECONDS = 0.2  # how often to look for cancel requests and locks freed by other processes
_PROMPT_CHARACTERS = 200
_INSERT = """
    INSERT OR IGNORE INTO runs (id, key, session, conversation, prompt, created_at, updated_at) VALUES (?,?,?,?,?,?,?)
"""


class Unfinished(NamedTuple):
    run_id: str
    status: str


class Journal:
    """Adds and claims runs for one coordinator, reads their sessions, and watches for cancel requests."""

    def __init__(self, folder: Path, secrets: Secrets) -> None:
        self._path = folder / database.FILE_NAME
        self._secrets = secrets
        with contextlib.ExitStack() as undo:
            self._locks = undo.enter_context(contextlib.closing(RunLocks(self._path)))
            with self._locks.setting_up():
                self._writer = Writer(self._path, database.create(self._path))
            undo.pop_all()
        self._file = self._path.stat()
        self._claims: dict[str, Claim] = {}
        self._watching = asyncio.create_task(self._watch())

    @property
    def is_in_place(self) -> bool:
        """False once the journal's file has been deleted or replaced, as by `git clean`."""
        with contextlib.suppress(OSError):
            return os.path.samestat(self._file, self._path.stat())
        return False

    async def close(self) -> None:
        self._watching.cancel()
        await self._writer.close()
        self._locks.close()

    async def add(self, start: Start, key: str | None, attached: Collection[File] = ()) -> Claim:
        """Add a new run and claim it. Returns once the run is synced to disk. Do not cancel this coroutine."""
        run_state, seal, now = RunState(uuid.uuid4().hex, start), self._secrets.seal_within, time.time()
        row = (
            run_state.run_id,
            key,
            start.kept_session,
            start.session,
            seal(start.prompt)[:_PROMPT_CHARACTERS],
            now,
            now,
        )
        run_state.attach(attached)
        save = rows.saving(
            run_state, rows.RowChanges.of(start, *run_state.attachments.values()), self._secrets, attached
        )

        is_new = False

        def insert(connection: sqlite3.Connection) -> None:
            nonlocal is_new
            if is_new := bool(connection.execute(_INSERT, row).rowcount):
                save(connection)

        self._locks.take(run_state.run_id)
        try:
            await self._writer.write(insert, synced=True)
            if not is_new:
                raise AlreadyStarted("a run was already started for this request")
        except CommonADKError:
            self._locks.release(run_state.run_id)
            raise
        return self._claim(run_state)

    async def find(self, given: str) -> str:
        return str((await self._writer.read(lambda connection: rows.find(connection, given)))["id"])

    async def claim(self, run_id: str, learn_secrets: Callable[[Start], None]) -> Claim | None:
        """Take a run over, or return None if a coordinator already has it. Do not cancel this coroutine."""

        def read(connection: sqlite3.Connection) -> tuple[sqlite3.Row, list[sqlite3.Row]]:
            return (run := rows.find(connection, run_id)), [*rows.records_of(connection, run)]

        if (own := self._claims.get(run_id)) and own.is_overdue:
            await own.let_go()
        if not self._locks.take(run_id):
            return None
        try:
            # A write, so that it waits for a command that found the run free and is cancelling it.
            await self._writer.write(
                lambda c: c.execute("UPDATE runs SET cancel = 0 WHERE id = ? AND cancel", (run_id,))
            )
            run, records = await self._writer.read(read)
            with database.explained(self._path):
                learn_secrets(rows.run_state_of(run, (r for r in records if r["kind"] == "start"), rows.as_it_is).start)
                return self._claim(rows.run_state_of(run, records, self._secrets.unseal_within))
        except BaseException:
            self._locks.release(run_id)
            raise

    def is_running(self, run_id: str) -> bool:
        return self._locks.is_taken(run_id)

    async def until_free(self, run_id: str) -> None:
        if claim := self._claims.get(run_id):
            await claim.released.wait()
        while run_id not in self._claims and self._locks.is_taken(run_id):
            await asyncio.sleep(_POLL_SECONDS)

    async def ahead_of(self, run_state: RunState) -> Unfinished | None:
        """The latest unfinished run that came earlier on the same session."""
        query = """
            SELECT id, status FROM runs WHERE status IN ('running', 'waiting') AND session = ?
            AND number < (SELECT number FROM runs WHERE id = ?) ORDER BY number DESC LIMIT 1
        """
        values = run_state.start.kept_session, run_state.run_id
        row = await self._writer.read(lambda connection: connection.execute(query, values).fetchone())
        return row and Unfinished(*row)

    async def has_moved_on(self, run_state: RunState) -> bool:
        """Whether the run's session has had a later run."""
        query = """
            SELECT 1 FROM runs AS own WHERE id = ? AND (
                EXISTS (SELECT 1 FROM runs WHERE conversation = own.conversation AND number > own.number)
                OR EXISTS (SELECT 1 FROM exchanges WHERE session = own.session AND run > own.number)
            )
        """
        return bool(await self._writer.read(lambda c: c.execute(query, (run_state.run_id,)).fetchone()))

    async def conversation(self, run_state: RunState) -> tuple[str | None, list[Prompt | Reply]]:
        """The agent that answered last in the session, and the session's history before this run."""
        query = """
            SELECT agent, entries FROM exchanges WHERE session = ? AND run < (SELECT number FROM runs WHERE id = ?)
            ORDER BY run
        """
        values = run_state.start.kept_session, run_state.run_id
        found = await self._writer.read(lambda connection: connection.execute(query, values).fetchall())
        with database.explained(self._path), rows.decoding():
            dumped = [entry for row in found for entry in json.loads(row["entries"])]
            if any(has_seal(row["entries"]) for row in found):
                dumped = self._secrets.unseal_within(dumped)
            return found[-1]["agent"] if found else None, entries_from(dumped)

    async def notes(self, session: str) -> dict[str, Any]:
        query = "SELECT key, value FROM notes WHERE session = ?"
        found = await self._writer.read(lambda connection: connection.execute(query, (session,)).fetchall())
        with database.explained(self._path), rows.decoding():
            return {key: self._secrets.unseal_within(json.loads(value)) for key, value in found}

    def _claim(self, run_state: RunState) -> Claim:
        def forget() -> None:
            del self._claims[run_state.run_id]
            self._locks.release(run_state.run_id)

        claim = self._claims[run_state.run_id] = Claim(self._writer, self._secrets, run_state, forget)
        return claim

    async def _watch(self) -> None:
        query = "SELECT id FROM runs WHERE cancel AND status IN ('running', 'waiting')"
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            with contextlib.suppress(JournalError):  # each run meets the error at its own next write
                for (run_id,) in await self._writer.read(lambda c: c.execute(query).fetchall()) if self._claims else ():
                    if claim := self._claims.get(run_id):
                        claim.on_cancel()
                for overdue in [claim for claim in self._claims.values() if claim.is_overdue]:
                    await overdue.let_go()
