"""A run's requests and replies in the journal."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from commonadk.engine.state.run_state import RunState
from commonadk.engine.state.secrets import Secrets
from commonadk.engine.state.traffic import TrafficEntry
from commonadk.journal.entries import decoding
from commonadk.journal.runs import RunRow
from commonadk.journal.storage.interface import Connection
from commonadk.journal.storage.schema import UNFINISHED

from . import pieces

_SHORT = 2_048  # characters; such a request takes less room whole than in pieces
_IS_ORPHAN = "NOT EXISTS (SELECT 1 FROM runs WHERE number = traffic.run)"
_OF_SESSION = "session "


class Kept(NamedTuple):
    """An entry as it is stored, with its secrets masked."""

    owner: str
    about: str
    top: bytes
    short_request: str | None
    pieces: dict[bytes, bytes]


def kept(run_state: RunState, entries: list[TrafficEntry], secrets: Secrets, cutter: pieces.Cutter) -> list[Kept]:
    def one(entry: TrafficEntry) -> Kept:
        about, request = (
            json.dumps(vars(entry) | {"request": None}),
            secrets.mask_json(entry.request).encode(errors="replace"),
        )
        about = secrets.mask_json(about).encode(errors="backslashreplace").decode()
        if len(request) <= _SHORT:
            return Kept(_owner(run_state), about, b"", request.decode(), {})
        top, new = cutter.cut(request)
        return Kept(_owner(run_state), about, top, None, new)

    return [*map(one, entries)]


def save(connection: Connection, entries: list[tuple[int, Kept]]) -> None:
    """Each with its run's number."""
    pieces.save(connection, {(each.owner, key): data for _, each in entries for key, data in each.pieces.items()})
    rows = [(each.owner, run, each.about, each.top, each.short_request) for run, each in entries]
    connection.insert("INSERT INTO traffic VALUES (?, ?, ?, ?, ?)", rows)


def read(connection: Connection, run_state: RunState, calls: slice | None = None) -> Iterator[TrafficEntry]:
    """In the order in which they began, one at a time. Call it within a transaction.

    `calls` takes only some model calls.
    """
    query = """
        SELECT about, request, short_request FROM traffic
        WHERE owner = ? AND run = (SELECT number FROM runs WHERE id = ?)
    """
    reader = pieces.Reader(connection, owner := _owner(run_state))
    with decoding():
        found = [(json.loads(about), *rest) for about, *rest in connection.read(query, owner, run_state.run_id)]
        found.sort(key=lambda each: each[0]["began"])
        for about, top, short in [each for each in found if each[0]["kind"] == "model"][calls] if calls else found:
            yield TrafficEntry(**about | {"request": reader.text(top).decode() if top else short})


def count_model_calls(connection: Connection, run: RunRow) -> int:
    owner = _owner_of(run.id, run.conversation)
    found = connection.read("SELECT about FROM traffic WHERE owner = ? AND run = ?", owner, run.number)
    with decoding():
        return sum(json.loads(about)["kind"] == "model" for (about,) in found)


def delete_orphans(connection: Connection) -> Iterator[None]:
    """Delete what the runs that are gone have left. It yields where a transaction may end.

    A session with a run in progress is left for the next time, since that run counts on the pieces of the one before.
    """
    in_progress = f"SELECT 1 FROM runs WHERE conversation = ? AND {UNFINISHED} AND owner IS NOT NULL"
    for (owner,) in connection.read(f"SELECT DISTINCT owner FROM traffic WHERE {_IS_ORPHAN}"):
        if not (owner.startswith(_OF_SESSION) and connection.read(in_progress, owner.removeprefix(_OF_SESSION))):
            connection.write(f"DELETE FROM traffic WHERE owner = ? AND {_IS_ORPHAN}", owner)
            tops = connection.read("SELECT request FROM traffic WHERE owner = ? AND short_request IS NULL", owner)
            pieces.keep_only(connection, owner, (top for (top,) in tops))
        yield


def _owner(run_state: RunState) -> str:
    return _owner_of(run_state.run_id, run_state.start.session)


def _owner_of(run_id: str, session: str | None) -> str:
    return run_id if session is None else _OF_SESSION + session
