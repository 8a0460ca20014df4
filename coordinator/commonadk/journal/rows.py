"""A run's records as rows, and back.

Each commit adds one row of `changes` to a run, however many of its records have changed.
"""

import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from pydantic_core import PydanticSerializationError, to_json

from commonadk.engine.state.effects import added_to_session
from commonadk.engine.state.records import (
    ENDED,
    Attachment,
    Choice,
    Message,
    Note,
    Record,
    Start,
    Step,
    Stop,
    Thread,
    ToolUse,
)
from commonadk.engine.state.run_state import RunState
from commonadk.engine.state.secrets import Secrets
from commonadk.errors import InvalidRequest
from commonadk_protocol.events import Event, RunError, RunFinished, event_from_dict, in_full
from commonadk_protocol.files import File, links_in

from . import files
from .database import Damaged

Change = Callable[[Any], Any]
"""Seals, unseals or masks secrets in what a user, a model or a tool wrote, as it is saved or loaded."""

_Merged = defaultdict[tuple[str, int], dict[str, Any]]

_KINDS: dict[str, type[Record]] = {
    "start": Start,
    "thread": Thread,
    "message": Message,
    "call": ToolUse,
    "step": Step,
    "choice": Choice,
    "attachment": Attachment,
    "note": Note,
    "stop": Stop,
}
_NAMES = {kind: name for name, kind in _KINDS.items()}
_TEXTS = {
    *("prompt", "history", "text", "reply_text", "arguments", "result"),
    *("unchecked", "final_text", "brief", "value", "project"),
    *("proposed", "reason", "values", "state", "state_changes", "input", "addresses"),
}
_LARGE = {"start": "history", "message": "text", "note": "value", "step": "value"}
_SHORTEST_PREFIX = 4
_APPEND = """
    INSERT INTO records SELECT number, 'changes', (
        SELECT coalesce(max(number), 0) + 1 FROM records WHERE run = runs.number AND kind = 'changes'
    ), ? FROM runs WHERE id = ?
"""


class RowChanges(dict[int, tuple[Record | Event, dict[str, Any] | None]]):
    """Items that have yet to be saved, each with the fields that changed, or None for all."""

    @classmethod
    def of(cls, *items: Record | Event) -> Self:
        return cls({id(item): (item, None) for item in items})

    def add(self, item: Record | Event, fields: dict[str, Any] | None = None) -> None:
        if fields and (earlier := self.get(id(item))):
            fields = earlier[1] and earlier[1] | fields
        self[id(item)] = item, fields


def as_it_is(value: Any) -> Any:
    """The `Change` that does nothing, so sealed secrets stay sealed."""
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


def records_of(database: sqlite3.Connection, run: sqlite3.Row) -> Iterator[sqlite3.Row]:
    """Yield a run's rows one at a time. Call it within a transaction.

    Each query follows the index, so SQLite holds no copy to sort.
    """
    for which in "kind != 'changes'", "kind = 'changes' ORDER BY number":
        yield from database.execute(
            f"SELECT kind, number, data FROM records WHERE run = ? AND {which}", [run["number"]]
        )


def run_state_of(run: sqlite3.Row, records: Iterable[sqlite3.Row], change: Change, brief: bool = False) -> RunState:
    """Rebuild a run's state from its rows.

    A `brief` state has the prompt, the requests, one scripted reply and the last event, and nothing large.
    """
    merged: _Merged = defaultdict(dict)
    with decoding():
        for row in records:
            data = json.loads(row["data"])
            for kind, number, fields in data if row["kind"] == "changes" else [(row["kind"], row["number"], data)]:
                merged[kind, number].update(fields)
                if brief:
                    _thin_out(merged, kind, number)
        _upgrade(merged)
        items = [_decode(key[0], _changed(merged[key], change)) for key in sorted(merged)]
        (start,) = (item for item in items if isinstance(item, Start))
    run_state = RunState(run["id"], start, items)
    run_state.status, run_state.seconds = run["status"], run["seconds"]
    return run_state


def saving(
    run_state: RunState, changes: RowChanges, secrets: Secrets, new_files: Iterable[File] = ()
) -> Callable[[sqlite3.Connection], None]:
    """Snapshot the changes and the run's status now, and return a function that writes them from any thread."""
    now, run_id, start = time.time(), run_state.run_id, run_state.start
    agent = run_state.threads[0].agent if run_state.threads else start.agent
    state = run_state.status, agent, run_state.seconds_so_far, now, run_id
    started = id(start) in changes and json.dumps(_changed(vars(start), secrets.seal_within))
    entries = [(*key_of(item), fields or _all_of(item)) for item, fields in changes.values() if item is not start]
    if secrets.may_be_in(changed := _as_json(entries)):
        changed = _as_json([(kind, number, _changed(fields, secrets.seal_within)) for kind, number, fields in entries])
    added, speaker = None, run_state.threads[0].next_speaker if run_state.threads else agent
    if run_state.status in ENDED and start.kept_session is not None and (said := added_to_session(run_state, secrets)):
        added = json.dumps(secrets.seal_within([entry.model_dump() for entry in said]))
    notes = []
    if run_state.status in ENDED and start.session is not None:
        notes = [
            (start.session, key, json.dumps(secrets.seal_within(n.value)), now) for key, n in run_state.notes.items()
        ]

    def save(database: sqlite3.Connection) -> None:
        database.execute("UPDATE runs SET status = ?, agent = ?, seconds = ?, updated_at = ? WHERE id = ?", state)
        if started:
            database.execute(
                "REPLACE INTO records SELECT number, 'start', 0, ? FROM runs WHERE id = ?", (started, run_id)
            )
        if entries:
            database.execute(_APPEND, (changed, run_id))
        files.save(database, run_id, new_files)
        if added:
            database.execute(
                "REPLACE INTO exchanges SELECT number, session, ?, ?, ? FROM runs WHERE id = ?",
                (speaker, added, now, run_id),
            )
        if notes:
            database.executemany("REPLACE INTO notes VALUES (?, ?, ?, ?)", notes)

    return save


def key_of(item: Record | Event) -> tuple[str, int]:
    return ("event", item.seq) if isinstance(item, Event) else (_NAMES[type(item)], item.number)


@contextmanager
def decoding() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise Damaged(f"a record cannot be read: {type(error).__name__}") from None


def _thin_out(merged: _Merged, kind: str, number: int) -> None:
    fields = merged[kind, number]
    if kind == "event" and fields["type"] not in (RunFinished.kind, RunError.kind):
        del merged[kind, number]
        if fields.get("scripted"):
            merged[kind, 0] = fields
    elif kind == "call" and fields["state"] in ("done", "unknown") and not fields["request"]:
        fields.update(arguments="{}", result="\n".join(links_in(fields["result"])), value=None)
    elif kind in _LARGE:
        fields[_LARGE[kind]] = None


def _upgrade(merged: _Merged) -> None:
    """Convert records of formats 1 and 2: calls had `replayable`, and threads `redone_from` and `interrupted`."""
    for thread in (fields for (kind, _), fields in merged.items() if kind == "thread"):
        thread.pop("interrupted", None)
    threads = {number: fields.pop("redone_from", None) for (kind, number), fields in merged.items() if kind == "thread"}
    for call in (fields for (kind, _), fields in merged.items() if kind == "call" and "replayable" in fields):
        if call.pop("replayable") and call["reply"] is None:
            call.setdefault("redone_from", 1)
        elif call["thread"] and not merged["thread", call["thread"]]["speaking"] and call["replay_of"] is None:
            call.setdefault("redone_from", threads[call["thread"]])


def _as_json(entries: list[Any]) -> str:
    try:
        return to_json(entries).decode()
    except PydanticSerializationError:  # a lone surrogate, as in a file name, which only the slower `json` can write
        return json.dumps(entries)


def _all_of(item: Record | Event) -> dict[str, Any]:
    return in_full(item) if isinstance(item, Event) else vars(item)


def _decode(kind: str, fields: dict[str, Any]) -> Record | Event:
    return event_from_dict(fields) if kind == "event" else _KINDS[kind](**fields)


def _changed(fields: dict[str, Any], change: Change) -> dict[str, Any]:
    return {**fields, **change({name: fields[name] for name in fields.keys() & _TEXTS})}
