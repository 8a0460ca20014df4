"""Deletes old runs in short transactions, so that active runs never wait long to write."""

import sqlite3
import time
from collections.abc import Callable, Iterator

from . import files, traffic
from .database import transaction

_SLICE_SECONDS = 0.04
_PAUSE_SECONDS = 0.03  # lets other writers in: SQLite has no queue, and a blocked writer retries every 25 ms
_RECORDS_A_STEP = 8
_PAGES_A_STEP = 128
_IS_ENDED = "status NOT IN ('running', 'waiting')"
_IDLE_SESSIONS = """
    SELECT session FROM (SELECT session, ended_at FROM exchanges UNION ALL SELECT session, ended_at FROM notes)
    GROUP BY session HAVING max(ended_at) <= ?
"""


def prune(
    database: sqlite3.Connection, before: float, keep: int, sessions: bool, is_claimed: Callable[[str], bool]
) -> dict[str, int]:
    """Delete old runs and, with `sessions`, idle sessions. Returns how many of each were deleted.

    A run's row goes before its records, so no reader sees half a run. What a killed prune leaves, the next one deletes.
    """
    counts = {"runs": 0, "sessions": 0}

    def delete_runs(old: list[sqlite3.Row]) -> Iterator[None]:
        for run in old:
            if run["status"] != "failed" or not is_claimed(run["id"]):  # a failed run may be resuming
                counts["runs"] += database.execute(
                    f"DELETE FROM runs WHERE id = ? AND {_IS_ENDED}", [run["id"]]
                ).rowcount
            yield

    def delete_records(orphans: list[sqlite3.Row]) -> Iterator[None]:
        some = f"DELETE FROM records WHERE rowid IN (SELECT rowid FROM records WHERE run = ? LIMIT {_RECORDS_A_STEP})"
        for run in orphans:
            while database.execute(some, run).rowcount:
                yield

    def delete_files() -> Iterator[None]:
        database.execute("DELETE FROM files WHERE run NOT IN (SELECT number FROM runs)")
        for digest in database.execute(files.UNUSED).fetchall():  # a new run may take one up between two slices
            database.execute(
                "DELETE FROM contents WHERE digest = ? AND digest NOT IN (SELECT digest FROM files)", digest
            )
            yield

    def delete_sessions(idle: list[sqlite3.Row]) -> Iterator[None]:
        for session in idle:
            if not database.execute("SELECT 1 FROM runs WHERE conversation = ?", session).fetchone():
                for table in "exchanges", "notes":
                    database.execute(f"DELETE FROM {table} WHERE session = ?", session)
                counts["sessions"] += 1
            yield

    def shrink() -> Iterator[None]:
        [free] = database.execute("PRAGMA freelist_count").fetchone()
        for page in range(free):
            database.execute("PRAGMA incremental_vacuum(1)")  # Python's driver frees only one page per call
            if not page % _PAGES_A_STEP:
                yield

    database.executescript("PRAGMA foreign_keys = OFF; PRAGMA synchronous = NORMAL")
    ended = database.execute(f"SELECT id, status, updated_at FROM runs WHERE {_IS_ENDED} ORDER BY number DESC")
    _in_slices(database, delete_runs([run for run in ended.fetchall()[keep:] if run["updated_at"] <= before]))
    orphans = database.execute("SELECT DISTINCT run FROM records WHERE run NOT IN (SELECT number FROM runs)")
    _in_slices(database, delete_records(orphans.fetchall()))
    _in_slices(database, delete_files())
    _in_slices(database, traffic.delete_orphans(database))
    _in_slices(database, delete_sessions(database.execute(_IDLE_SESSIONS, [before]).fetchall() if sessions else []))
    _in_slices(database, shrink())
    # Only the TRUNCATE checkpoint locks writers out, and the PASSIVE one leaves it little to do.
    database.executescript("PRAGMA wal_checkpoint(PASSIVE); PRAGMA busy_timeout = 100; PRAGMA wal_checkpoint(TRUNCATE)")
    return counts


def _in_slices(database: sqlite3.Connection, steps: Iterator[None]) -> None:
    while True:
        with transaction(database, writing=True):
            deadline = time.monotonic() + _SLICE_SECONDS
            if not any(time.monotonic() > deadline for _ in steps):
                return
        time.sleep(_PAUSE_SECONDS)
