"""The journal as a command uses it, with or without a fleet."""

import builtins
import math
import time
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from commonadk.engine.state.files import artifacts
from commonadk.engine.state.own_secrets import secrets_of
from commonadk.engine.state.recorder import Recorder
from commonadk.engine.state.records import ENDED, Record
from commonadk.engine.state.run_state import RunState, Unkept
from commonadk.engine.state.secrets import Secrets, mask_seals
from commonadk.engine.state.traffic import TrafficEntry
from commonadk.engine.work.workspace import workspace_of
from commonadk.errors import FleetError, InvalidRequest
from commonadk_protocol.events import Event
from commonadk_protocol.files import File

from . import appends, pruning, runs
from .contents import files, traffic, workspaces
from .entries import TEXTS, Changes, as_it_is
from .runs import RunRow
from .search import Search
from .storage.interface import Connection, Storage
from .storage.schema import UNFINISHED
from .summary import summarise

_CANCEL_SECONDS = 10
_ALL = 2**62
_PRUNED = """
    SELECT 1 FROM exchanges WHERE session = ? AND run < ?
    AND NOT EXISTS (SELECT 1 FROM runs WHERE number = exchanges.run)
"""
_SHOWN = {*TEXTS, "result_summary", "output_summary", "error", "message"}
_CLOCK = "SELECT seconds FROM log WHERE run = ? ORDER BY position DESC LIMIT 1"


class StoredRun(NamedTuple):
    """A run, with its secrets masked."""

    heading: dict[str, Any]
    run_state: RunState


class Archive:
    """Lists, reads, cancels and prunes the runs in a journal. Each method blocks, and may be called from any thread."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage

    def list(self, limit: int | None) -> list[dict[str, Any]]:
        return self._headings("ORDER BY number DESC LIMIT ?", _ALL if limit is None else limit)

    def show(self, given: str) -> dict[str, Any]:
        (heading, run_state), _ = self.read_to_show(given)
        workspace = workspace_of(self.storage.folder, run_state)
        if self.storage.is_shared:
            workspaces.fetch(self.storage, workspace)
        return heading | summarise(run_state) | {"workspace": str(workspace) if workspace.exists() else None}

    def read(self, given: str, brief: bool = False) -> StoredRun:
        return self.storage.use(partial(_read, given=given, brief=brief))

    def read_to_show(self, given: str, calls: slice | None = None) -> tuple[StoredRun, Iterator[TrafficEntry]]:
        """With the secrets among its values and state masked too, wherever a tool has passed them on.

        `calls` chooses among its model calls, and leaves all other traffic out.
        """
        stored = self.read(given)
        if (secrets := secrets_of([stored.run_state])).count:
            _mask(stored.run_state, secrets)
            stored.heading["prompt"] = stored.run_state.start.prompt[: len(stored.heading["prompt"])]
        return stored, (
            replace(each, request=secrets.mask_json(each.request), reply=secrets.mask_within(each.reply))
            for each in self.traffic(stored.run_state, calls)
        )

    def artifacts(self, run_state: RunState) -> builtins.list[File]:
        return self.files(run_state, [each.id for each in artifacts(run_state)])

    def files(self, run_state: RunState, ids: Collection[str]) -> builtins.list[File]:
        return self.storage.use(partial(files.read, run_id=run_state.run_id, ids=ids, room=math.inf)) if ids else []

    def traffic(self, run_state: RunState, calls: slice | None = None) -> Iterator[TrafficEntry]:
        with self.storage.opened() as connection, connection.transaction(writing=False):
            yield from traffic.read(connection, run_state, calls)

    def conversation(self, given: str) -> builtins.list[str]:
        """The ids of this run and of those before it in its session. Raises if one has been pruned."""
        run = self.storage.use(partial(runs.find, given=given))
        if self._column(_PRUNED, run.conversation, run.number):
            raise InvalidRequest(f"run {run.id} follows others of session {run.session}, which have been pruned")
        query = "SELECT id FROM runs WHERE conversation = ? AND number < ? ORDER BY number"
        return [*self._column(query, run.conversation, run.number), run.id]

    def search(
        self, wanted: Search, after: tuple[float, str] | None, size: int
    ) -> tuple[builtins.list[StoredRun], int]:
        """Return one page of matching runs, and the number of matches on all pages.

        The runs are brief (see `entries.Reader`) and the latest changed comes first. `after` is the `updated_at` and
        id of the previous page's last run.
        """
        where, values = wanted.where()
        paged = f"{'AND (updated_at, id) < (?, ?)' * bool(after)} ORDER BY updated_at DESC, id DESC LIMIT ?"
        found = self._column(f"SELECT id FROM runs WHERE {where} {paged}", *values, *after or (), size)
        return self.storage.use(lambda c: [_read(c, run_id, brief=True) for run_id in found]), self.count(wanted)

    def page(
        self, wanted: Search, skipped: int, size: int, oldest_first: bool = False
    ) -> builtins.list[dict[str, Any]]:
        """As `list`, for the runs that match."""
        where, values = wanted.where()
        order = f"ORDER BY number {'ASC' if oldest_first else 'DESC'} LIMIT ? OFFSET ?"
        return self._headings(f"WHERE {where} {order}", *values, size, skipped)

    def count(self, wanted: Search) -> int:
        where, values = wanted.where()
        return int(self._column(f"SELECT count(*) FROM runs WHERE {where}", *values)[0])

    def heading(self, given: str) -> dict[str, Any]:
        return self.storage.use(lambda connection: _heading(connection, runs.find(connection, given)))

    def count_model_calls(self, run_id: str) -> int:
        """Those whose requests were kept."""
        return self.storage.use(lambda connection: traffic.count_model_calls(connection, runs.find(connection, run_id)))

    def progress(self, run_id: str) -> tuple[Any, ...]:
        """It changes whenever the run does, and is quick to read."""

        def progress(connection: Connection) -> tuple[Any, ...]:
            heading = _heading(connection, run := runs.find(connection, run_id))
            return heading["status"], *connection.read("SELECT max(position) FROM log WHERE run = ?", run.number)[0]

        return self.storage.use(progress)

    def sessions(self, user: str | None, size: int) -> builtins.list[tuple[str, str]]:
        """The id and the first prompt of the sessions of a user, or of none. The last one used comes first."""
        query = f"""
            SELECT own.session, prompt FROM (
                SELECT session, min(number) AS first, max(number) AS last FROM runs
                WHERE session IS NOT NULL AND user_name {"IS NULL" if user is None else "= ?"}
                GROUP BY session ORDER BY 3 DESC LIMIT ?
            ) AS own JOIN runs ON number = first ORDER BY last DESC
        """
        found = self.storage.use(lambda connection: connection.read(query, *[user] * (user is not None), size))
        return [(session, mask_seals(prompt)) for session, prompt in found]

    def runs_in(self, session: str, size: int) -> builtins.list[dict[str, Any]]:
        """The latest, oldest first."""
        clauses = "WHERE conversation = ? AND session IS NOT NULL ORDER BY number DESC LIMIT ?"
        return self._headings(clauses, session, size)[::-1]

    def unfinished_in(self, session: str) -> dict[str, str]:
        """The status of the session's unfinished runs, by id, even if the client keeps the conversation."""
        headings = self._headings(f"WHERE conversation = ? AND {UNFINISHED} ORDER BY number", session)
        return {each["run_id"]: each["status"] for each in headings if each["status"] not in ENDED}

    def latest_in(self, session: str) -> str | None:
        query = "SELECT id FROM runs WHERE conversation = ? ORDER BY number DESC LIMIT 1"
        return next(iter(self._column(query, session)), None)

    def started_with(self, key: str) -> str | None:
        return next(iter(self._column("SELECT id FROM runs WHERE key = ?", key)), None)

    def served_unfinished(self) -> builtins.list[str]:
        """The runs that came through A2A and neither wait nor have ended, oldest first."""

        def served(connection: Connection) -> builtins.list[str]:
            going = sorted(runs.select(connection, f"WHERE {UNFINISHED} AND status = 'running' AND is_unattended = 1"))
            return [run.id for run in going if runs.start_of(connection, run).message_id]

        return self.storage.use(served)

    def cancel(self, given: str) -> str:
        """Returns the run's whole id, once it is cancelled."""
        deadline, run_id = time.monotonic() + _CANCEL_SECONDS, self.storage.use(partial(runs.find, given=given)).id
        while not self.storage.use(partial(_cancel, run_id=run_id)):
            if time.monotonic() > deadline:
                cause = f"the coordinator of run {run_id} has not answered for {_CANCEL_SECONDS} s"
                raise FleetError(f"{cause}; `commonadk down` ends it")
            time.sleep(0.05)
        return run_id

    def prune(
        self, older_than_days: float | None, keep: int | None, sessions: bool, workspaces: bool = False
    ) -> dict[str, int]:
        """Delete the ended runs that are older than `older_than_days` and not among the newest `keep`."""
        before = time.time() - (older_than_days or 0) * 86_400
        return pruning.prune(self.storage, before, keep or 0, sessions, workspaces)

    def _column(self, query: str, *values: Any) -> builtins.list[Any]:
        return [value for (value,) in self.storage.use(lambda connection: connection.read(query, *values))]

    def _headings(self, clauses: str, *values: Any) -> builtins.list[dict[str, Any]]:
        return self.storage.use(lambda c: [_heading(c, run) for run in runs.select(c, clauses, *values)])


class _Collecting(Unkept):
    def __init__(self, changes: Changes) -> None:
        self._changes = changes

    def put(self, item: Record | Event | None, fields: dict[str, Any] | None = None) -> None:
        if item is not None:
            self._changes.add(item, fields)


def _read(connection: Connection, given: str, brief: bool) -> StoredRun:
    heading = _heading(connection, runs.find(connection, given))
    with connection.transaction(writing=False):
        run = runs.find(connection, heading["run_id"])
        run_state = runs.state_of(run, runs.log_of(connection, run), mask_seals, brief)
    if run_state.status != "running" or heading["status"] == "waiting":  # it may have changed since
        heading = _heading(connection, run)
    return StoredRun(heading, run_state)


def _mask(run_state: RunState, secrets: Secrets) -> None:
    """Only what is shown, and never a name of a field, since a user can choose any text as their secret."""
    calls = (use for use in run_state.uses if use.state != "waiting")
    for item in run_state.start, *calls, *run_state.notes.values(), *run_state.events:
        fields = vars(item)
        for name in fields.keys() & _SHOWN:
            if name == "final_text" and fields[name]:
                fields[name] = secrets.mask_answer(fields[name], run_state.is_structured)
                continue
            [fields[name]] = secrets.mask_within({"arguments" if name == "proposed" else name: fields[name]}).values()


def _heading(connection: Connection, run: RunRow) -> dict[str, Any]:
    is_claimed = False
    if run.status == "running":
        run, is_claimed = runs.with_claim(connection, run)
        run = run._replace(seconds=max([run.seconds, *(seconds for (seconds,) in connection.read(_CLOCK, run.number))]))
    status = "interrupted" if run.status == "running" and not is_claimed else run.status
    kept = {name: getattr(run, name) for name in ("session", "agent", "created_at", "updated_at", "seconds")}
    return {"run_id": run.id, "status": status, "prompt": mask_seals(run.prompt), "user": run.user_name, **kept}


def _cancel(connection: Connection, run_id: str) -> bool:
    """Cancel the run, or ask its coordinator to. Returns whether it is cancelled."""
    with connection.transaction(writing=True):
        connection.change(f"UPDATE runs SET cancel = 1 WHERE id = ? AND {UNFINISHED}", run_id)  # which locks its row
        run, is_claimed = runs.with_claim(connection, runs.find(connection, run_id))
        if run.status == "cancelled":
            return True
        if run.status in ENDED:
            raise InvalidRequest(f"run {run.id} has already {run.status}")
        if is_claimed:
            connection.notify([run.id])
            return False
        log = [*runs.log_of(connection, run)]
        run_state = runs.state_of(run, log, as_it_is)
        unsaved = appends.Unsaved.of_stored(run_state, Secrets(), run, log[-1].position)
        run_state.store = _Collecting(unsaved.changes)
        Recorder(run_state, Secrets()).failure("the run was cancelled", "Cancelled")
        appends.write(connection, None, [unsaved.take(releases=True)], {run.id: run.number})
        return True
