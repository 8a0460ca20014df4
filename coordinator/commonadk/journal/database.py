"""The SQLite file: its schema, its version, and its failures put into words."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from commonadk.errors import JournalError

FILE_NAME = "journal.db"
FORMAT_VERSION = 4
BUSY_SECONDS = 30

_APPLICATION_ID = int.from_bytes(b"CADK")
_NEW_IN_FORMAT_2 = (
    """CREATE TABLE notes (  -- what a session keeps beside its conversation, as its ended runs left it
        session TEXT NOT NULL,
        key TEXT NOT NULL,
        value TEXT NOT NULL,  -- JSON
        ended_at REAL NOT NULL,
        PRIMARY KEY (session, key)
    )""",
)
_NEW_IN_FORMAT_3 = (
    "ALTER TABLE runs ADD COLUMN key TEXT",  # idempotency key: a repeated request starts no second run
    "ALTER TABLE runs ADD COLUMN conversation TEXT",  # the session, even if its client keeps the history
    """UPDATE runs SET conversation = (
        SELECT json_extract(data, '$.session') FROM records
        WHERE run = runs.number AND kind = 'start' AND json_valid(data)
    )""",
    """INSERT INTO notes SELECT conversation, 'speaker', json_quote(agent), max(updated_at) FROM runs
    WHERE session IS NULL AND conversation IS NOT NULL AND status = 'finished' GROUP BY conversation""",
    "CREATE UNIQUE INDEX keys ON runs (key) WHERE key IS NOT NULL",
    "CREATE INDEX conversations ON runs (conversation, number) WHERE conversation IS NOT NULL",
)
_NEW_IN_FORMAT_4 = (
    "CREATE TABLE contents (digest TEXT PRIMARY KEY, data BLOB NOT NULL)",  # each file's bytes, once
    """CREATE TABLE files (
        id TEXT NOT NULL,  -- as in its link
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        name TEXT NOT NULL,
        media_type TEXT NOT NULL,
        digest TEXT NOT NULL,
        PRIMARY KEY (id, run)
    )""",
    "CREATE INDEX files_of_runs ON files (run)",
    "CREATE INDEX uses_of_contents ON files (digest)",
    """CREATE TABLE traffic (  -- requests and their replies
        owner TEXT NOT NULL,  -- the run's session or else its id, within which requests share their pieces
        run INTEGER NOT NULL,
        about TEXT NOT NULL,  -- JSON: all but the request
        request BLOB NOT NULL  -- the digest of its top piece
    )""",
    "CREATE INDEX traffic_of_runs ON traffic (owner, run)",
    "CREATE TABLE pieces (owner TEXT NOT NULL, digest BLOB NOT NULL, data BLOB NOT NULL, PRIMARY KEY (owner, digest))",
)
_MIGRATIONS = {2: _NEW_IN_FORMAT_2, 3: _NEW_IN_FORMAT_3, 4: _NEW_IN_FORMAT_4}
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE runs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    status TEXT NOT NULL DEFAULT 'running',
    session TEXT,
    agent TEXT,
    prompt TEXT NOT NULL,  -- only its beginning
    seconds REAL NOT NULL DEFAULT 0,
    created_at REAL NOT NULL,
    updated_at REAL NOT NULL,
    cancel INTEGER NOT NULL DEFAULT 0  -- set to ask the run's coordinator to cancel it
);
CREATE INDEX unfinished ON runs (session, number) WHERE status IN ('running', 'waiting');
CREATE INDEX to_cancel ON runs (number) WHERE cancel AND status IN ('running', 'waiting');
CREATE TABLE records (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    kind TEXT NOT NULL,  -- `changes`, or that of one whole record, such as start, thread, call or event
    number INTEGER NOT NULL,
    data TEXT NOT NULL,  -- JSON: the record's fields or, for `changes`, a list of [kind, number, new fields]
    PRIMARY KEY (run, kind, number)
);
CREATE TABLE exchanges (  -- what each ended run added to its session; it outlasts the run's own rows
    run INTEGER PRIMARY KEY,
    session TEXT NOT NULL,
    agent TEXT NOT NULL,
    entries TEXT NOT NULL,  -- JSON
    ended_at REAL NOT NULL
);
CREATE INDEX sessions ON exchanges (session, run);
{";".join(statement for statements in _MIGRATIONS.values() for statement in statements)};
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Damaged(Exception):
    """A row that SQLite can read, and that makes no sense."""


def create(path: Path) -> sqlite3.Connection:
    """Open the journal for a coordinator, under `RunLocks.setting_up`. Only a missing or empty file is set up."""
    with explained(path):
        if not path.exists():  # SQLite gives its other two files the same mode
            os.close(os.open(path, os.O_CREAT, 0o600))
        database = _connect(path)
        try:
            if not _is_set_up(database, path):
                database.executescript("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;" + _SCHEMA)
        except BaseException:
            database.close()
            raise
        return database


@contextmanager
def opened(path: Path) -> Iterator[sqlite3.Connection]:
    """Open the journal for a command. A project that has never run gets an empty journal in memory."""
    with explained(path):
        if path.exists():
            with closing(_connect(path)) as database:
                if _is_set_up(database, path):
                    yield database
                    return
        with closing(_connect(":memory:")) as database:
            database.executescript(_SCHEMA)
            yield database


@contextmanager
def transaction(database: sqlite3.Connection, writing: bool) -> Iterator[None]:
    database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
    with database:
        yield


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, Damaged) as error:
        raise JournalError(f"the journal {path} {_trouble(error) if path.exists() else 'has been deleted'}") from None
    except OSError as error:
        raise JournalError(f"the journal {path} cannot be used: {error.strerror}") from None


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


def _connect(path: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    database.row_factory = sqlite3.Row
    database.execute("PRAGMA foreign_keys = ON")
    database.execute("PRAGMA fullfsync = ON")  # on macOS, a plain fsync stops at the drive's cache
    return database


def _is_set_up(database: sqlite3.Connection, path: Path) -> bool:
    application, version, tables = database.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and application != _APPLICATION_ID:
        raise JournalError(f"{path} is another program's database, not a journal; move it away")
    if version > FORMAT_VERSION:
        raise JournalError(f"the journal {path} has format {version}, which needs a newer commonadk")
    if tables and version < FORMAT_VERSION:
        _migrate(database)
    return bool(tables)


def _migrate(database: sqlite3.Connection) -> None:
    with transaction(database, writing=True):
        [version] = database.execute("PRAGMA user_version").fetchone()  # another process may have migrated it already
        for statement in (each for to, statements in _MIGRATIONS.items() if to > version for each in statements):
            database.execute(statement)
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
