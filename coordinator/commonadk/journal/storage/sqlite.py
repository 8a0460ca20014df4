"""A journal in one SQLite file, for the coordinators and commands of one machine."""

import contextlib
import os
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from commonadk.errors import JournalError

from . import schema
from .interface import Connection, Damaged, Row
from .lock_files import LockFiles
from .migrations import migrate

T = TypeVar("T")

FILE_NAME = "journal.db"
BUSY_SECONDS = 30

_APPLICATION_ID = int.from_bytes(b"CADK")
_PAGES_A_STEP = 128
_SET_UP = f"""
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    BEGIN IMMEDIATE;
    {schema.FOR_SQLITE}
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {schema.FORMAT_VERSION};
    COMMIT;
"""


class SQLiteConnection:
    """A transaction that writes has the whole file, so it needs no other lock."""

    def __init__(self, path: Path | str, locks: LockFiles) -> None:
        self.database = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        self.lock: int | None = None
        self._locks = locks
        self._is_synced: bool | None = None
        self.database.execute("PRAGMA fullfsync = ON")  # on macOS, a plain fsync stops at the drive's cache
        self.database.create_function("lower", 1, str.lower, deterministic=True)  # SQLite's own knows only ASCII

    @contextlib.contextmanager
    def transaction(self, writing: bool, synced: bool = True) -> Iterator[None]:
        if writing and synced != self._is_synced:  # a synced commit also makes all earlier commits durable
            self.database.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
            self._is_synced = synced
        self.database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
        with self.database:
            yield

    def read(self, query: str, *values: Any) -> list[Row]:
        return self.database.execute(query, values).fetchall()

    def change(self, statement: str, *values: Any) -> int:
        return self.database.execute(statement, values).rowcount

    def write(self, statement: str, *values: Any) -> None:
        self.database.execute(statement, values)

    def insert(self, statement: str, rows: Sequence[Row]) -> None:
        if rows:
            self.database.executemany(statement, rows)

    def lock_sessions(self, sessions: Iterable[str]) -> None:
        pass

    def lock_all(self) -> None:
        pass

    def lock_workspace(self, name: str) -> None:
        pass

    def is_alive(self, coordinator: int) -> bool:
        return self._locks.is_taken(coordinator)

    def notify(self, run_ids: Collection[str]) -> None:
        pass

    def shrink(self, in_slices: Callable[[Iterable[None]], None]) -> None:
        def steps() -> Iterator[None]:
            for page in range(self.read("PRAGMA freelist_count")[0][0]):
                self.database.execute("PRAGMA incremental_vacuum(1)")  # Python's driver frees only one page per call
                if not page % _PAGES_A_STEP:
                    yield

        in_slices(steps())
        # Only the TRUNCATE checkpoint locks writers out, and the PASSIVE one leaves it little to do.
        self.database.executescript(
            "PRAGMA wal_checkpoint(PASSIVE); PRAGMA busy_timeout = 100; PRAGMA wal_checkpoint(TRUNCATE)"
        )

    def close(self) -> None:
        self.database.close()
        if self.lock is not None:
            os.close(self.lock)


class SQLiteStorage:
    is_shared = False

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / FILE_NAME
        self._locks = LockFiles(folder)
        self._connected: os.stat_result | None = None

    @property
    def is_in_place(self) -> bool:
        try:
            return self._connected is not None and os.path.samestat(self._connected, self.path.stat())
        except OSError:
            return False

    def use(self, work: Callable[[Connection], T]) -> T:
        with self.opened() as connection:
            return work(connection)

    @contextlib.contextmanager
    def opened(self) -> Iterator[Connection]:
        """A project that has never run gets an empty journal in memory."""
        with self.explained():
            if self.path.exists():
                with contextlib.closing(SQLiteConnection(self.path, self._locks)) as connection:
                    if self._is_set_up(connection.database):
                        yield connection
                        return
            with contextlib.closing(SQLiteConnection(":memory:", self._locks)) as connection:
                connection.database.executescript(_SET_UP)
                yield connection

    def connect(self, coordinator: int) -> Connection:
        """Only a missing or empty file is set up."""
        with self.explained(), self._locks.setting_up(), contextlib.ExitStack() as undo:
            if not self.path.exists():  # SQLite gives its other two files the same mode
                os.close(os.open(self.path, os.O_CREAT, 0o600))
            connection = undo.enter_context(contextlib.closing(SQLiteConnection(self.path, self._locks)))
            if not self._is_set_up(connection.database):
                connection.database.executescript(_SET_UP)
            connection.lock, self._connected = self._locks.take(coordinator), self.path.stat()
            undo.pop_all()
            return connection

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, Damaged) as error:
            trouble = _trouble(error) if self.path.exists() else "has been deleted"
            raise JournalError(f"the journal {self.path} {trouble}") from None
        except OSError as error:
            raise JournalError(f"the journal {self.path} cannot be used: {error.strerror}") from None

    def listen(self, on_notice: Callable[[str], object]) -> Callable[[], None]:
        return lambda: None

    def _is_set_up(self, database: sqlite3.Connection) -> bool:
        application, version, tables = database.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != _APPLICATION_ID:
            raise JournalError(f"{self.path} is another program's database, not a journal; move it away")
        if version > schema.FORMAT_VERSION:
            raise JournalError(f"the journal {self.path} has format {version}, which needs a newer commonadk")
        if tables and version < schema.FORMAT_VERSION:
            if self._locks.has_earlier_version_at_work():
                cause = f"the journal {self.path} has runs in progress on an older commonadk"
                raise JournalError(f"{cause}; let them end, or stop them with `commonadk down`")
            migrate(database)
        return bool(tables)


def _trouble(error: Exception) -> str:
    match getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF:
        case sqlite3.SQLITE_FULL:
            return "cannot grow, as its disk is full; all that it held is still there, so free some space"
        case sqlite3.SQLITE_IOERR:
            return f"met a {error}; all that it held is still there, so check whether its disk is full"
        case sqlite3.SQLITE_BUSY:
            return f"has been locked by another process for {BUSY_SECONDS} s"
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
            advice = "restore it, or run `commonadk down` and move journal.db* away to start a new one"
            return f"is damaged ({error}) and was left as it is; {advice}"
    return f"cannot be used: {error}"
