"""One connection to PostgreSQL.

The driver writes values into the statements, and several statements go as one message. That saves round trips. It also
keeps the server's idle timeouts running until a whole message has come, which the protocol for prepared statements
does not: there a coordinator that froze between two parts of a query would hold its lock for ever.
"""

import contextlib
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import psycopg

from .interface import Row

CHANNEL = "commonadk"

_OF_ALL, _OF_SESSIONS, _OF_WORKSPACES = map(int.from_bytes, (b"CADK", b"CADS", b"CADW"))  # first keys of advisory locks
# A reader holds nobody up, and may be writing to a pager.
_BEGIN_READING = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL idle_in_transaction_session_timeout = 0"
_MAX_UNSENT = 2**23  # characters
_WITH_ROWS = re.compile(r"(?s)(.*VALUES )(\(.*?\))( ON CONFLICT.*|$)")
_ESCAPE = "\uffff"  # PostgreSQL's text cannot hold NUL
_ESCAPED = re.compile(f"{_ESCAPE}(.)")


class PostgresConnection:
    def __init__(self, database: psycopg.Connection[Row]) -> None:
        self._database = database
        self._cursor = psycopg.ClientCursor(database)
        self._unsent: list[str] = []
        self._unsent_size = 0

    @property
    def is_idle(self) -> bool:
        return self._database.info.transaction_status == psycopg.pq.TransactionStatus.IDLE

    @contextlib.contextmanager
    def transaction(self, writing: bool, synced: bool = True) -> Iterator[None]:
        """Every commit is synced, since the server can crash while its clients go on."""
        self._hold("BEGIN" if writing else _BEGIN_READING)
        try:
            yield
            self._hold("COMMIT")
            self._send()
        except BaseException:
            self._unsent, self._unsent_size = [], 0
            with contextlib.suppress(psycopg.Error):
                self._database.rollback()
            raise

    def read(self, query: str, *values: Any) -> list[Row]:
        self.change(query, *values)
        return [tuple(map(_unescaped, row)) for row in self._cursor.fetchall()]

    def change(self, statement: str, *values: Any) -> int:
        self._unsent.append(self._filled(statement, values))
        self._send()
        return self._cursor.rowcount

    def write(self, statement: str, *values: Any) -> None:
        self._hold(self._filled(statement, values))

    def insert(self, statement: str, rows: Sequence[Row]) -> None:
        (head, each, tail), filled, size = _parts_of(statement), [], 0
        for count, row in enumerate(rows, 1):
            filled.append(self._filled(each, row))
            if (size := size + len(filled[-1])) > _MAX_UNSENT or count == len(rows):
                self._hold(head + ",".join(filled) + tail)
                filled, size = [], 0

    def lock_sessions(self, sessions: Iterable[str]) -> None:
        keys = sorted({_key_of(session) for session in sessions})  # one order, against deadlock
        own = "".join(f", pg_advisory_xact_lock({_OF_SESSIONS}, {key})" for key in keys[:1])
        self._hold(f"SELECT pg_advisory_xact_lock_shared({_OF_ALL}, 0){own}")
        if keys[1:]:
            self._hold(f"SELECT pg_advisory_xact_lock({_OF_SESSIONS}, key) FROM unnest(ARRAY{keys[1:]}) AS key")

    def lock_all(self) -> None:
        self._hold(f"SELECT pg_advisory_xact_lock({_OF_ALL}, 0)")

    def lock_workspace(self, name: str) -> None:
        self._hold(f"SELECT pg_advisory_xact_lock({_OF_WORKSPACES}, {_key_of(name)})")

    def is_alive(self, coordinator: int) -> bool:
        """Do not ask a coordinator's connection about that coordinator itself."""
        return not self.read("SELECT pg_try_advisory_xact_lock_shared(CAST(? AS BIGINT))", coordinator)[0][0]

    def notify(self, run_ids: Collection[str]) -> None:
        for run_id in run_ids:
            self.write(f"NOTIFY {CHANNEL}, ?", run_id)

    def shrink(self, in_slices: Callable[[Iterable[None]], None]) -> None:
        pass

    def close(self) -> None:
        self._database.close()

    def _filled(self, statement: str, values: Row) -> str:
        return self._cursor.mogrify(statement.replace("?", "%s"), [*map(_escaped, values)]) if values else statement

    def _hold(self, statement: str) -> None:
        if self._unsent_size > _MAX_UNSENT:
            self._send()
        self._unsent.append(statement)
        self._unsent_size += len(statement)

    def _send(self) -> None:
        """Leaves the cursor at the last statement's result."""
        statements, self._unsent, self._unsent_size = self._unsent, [], 0
        self._cursor.execute(";\n".join(statements).encode())
        while self._cursor.nextset():
            pass


def _key_of(name: str) -> int:
    return zlib.crc32(name.encode()) >> 1


@cache
def _parts_of(statement: str) -> tuple[str, ...]:
    parts = _WITH_ROWS.fullmatch(statement.strip())
    assert parts
    return parts.groups()


def _escaped(value: Any) -> Any:
    return value.replace(_ESCAPE, _ESCAPE * 2).replace("\0", f"{_ESCAPE}0") if type(value) is str else value


def _unescaped(value: Any) -> Any:
    if type(value) is str and _ESCAPE in value:
        return _ESCAPED.sub(lambda match: "\0" if match[1] == "0" else match[1], value)
    return value
