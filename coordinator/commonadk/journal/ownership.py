"""A coordinator's side of the database: its connection, its lock and the runs that it owns. All of it blocks.

A run's `owner` is the only one to write to it, and does so over the connection that holds its lock. Another may take
the run only while that lock is free. So a coordinator that has lost its connection can write nothing until it has the
lock again, and then it first looks at which runs are still its own.
"""

import math
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from commonadk.errors import AlreadyStarted, JournalError

from . import appends, runs
from .appends import Append
from .runs import BEFORE_THE_LOG, LogRow, RunRow
from .storage.interface import GRACE_SECONDS, OUTAGE_SECONDS, Connection, Storage, Unreachable, patiently

T = TypeVar("T")

TAKEN_OVER = "another coordinator has taken the run over, as this one had lost the journal for too long"

_WRITTEN = """
    SELECT number, owner, (SELECT max(position) FROM log WHERE run = runs.number AND writer = ?) FROM runs WHERE id = ?
"""


@dataclass(eq=False)
class Hold:
    """What the database is known to have of a run that this coordinator has claimed."""

    run_id: str
    number: int | None = None
    """None until a new run is in the journal."""
    written: int = BEFORE_THE_LOG
    is_lost: bool = False
    is_followed: bool = False


class Ownership:
    def __init__(self, storage: Storage) -> None:
        self.coordinator = secrets.randbits(62) + 1
        self.can_be_cut_off = storage.is_shared
        self.is_patient = True
        """Whether work waits for a database that has gone away."""
        self.answered_at = time.monotonic()
        self._storage = storage
        self._holds: dict[str, Hold] = {}
        self._lost_at = math.inf
        self._seen_gone: dict[int, tuple[float, float]] = {}  # first and last, by coordinator
        self._connection: Connection | None = patiently(lambda: storage.connect(self.coordinator), lambda: False)

    def use(self, work: Callable[[Connection], T]) -> T:
        """`work` is done again if the connection is lost."""

        def once() -> T:
            try:
                with self._storage.explained():
                    result = work(self._connection or self._reconnect())
            except Unreachable:
                self._lost_at = min(self._lost_at, time.monotonic())
                self.close()
                raise
            self._lost_at, self.answered_at = math.inf, time.monotonic()
            return result

        return patiently(once, lambda: self.is_patient and time.monotonic() < self._lost_at + OUTAGE_SECONDS)

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.close()

    def has_gone(self, connection: Connection, owner: int) -> bool:
        """Whether that coordinator's lock is free, and has been for longer than it would take to reconnect."""
        now = time.monotonic()
        self._seen_gone = {each: seen for each, seen in self._seen_gone.items() if seen[1] > now - GRACE_SECONDS}
        first, _ = self._seen_gone.pop(owner, (now, now))
        if owner == self.coordinator or connection.is_alive(owner):
            return False
        self._seen_gone[owner] = first, now
        return not self.can_be_cut_off or first <= now - GRACE_SECONDS

    def with_claim(self, connection: Connection, run: RunRow) -> tuple[RunRow, bool]:
        return runs.with_claim(connection, run, lambda owner: not self.has_gone(connection, owner))

    def take_over(self, run_id: str) -> tuple[Hold, RunRow, list[LogRow]] | None:
        """None if a living coordinator has the run."""

        def take(connection: Connection) -> tuple[RunRow, list[LogRow]] | None:
            if self.with_claim(connection, runs.find(connection, run_id))[1]:
                return None
            with connection.transaction(writing=True, synced=False):
                connection.change("UPDATE runs SET cancel = cancel WHERE id = ?", run_id)  # which locks its row
                run, is_claimed = self.with_claim(connection, runs.find(connection, run_id))
                if is_claimed:
                    return None
                claiming = "UPDATE runs SET owner = ?, cancel = 0, losses = losses + ? WHERE number = ?"
                connection.write(claiming, self.coordinator, int(run.owner is not None), run.number)
                return run, [*runs.log_of(connection, run)]

        if not (taken := self.use(take)):
            return None
        run, log = taken
        hold = self._holds[run_id] = Hold(run_id, run.number, log[-1].position if log else BEFORE_THE_LOG)
        return hold, run, log

    def commit(self, due: dict[Hold, list[Append]], synced: bool) -> dict[Hold, Exception]:
        """Write these appends, apart from any that are written already. Returns the runs for which that failed."""
        self._holds.update((hold.run_id, hold) for hold in due)
        synced |= any(hold.number is None for hold in due)
        try:
            errors = self.use(lambda connection: self._commit(connection, due, synced))
        except JournalError as error:
            if len(due) == 1 or self._connection is None or not self._storage.is_shared:
                return dict.fromkeys(due, error)
            # The server may have refused a value of one run, which must not stop the others.
            return {hold: fault for one in due.items() for hold, fault in self.commit(dict([one]), synced).items()}
        for hold, taken in due.items():
            if hold in errors or taken[-1].releases:
                del self._holds[hold.run_id]
        return errors

    def _commit(self, connection: Connection, due: dict[Hold, list[Append]], synced: bool) -> dict[Hold, Exception]:
        errors: dict[Hold, Exception] = {}
        new: list[Append] = []
        for hold, taken in due.items():
            unwritten = [each for each in taken if each.position > hold.written or each.entries is None]
            if not hold.is_lost:
                new += unwritten
            elif not taken[-1].releases or any(each.entries for each in unwritten):
                errors[hold] = JournalError(TAKEN_OVER)
        with connection.transaction(writing=True, synced=synced):
            # New runs of one session are numbered in the order of their commits, so that each sees those before it.
            connection.lock_sessions(each.new[2] for each in new if each.new and each.new[2] is not None)
            known = {hold.run_id: hold.number for hold in due if hold.number is not None}
            numbers = appends.write(connection, self.coordinator, new, known)
            connection.notify([hold.run_id for hold in due if hold.is_followed])
        for hold, taken in due.items():
            hold.number, hold.written = numbers.get(hold.run_id), taken[-1].position
            if hold.number is None and not taken[-1].deletes:
                hold.is_lost, errors[hold] = True, AlreadyStarted("a run was already started for this request")
        return errors

    def _reconnect(self) -> Connection:
        """The last commit may or may not have happened, and other coordinators may have taken runs since."""
        connection = self._storage.connect(self.coordinator)
        try:
            for hold in self._holds.values():
                if found := connection.read(_WRITTEN, self.coordinator, hold.run_id):
                    hold.number, owner, written = found[0]
                    hold.written = max(hold.written, BEFORE_THE_LOG if written is None else written)
                    hold.is_lost |= owner != self.coordinator
                else:
                    hold.is_lost |= hold.number is not None
            for (run_id,) in connection.read("SELECT id FROM runs WHERE owner = ?", self.coordinator):
                if run_id not in self._holds:  # the connection was lost as it was being taken over
                    connection.change("UPDATE runs SET owner = NULL WHERE id = ?", run_id)
        except BaseException:
            connection.close()
            raise
        self._connection, self._seen_gone = connection, {}  # after a restart of the database, every lock is free
        return connection
