"""Brings an SQLite journal of an earlier format up to date. `entries.py` converts the records' own fields."""

import sqlite3

from .schema import FORMAT_VERSION, NEW_IN_FORMAT_6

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
        run INTEGER NOT NULL,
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
_NEW_IN_FORMAT_5 = (
    "ALTER TABLE runs ADD COLUMN owner BIGINT",
    "ALTER TABLE runs ADD COLUMN is_unattended INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE runs ADD COLUMN is_followed INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE runs ADD COLUMN losses INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE traffic ADD COLUMN short_request TEXT",
    "DROP INDEX to_cancel",
    "CREATE INDEX owned ON runs (owner) WHERE owner IS NOT NULL",
    """UPDATE runs SET is_unattended = 1 WHERE EXISTS (
        SELECT 1 FROM records WHERE run = runs.number AND kind = 'start'
        AND CASE WHEN json_valid(data) THEN json_extract(data, '$.message_id') END IS NOT NULL
    )""",
    """CREATE TABLE log (
        run BIGINT NOT NULL,
        position INTEGER NOT NULL,
        writer BIGINT,
        seconds DOUBLE PRECISION NOT NULL,
        entries TEXT NOT NULL,
        PRIMARY KEY (run, position)
    )""",
    # The start comes first, then any other whole records, and then the lists of changes.
    """INSERT INTO log SELECT
        run,
        row_number() OVER (PARTITION BY run ORDER BY kind != 'start', kind = 'changes', kind, number) - 1,
        NULL,
        0,
        CASE kind WHEN 'changes' THEN data ELSE '[["' || kind || '",' || number || ',' || data || ']]' END
    FROM records""",
    "DROP TABLE records",
)
_MIGRATIONS = {2: _NEW_IN_FORMAT_2, 3: _NEW_IN_FORMAT_3, 4: _NEW_IN_FORMAT_4, 5: _NEW_IN_FORMAT_5, 6: NEW_IN_FORMAT_6}


def migrate(database: sqlite3.Connection) -> None:
    database.execute("BEGIN IMMEDIATE")
    with database:
        [version] = database.execute("PRAGMA user_version").fetchone()  # another process may have migrated it already
        for statement in (each for to, statements in _MIGRATIONS.items() if to > version for each in statements):
            database.execute(statement)
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
