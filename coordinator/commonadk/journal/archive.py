"""The journal as a command uses it, with or without a fleet."""

import builtins
import contextlib
import math
import sqlite3
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from commonadk.engine.state.files import artifacts
from commonadk.engine.state.recorder import Recorder
from commonadk.engine.state.records import ENDED
from commonadk.engine.state.run_state import RunState
from commonadk.engine.state.secrets import Secrets, mask_seals
from commonadk.engine.state.traffic import TrafficEntry
from commonadk.engine.work.workspace import workspace_of
from commonadk.errors import FleetError, InvalidRequest
from commonadk.journal.summary import summarise
from commonadk_protocol.files import File

from . import database, files, pruning, rows, traffic
from .database import transaction
from .locks import RunLocks

_CANCEL_SECONDS = 10
_SERVED = """
    SELECT id FROM runs INDEXED BY unfinished CROSS JOIN records ON run = runs.number AND kind = 'start'
    WHERE status IN ('running', 'waiting') AND status = 'running' AND json_extract(data, '$.message_id') IS NOT NULL
    ORDER BY runs.number
"""
_PRUNED = "SELECT 1 FROM exchanges WHERE session = ? AND run < ? AND run NOT IN (SELECT number FROM runs)"
_SEARCH = """
    FROM runs WHERE (:session IS NULL OR coalesce(session, id) = :session)
    AND (:status IS NULL OR status = :status) AND updated_at >= :since
"""


class StoredRun(NamedTuple):
    """A run, with its secrets masked."""

    heading: dict[str, Any]
    run_state: RunState


class Search(NamedTuple):
    """The filters of `Archive.search`."""

    session: str | None = None
    """A run that has no session is matched by its own id."""
    status: str | None = None
    since: float = 0


class Archive:
    """Lists, reads, cancels and prunes the runs in a journal. Each method opens a connection of its own."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / database.FILE_NAME

    def list(self, limit: int | None) -> list[dict[str, Any]]:
        with database.opened(self._path) as connection:
            runs = connection.execute(
                "SELECT * FROM runs ORDER BY number DESC LIMIT ?", (-1 if limit is None else limit,)
            ).fetchall()
            return [self._heading(connection, run) for run in runs]

    def show(self, given: str) -> dict[str, Any]:
        heading, run_state = self.read(given)
        workspace = workspace_of(self._path.parent, run_state)
        return heading | summarise(run_state) | {"workspace": str(workspace) if workspace.exists() else None}

    def read(self, given: str, brief: bool = False) -> StoredRun:
        with database.opened(self._path) as connection:
            return self._read(connection, given, brief)

    def artifacts(self, run_state: RunState) -> builtins.list[File]:
        return self.files(run_state, [each.id for each in artifacts(run_state)])

    def files(self, run_state: RunState, ids: Collection[str]) -> builtins.list[File]:
        if not ids:
            return []
        with database.opened(self._path) as connection, transaction(connection, writing=False):
            return files.read(connection, run_state.run_id, ids, room=math.inf)

    def traffic(self, run_state: RunState) -> Iterator[TrafficEntry]:
        with database.opened(self._path) as connection, transaction(connection, writing=False):
            yield from traffic.read(connection, run_state)

    def conversation(self, given: str) -> builtins.list[str]:
        """The ids of this run and of those before it in its session. Raises if one has been pruned."""
        with database.opened(self._path) as connection:
            run = rows.find(connection, given)
            values = run["conversation"], run["number"]
            if connection.execute(_PRUNED, values).fetchone():
                raise InvalidRequest(
                    f"run {run['id']} follows others of session {run['session']}, which have been pruned"
                )
            query = "SELECT id FROM runs WHERE conversation = ? AND number < ? ORDER BY number"
            return [*(run_id for (run_id,) in connection.execute(query, values)), run["id"]]

    def search(
        self, wanted: Search, after: tuple[float, str] | None, size: int
    ) -> tuple[builtins.list[StoredRun], int]:
        """Return one page of matching runs, and the number of matches on all pages.

        The runs are brief (see `rows.run_state_of`) and the latest changed comes first. `after` is the `updated_at` and
        id of the previous page's last run.
        """
        values = {**wanted._asdict(), "time": after and after[0], "id": after and after[1], "size": size}
        paged = "AND (:id IS NULL OR (updated_at, id) < (:time, :id)) ORDER BY updated_at DESC, id DESC LIMIT :size"
        with database.opened(self._path) as connection:
            found = connection.execute(f"SELECT id {_SEARCH} {paged}", values).fetchall()
            [count] = connection.execute(f"SELECT count(*) {_SEARCH}", values).fetchone()
            return [self._read(connection, run_id, brief=True) for (run_id,) in found], count

    def unfinished_in(self, session: str) -> dict[str, str]:
        """The status of the session's unfinished runs, by id, even if the client keeps the conversation."""
        query = "SELECT * FROM runs WHERE conversation = ? AND status IN ('running', 'waiting') ORDER BY number"
        with database.opened(self._path) as connection:
            headings = [self._heading(connection, run) for run in connection.execute(query, (session,)).fetchall()]
        return {each["run_id"]: each["status"] for each in headings if each["status"] not in ENDED}

    def latest_in(self, session: str) -> str | None:
        query = "SELECT id FROM runs WHERE conversation = ? ORDER BY number DESC LIMIT 1"
        with database.opened(self._path) as connection:
            return next((run_id for (run_id,) in connection.execute(query, (session,))), None)

    def started_with(self, key: str) -> str | None:
        with database.opened(self._path) as connection:
            return next((run_id for (run_id,) in connection.execute("SELECT id FROM runs WHERE key = ?", (key,))), None)

    def served_unfinished(self) -> builtins.list[str]:
        """The runs that came through A2A and neither wait nor have ended, oldest first."""
        with database.opened(self._path) as connection:
            return [run_id for (run_id,) in connection.execute(_SERVED)]

    def cancel(self, given: str) -> str:
        """Returns the run's whole id, once it is cancelled."""
        deadline = time.monotonic() + _CANCEL_SECONDS
        with database.opened(self._path) as connection:
            while True:
                with transaction(connection, writing=True):
                    run = rows.find(connection, given)
                    if run["status"] == "cancelled":
                        return str(run["id"])
                    if run["status"] in ENDED:
                        raise InvalidRequest(f"run {run['id']} has already {run['status']}")
                    if self._is_running(run["id"]):
                        connection.execute("UPDATE runs SET cancel = 1 WHERE id = ?", (run["id"],))
                    else:
                        _cancel(connection, rows.run_state_of(run, rows.records_of(connection, run), rows.as_it_is))
                        continue
                if time.monotonic() > deadline:
                    cause = f"the coordinator of run {run['id']} has not answered for {_CANCEL_SECONDS} s"
                    raise FleetError(f"{cause}; `commonadk down` ends it")
                time.sleep(0.05)

    def prune(self, older_than_days: float | None, keep: int | None, sessions: bool) -> dict[str, int]:
        """Delete the ended runs that are older than `older_than_days` and not among the newest `keep`."""
        before = time.time() - (older_than_days or 0) * 86_400
        with database.opened(self._path) as connection:
            return pruning.prune(connection, before, keep or 0, sessions, self._is_running)

    def _read(self, connection: sqlite3.Connection, given: str, brief: bool) -> StoredRun:
        heading = self._heading(connection, rows.find(connection, given))
        with transaction(connection, writing=False):
            run = rows.find(connection, heading["run_id"])
            run_state = rows.run_state_of(run, rows.records_of(connection, run), mask_seals, brief)
        if run_state.status != "running" or heading["status"] == "waiting":  # it may have changed since
            heading["status"] = run_state.status
        return StoredRun(heading, run_state)

    def _heading(self, connection: sqlite3.Connection, run: sqlite3.Row) -> dict[str, Any]:
        status = run["status"]
        if status == "running" and not self._is_running(run["id"]):  # reread: the run may just have ended
            run = connection.execute("SELECT * FROM runs WHERE id = ?", (run["id"],)).fetchone() or run
            status = "interrupted" if run["status"] == "running" else run["status"]
        kept = {name: run[name] for name in ("session", "agent", "created_at", "updated_at", "seconds")}
        return {"run_id": run["id"], "status": status, "prompt": mask_seals(run["prompt"]), **kept}

    def _is_running(self, run_id: str) -> bool:
        with contextlib.closing(RunLocks(self._path)) as locks:
            return locks.is_taken(run_id)


def _cancel(connection: sqlite3.Connection, run_state: RunState) -> None:
    kept = len(run_state.events)
    Recorder(run_state, Secrets()).failure("the run was cancelled", "Cancelled")
    changes = rows.RowChanges.of(
        *run_state.threads, *run_state.uses, *run_state.notes.values(), *run_state.events[kept:]
    )
    rows.saving(run_state, changes, Secrets())(connection)
