"""What a commit adds to the journal: for each run one row of its log, and all that follows from that row."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from commonadk.engine.people.requests import is_for_approvers
from commonadk.engine.state.effects import added_to_session
from commonadk.engine.state.records import ENDED, Status
from commonadk.engine.state.run_state import RunState
from commonadk.engine.state.secrets import Secrets
from commonadk.engine.state.traffic import TrafficEntry
from commonadk_protocol.events import LLMCall
from commonadk_protocol.files import File

from . import entries, spending
from .contents import files, pieces, traffic
from .contents.traffic import Kept
from .runs import BEFORE_THE_LOG, RunRow
from .storage.interface import Connection, Row

_PROMPT_CHARACTERS = 200
_NEW_RUN = """
    INSERT INTO runs (
        id, key, session, conversation, prompt, created_at, user_name,
        status, agent, seconds, updated_at, is_for_approvers, owner, is_unattended
    ) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING
"""
_HEADING = "status = ?, agent = ?, seconds = ?, updated_at = ?, is_for_approvers = ?"
_RELEASE = """
    owner = NULL, cancel = 0, is_followed = 0, is_unattended = ?,
    losses = CASE WHEN ? = 'running' THEN losses ELSE 0 END
"""
_EXCHANGE = """
    INSERT INTO exchanges VALUES (?, ?, ?, ?, ?) ON CONFLICT (run)
    DO UPDATE SET agent = excluded.agent, entries = excluded.entries, ended_at = excluded.ended_at
"""
_NOTE = """
    INSERT INTO notes VALUES (?, ?, ?, ?) ON CONFLICT (session, key)
    DO UPDATE SET value = excluded.value, ended_at = excluded.ended_at
"""


class Heading(NamedTuple):
    status: Status
    agent: str | None
    seconds: float
    updated_at: float
    is_for_approvers: int


@dataclass(slots=True)
class Append:
    """A snapshot of all that one run has done since its last, which any thread can write."""

    run_id: str
    position: int
    status: Status
    seconds: float
    entries: str | None = None
    """None if it has nothing for the log, and only releases or deletes the run."""
    new: Row | None = None
    """For the run's first: its `key`, `session`, `conversation`, `prompt` and `created_at`."""
    user: str | None = None
    model_calls: Sequence[LLMCall] = ()
    history: str | None = None
    drops_history: bool = False
    heading: Heading | None = None
    exchange: Row | None = None
    notes: Sequence[Row] = ()
    files: Sequence[File] = ()
    traffic: Sequence[Kept] = ()
    is_unattended: bool = False
    releases: bool = False
    deletes: bool = False


@dataclass(eq=False)
class Unsaved:
    """Collects what a run does, and makes its appends. This is the only place where a run is serialised."""

    run_state: RunState
    secrets: Secrets
    position: int = BEFORE_THE_LOG
    """That of the run's latest append."""
    heading: tuple[Status, str | None] | None = None
    key: str | None = None
    is_unattended: bool = False
    changes: entries.Changes = field(default_factory=entries.Changes)
    files: list[File] = field(default_factory=list)
    traffic: list[TrafficEntry] = field(default_factory=list)
    cutter: pieces.Cutter = field(default_factory=pieces.Cutter)

    @classmethod
    def of_stored(cls, run_state: RunState, secrets: Secrets, run: RunRow, position: int) -> "Unsaved":
        is_unattended = run_state.start.is_unattended or bool(run_state.start.message_id)
        return cls(run_state, secrets, position, (run.status, run.agent), is_unattended=is_unattended)

    def take(self, releases: bool = False) -> Append:
        run_state, start = self.run_state, self.run_state.start
        heading = run_state.status, run_state.threads[0].agent if run_state.threads else start.agent
        append = Append(run_state.run_id, self.position, run_state.status, run_state.seconds_so_far)
        append.releases, append.is_unattended = releases, self.is_unattended
        if releases and heading == self.heading and not (self.changes or self.traffic or self.files):
            return append
        append.entries, now = entries.encode(run_state, self.changes, self.secrets), time.time()
        if heading != self.heading or releases:
            waiting = (use for use in run_state.uses if use.state == "waiting") if heading[0] == "waiting" else ()
            append.heading = Heading(*heading, append.seconds, now, int(any(map(is_for_approvers, waiting))))
        append.user, append.model_calls = (
            start.user,
            [item for item, _ in self.changes.values() if type(item) is LLMCall],
        )
        if self.heading is None:
            prompt = self.secrets.seal_within(start.prompt)[:_PROMPT_CHARACTERS]
            append.new = self.key, start.kept_session, start.session, prompt, now
            append.history = entries.encode_history(start.history, self.secrets) if start.history else None
        if run_state.status in ENDED and start.session is not None:
            self._add_to_session(append, start.session, now)
        # Only a run that can go on needs it. Otherwise each run of a long conversation would store the whole of that.
        append.drops_history = bool(start.history) and run_state.status in ("finished", "cancelled")
        if self.traffic:
            append.traffic = traffic.kept(run_state, self.traffic, self.secrets, self.cutter)
        append.files, append.position = self.files, max(self.position + 1, 0)
        self.position, self.heading = append.position, heading
        self.changes, self.files, self.traffic = entries.Changes(), [], []
        return append

    def _add_to_session(self, append: Append, session: str, now: float) -> None:
        run_state, seal = self.run_state, self.secrets.seal_within
        append.notes = [(session, key, json.dumps(seal(note.value)), now) for key, note in run_state.notes.items()]
        if run_state.start.history is None and (said := added_to_session(run_state, self.secrets)):
            dumped = json.dumps(seal([entry.model_dump() for entry in said]))
            append.exchange = session, run_state.threads[0].next_speaker, dumped, now


def write(connection: Connection, writer: int | None, appends: list[Append], numbers: dict[str, int]) -> dict[str, int]:
    """Call it within a transaction, after `lock_sessions`. Returns `numbers`, which has the runs', with the new runs'.

    A new run whose key is taken gets none, and nothing of it is written.
    """
    if new := [each for each in appends if each.new and each.heading]:
        rows = [
            (a.run_id, *a.new, a.user, *a.heading, writer, int(a.is_unattended)) for a in new if a.new and a.heading
        ]
        connection.insert(_NEW_RUN, rows)
        numbers = numbers | _numbers_of(connection, [each.run_id for each in new])
    placed = [(numbers[each.run_id], each) for each in appends if each.run_id in numbers]
    log = [(run, -1, writer, 0.0, each.history) for run, each in placed if each.history]
    log += [(run, each.position, writer, each.seconds, each.entries) for run, each in placed if each.entries]
    connection.insert("INSERT INTO log VALUES (?, ?, ?, ?, ?)", log)
    files.save(connection, [(run, file) for run, each in placed for file in each.files])
    traffic.save(connection, [(run, kept) for run, each in placed for kept in each.traffic])
    spending.save(connection, writer, ((each.user, call) for _, each in placed for call in each.model_calls))
    connection.insert(_EXCHANGE, [*{run: (run, *each.exchange) for run, each in placed if each.exchange}.values()])
    connection.insert(_NOTE, [*{note[:2]: note for _, each in placed for note in each.notes}.values()])
    for run, append in placed:
        _update(connection, run, append)
    return numbers


def _numbers_of(connection: Connection, ids: list[str], at_once: int = 500) -> dict[str, int]:
    numbers: dict[str, int] = {}
    for some in (ids[at : at + at_once] for at in range(0, len(ids), at_once)):
        numbers.update(connection.read(f"SELECT id, number FROM runs WHERE id IN ({','.join('?' * len(some))})", *some))
    return numbers


def _update(connection: Connection, run: int, append: Append) -> None:
    if append.drops_history:
        connection.write("DELETE FROM log WHERE run = ? AND position = -1", run)
    if append.deletes:
        connection.write("DELETE FROM log WHERE run = ?", run)
        files.delete(connection, run)
        connection.write("DELETE FROM runs WHERE number = ?", run)
    elif append.releases:
        columns = f"{_HEADING}, {_RELEASE}" if append.heading else _RELEASE
        values = *(append.heading or ()), int(append.is_unattended), append.status
        connection.write(f"UPDATE runs SET {columns} WHERE number = ?", *values, run)
    elif append.heading and not append.new:
        connection.write(f"UPDATE runs SET {_HEADING} WHERE number = ?", *append.heading, run)
