"""Finds runs in the journal's index, and reads their logs."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from commonadk.engine.state.records import Start, Status
from commonadk.engine.state.run_state import RunState
from commonadk.errors import InvalidRequest

from .entries import Change, Reader, as_it_is
from .storage.interface import Connection

BEFORE_THE_LOG = -2
"""A position before any row. The history that a client keeps is at -1, and the start at 0."""

_SHORTEST_PREFIX = 4
_ROWS_AT_ONCE = 32


class RunRow(NamedTuple):
    number: int
    id: str
    status: Status
    session: str | None
    conversation: str | None
    agent: str | None
    prompt: str
    seconds: float
    created_at: float
    updated_at: float
    owner: int | None
    is_unattended: int
    is_followed: int
    user_name: str | None


class LogRow(NamedTuple):
    position: int
    seconds: float
    entries: str


def select(connection: Connection, clauses: str, *values: Any) -> list[RunRow]:
    return [*map(RunRow._make, connection.read(f"SELECT {', '.join(RunRow._fields)} FROM runs {clauses}", *values))]


def find(connection: Connection, given: str) -> RunRow:
    """The run whose id is, or begins with, what a user gave."""
    prefix, found = str(given).strip().lower(), []
    if len(prefix) >= _SHORTEST_PREFIX and prefix.isascii():
        found = select(connection, "WHERE id >= ? AND id < ? LIMIT 2", prefix, prefix + "g")
    if len(found) > 1:
        raise InvalidRequest(f"several runs begin with {prefix}; give more of the id")
    if not found:
        raise InvalidRequest(f"there is no run {given!r:.100}; `commonadk runs list` shows the ids")
    return found[0]


def with_claim(
    connection: Connection, run: RunRow, is_alive: Callable[[int], bool] | None = None
) -> tuple[RunRow, bool]:
    """The run as it now is, and whether a living coordinator has it."""
    while run.owner is not None:
        if (is_alive or connection.is_alive)(run.owner):
            return run, True
        # That coordinator may have ended the run, and then itself, since the row was read.
        if (now := next(iter(select(connection, "WHERE number = ?", run.number)), run)).owner == run.owner:
            break
        run = now
    return run, False


def log_of(connection: Connection, run: RunRow, after: int = BEFORE_THE_LOG) -> Iterator[LogRow]:
    query = "SELECT position, seconds, entries FROM log WHERE run = ? AND position > ? ORDER BY position LIMIT ?"
    while True:
        yield from map(LogRow._make, rows := connection.read(query, run.number, after, _ROWS_AT_ONCE))
        if len(rows) < _ROWS_AT_ONCE:
            return
        after = rows[-1][0]


def start_of(connection: Connection, run: RunRow) -> Start:
    """With its secrets sealed, and without any history."""
    reader = Reader(run.id, as_it_is)
    for (entries,) in connection.read("SELECT entries FROM log WHERE run = ? AND position = 0", run.number):
        reader.take(entries)
    return reader.start()


def state_of(run: RunRow, log: Iterable[LogRow], change: Change, brief: bool = False) -> RunState:
    reader, seconds = Reader(run.id, change, brief), run.seconds
    for row in log:
        reader.take(row.entries)
        seconds = max(seconds, row.seconds)
    run_state = reader.run_state()
    run_state.status, run_state.seconds = run.status, seconds
    return run_state
