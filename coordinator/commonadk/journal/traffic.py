"""A run's requests and replies in the journal."""

import json
import sqlite3
from collections.abc import Callable, Iterator

from commonadk.engine.state.run_state import RunState
from commonadk.engine.state.secrets import Secrets
from commonadk.engine.state.traffic import TrafficEntry

from . import pieces
from .rows import decoding


def saving(run_state: RunState, entries: list[TrafficEntry], secrets: Secrets) -> Callable[[sqlite3.Connection], None]:
    """Mask the entries now, and return a function that writes them from any thread."""

    def masked(text: str) -> str:
        if not secrets.may_be_in(text):
            return text
        return json.dumps(secrets.mask_within(json.loads(text)), ensure_ascii=False, separators=(",", ":"))

    rows = [(masked(json.dumps(vars(each) | {"request": None})), masked(each.request)) for each in entries]
    owner, run_id = _owner(run_state), run_state.run_id

    def save(database: sqlite3.Connection) -> None:
        for about, request in rows:
            top = pieces.save(database, owner, request.encode(errors="replace"))
            database.execute(
                "INSERT INTO traffic SELECT ?, number, ?, ? FROM runs WHERE id = ?", (owner, about, top, run_id)
            )

    return save


def read(database: sqlite3.Connection, run_state: RunState) -> Iterator[TrafficEntry]:
    """In the order in which they began, one at a time. Call it within a transaction."""
    query = "SELECT about, request FROM traffic WHERE owner = ? AND run = (SELECT number FROM runs WHERE id = ?)"
    reader = pieces.Reader(database, owner := _owner(run_state))
    with decoding():
        found = [(json.loads(about), top) for about, top in database.execute(query, (owner, run_state.run_id))]
        for about, top in sorted(found, key=lambda each: each[0]["began"]):
            yield TrafficEntry(**about | {"request": reader.text(top).decode()})


def delete_orphans(database: sqlite3.Connection) -> Iterator[None]:
    """Delete what the runs that are gone have left. It yields where a transaction may end."""
    query = "SELECT DISTINCT owner FROM traffic WHERE run NOT IN (SELECT number FROM runs)"
    for (owner,) in database.execute(query).fetchall():
        database.execute("DELETE FROM traffic WHERE owner = ? AND run NOT IN (SELECT number FROM runs)", [owner])
        tops = [top for (top,) in database.execute("SELECT request FROM traffic WHERE owner = ?", [owner])]
        pieces.keep_only(database, owner, tops)
        yield


def _owner(run_state: RunState) -> str:
    return run_state.run_id if run_state.start.session is None else f"session {run_state.start.session}"
