"""A run's records as rows, and back."""

import json
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from commonadk_protocol.events import Event, event_from_dict

from ..errors import InvalidRequest
from ..runs.progress import Progress
from ..runs.records import Message, Record, Start, Thread, ToolUse
from .database import Damaged

Change = Callable[[Any], Any]
"""Applied to all that a user, a model or a tool wrote, on its way in or out."""

_KINDS: dict[str, type[Record]] = {"start": Start, "thread": Thread, "message": Message, "call": ToolUse}
_NAMES = {kind: name for name, kind in _KINDS.items()}
_TEXTS = {"prompt", "history", "text", "arguments", "result", "final_text"}
_SHORTEST_PREFIX = 4


def as_it_is(value: Any) -> Any:
    """The change that leaves seals in place."""
    return value


def find(database: sqlite3.Connection, given: str) -> sqlite3.Row:
    """The run whose id is, or begins with, what a user gave."""
    prefix = str(given).strip().lower()
    found: list[sqlite3.Row] = []
    if len(prefix) >= _SHORTEST_PREFIX and prefix.isascii():
        found = database.execute(
            "SELECT * FROM runs WHERE id >= ? AND id < ? LIMIT 2", (prefix, prefix + "g")
        ).fetchall()
    if len(found) > 1:
        raise InvalidRequest(f"several runs begin with {prefix}; give more of the id")
    if not found:
        raise InvalidRequest(f"there is no run {given!r:.100}; `commonadk runs list` shows the ids")
    return found[0]


def records_of(database: sqlite3.Connection, run: sqlite3.Row) -> list[sqlite3.Row]:
    return database.execute(
        "SELECT kind, data FROM records WHERE run = ? ORDER BY kind, number", (run["number"],)
    ).fetchall()


def progress_of(run: sqlite3.Row, records: Iterable[sqlite3.Row], change: Change) -> Progress:
    with sound():
        items = [_decode(kind, _changed(json.loads(data), change)) for kind, data in records]
        (start,) = (item for item in items if isinstance(item, Start))
    progress = Progress(run["id"], start, items)
    progress.status, progress.seconds = run["status"], run["seconds"]
    return progress


def saving(progress: Progress, items: Iterable[Record | Event], change: Change) -> Callable[[sqlite3.Connection], None]:
    """Copy these items and the run's state now. What is returned writes them, from any thread."""
    now, run_id, start = time.time(), progress.run_id, progress.start
    agent = progress.threads[0].agent if progress.threads else start.agent
    state = progress.status, agent, progress.seconds_so_far, now, run_id
    records = [_encode(item, change) for item in items]
    added = None
    if progress.status == "finished" and start.kept_session is not None:
        added = json.dumps(change([entry.model_dump() for entry in progress.entries(progress.threads[0])]))

    def save(database: sqlite3.Connection) -> None:
        database.execute("UPDATE runs SET status = ?, agent = ?, seconds = ?, updated_at = ? WHERE id = ?", state)
        database.executemany(
            "INSERT INTO records SELECT number, ?, ?, ? FROM runs WHERE id = ?"
            " ON CONFLICT (run, kind, number) DO UPDATE SET data = excluded.data",
            [(*record, run_id) for record in records],
        )
        if added:
            database.execute(
                "INSERT OR IGNORE INTO exchanges SELECT number, session, agent, ?, ? FROM runs WHERE id = ?",
                (added, now, run_id),
            )

    return save


def key_of(item: Record | Event) -> tuple[str, int]:
    return ("event", item.seq) if isinstance(item, Event) else (_NAMES[type(item)], item.number)


@contextmanager
def sound() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise Damaged(f"a record cannot be read: {type(error).__name__}") from None


def _encode(item: Record | Event, change: Change) -> tuple[str, int, str]:
    return *key_of(item), json.dumps(_changed(item.to_dict() if isinstance(item, Event) else vars(item), change))


def _decode(kind: str, fields: dict[str, Any]) -> Record | Event:
    return event_from_dict(fields) if kind == "event" else _KINDS[kind](**fields)


def _changed(fields: dict[str, Any], change: Change) -> dict[str, Any]:
    return {**fields, **change({name: fields[name] for name in fields.keys() & _TEXTS})}
