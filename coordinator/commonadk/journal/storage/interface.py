"""What the journal needs of a database."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol, TypeVar

from commonadk.errors import JournalError

T = TypeVar("T")
Row = tuple[Any, ...]

OUTAGE_SECONDS = 60
"""How long work waits for a database that has gone away."""
LEASE_SECONDS = 8
"""A shared database ends the connection of a coordinator that has been silent for so long, which frees its lock."""
GRACE_SECONDS = 4
"""How long a lock must have been free before others take that coordinator's runs. It may be reconnecting."""
_RETRY_SECONDS = 0.2


class Damaged(Exception):
    """A row that the database can read, and that makes no sense."""


class Unreachable(JournalError):
    """The connection has failed, and may work again soon. A commit that met this may or may not have happened."""


class Connection(Protocol):
    """For one thread at a time. Statements have `?` for each value."""

    def transaction(self, writing: bool, synced: bool = True) -> AbstractContextManager[None]:
        """One that only reads sees one moment. Unless it is `synced`, a power cut may undo one that writes."""

    def read(self, query: str, *values: Any) -> list[Row]: ...

    def change(self, statement: str, *values: Any) -> int:
        """Returns the number of rows that it has changed."""

    def write(self, statement: str, *values: Any) -> None:
        """As `change`, within a transaction. It may be held back until the next read or the commit."""

    def insert(self, statement: str, rows: Sequence[Row]) -> None:
        """As `write`, for a statement with `VALUES (...)` and any number of rows."""

    def lock_sessions(self, sessions: Iterable[str]) -> None:
        """Begin a transaction with this. Until it ends, no other has these sessions, and none has `lock_all`."""

    def lock_all(self) -> None: ...

    def lock_workspace(self, name: str) -> None:
        """Until the transaction ends. It holds up nothing else, however long its files take."""

    def is_alive(self, coordinator: int) -> bool:
        """Whether it holds its lock. If it does not, it cannot write until this transaction has ended."""

    def notify(self, run_ids: Collection[str]) -> None:
        """Wake those who listen, once this transaction is committed."""

    def shrink(self, in_slices: Callable[[Iterable[None]], None]) -> None:
        """Give the space of deleted rows back, if the database does not do that itself."""

    def close(self) -> None: ...


class Storage(Protocol):
    """Each method, and each of its connections' within `explained`, raises JournalError."""

    folder: Path
    """The project's state folder on this machine."""
    is_shared: bool
    """Whether coordinators on other machines can use it."""

    @property
    def is_in_place(self) -> bool:
        """False once what a coordinator has connected to has been deleted, as by `git clean`."""

    def use(self, work: Callable[[Connection], T]) -> T:
        """For a command, from any thread. `work` is done again if the connection is lost, so it must allow that."""

    def opened(self) -> AbstractContextManager[Connection]:
        """As `use`, with one try."""

    def connect(self, coordinator: int) -> Connection:
        """The connection that holds this coordinator's lock, for as long as it is open."""

    def explained(self) -> AbstractContextManager[None]: ...

    def listen(self, on_notice: Callable[[str], object]) -> Callable[[], None]:
        """Pass on what `notify` sends, from any thread, as far as the database can. Returns what stops that."""


def patiently(work: Callable[[], T], may_wait: Callable[[], bool]) -> T:
    """Do the work, and again for as long as the database is unreachable and `may_wait()`."""
    while True:
        try:
            return work()
        except Unreachable as error:
            if not may_wait():
                raise JournalError(str(error)) from None
        time.sleep(_RETRY_SECONDS)
