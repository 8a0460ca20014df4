"""Deletes old runs in short transactions, so that active runs never wait long to write."""

import time
from collections.abc import Iterable, Iterator
from functools import partial

from commonadk.engine.work.workspace import workspace_name

from .contents import files, traffic, workspaces
from .storage.interface import Connection, Row, Storage
from .storage.schema import UNFINISHED

_SLICE_SECONDS = 0.04
_PAUSE_SECONDS = 0.03  # lets other writers in: SQLite has no queue, and a blocked writer retries every 25 ms
_ROWS_A_STEP = 8
_ORPHANS = """
    SELECT run, max(position) FROM log WHERE NOT EXISTS (SELECT 1 FROM runs WHERE number = log.run) GROUP BY run
"""
_SESSIONS = "SELECT session, ended_at FROM exchanges UNION ALL SELECT session, ended_at FROM notes"
_IDLE_SESSIONS = f"SELECT session FROM ({_SESSIONS}) AS kept GROUP BY session HAVING max(ended_at) <= ?"
_IN_USE = f"SELECT coalesce(conversation, id) FROM runs UNION SELECT session FROM ({_SESSIONS}) AS kept"


def prune(storage: Storage, before: float, keep: int, sessions: bool, with_workspaces: bool) -> dict[str, int]:
    """Delete old runs and, if asked, idle sessions and the workspaces that nothing has left. Returns the counts.

    A run's row goes before its log, so no reader sees half a run. What a killed prune leaves, the next one deletes.
    """
    counts = {"runs": 0, "sessions": 0}

    def delete_runs(old: list[Row]) -> Iterator[None]:
        unchanged = f"DELETE FROM runs WHERE number = ? AND NOT {UNFINISHED} AND coalesce(owner, 0) = ?"
        for number, owner, _ in old:
            if owner is None or not connection.is_alive(owner):  # a failed run may be resuming
                counts["runs"] += connection.change(unchanged, number, owner or 0)
            yield

    def delete_logs(orphans: list[Row]) -> Iterator[None]:
        for run, last in orphans:
            for end in range(last % _ROWS_A_STEP if last > 0 else 0, max(last, 0) + 1, _ROWS_A_STEP):
                connection.change("DELETE FROM log WHERE run = ? AND position <= ?", run, end)
                yield

    def delete_sessions(idle: list[Row]) -> Iterator[None]:
        for (session,) in idle:
            if not connection.read("SELECT 1 FROM runs WHERE conversation = ? LIMIT 1", session):
                for table in "exchanges", "notes":
                    connection.change(f"DELETE FROM {table} WHERE session = ?", session)
                counts["sessions"] += 1
            yield

    with storage.opened() as connection:
        in_slices = partial(_in_slices, connection)
        ended = connection.read(f"SELECT number, owner, updated_at FROM runs WHERE NOT {UNFINISHED} ORDER BY 1 DESC")
        in_slices(delete_runs([run for run in ended[keep:] if run[2] <= before]))
        in_slices(delete_logs(connection.read(_ORPHANS)))
        in_slices(files.delete_orphans(connection))
        in_slices(traffic.delete_orphans(connection))
        in_slices(delete_sessions(connection.read(_IDLE_SESSIONS, before) if sessions else []))
        if with_workspaces:
            names = workspaces.older_than(storage, connection, before)  # first, so that none is of a newer run
            unused = names - {workspace_name(owner) for (owner,) in connection.read(_IN_USE)}
            for name in unused:
                workspaces.delete(storage, connection, name)
            counts["workspaces"] = len(unused)
        connection.shrink(in_slices)
    return counts


def _in_slices(connection: Connection, steps: Iterable[None]) -> None:
    steps = iter(steps)
    while True:
        with connection.transaction(writing=True, synced=False):
            connection.lock_all()
            deadline = time.monotonic() + _SLICE_SECONDS
            if not any(time.monotonic() > deadline for _ in steps):
                return
        time.sleep(_PAUSE_SECONDS)
