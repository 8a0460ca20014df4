"""A journal in a PostgreSQL database, for the coordinators and commands of any number of machines."""

import contextlib
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from commonadk.errors import JournalError
from commonadk.project.variables.journal_url import without_login
from commonadk.project.variables.secret_values import JOURNAL_URL

from . import schema
from .interface import LEASE_SECONDS, OUTAGE_SECONDS, Connection, Damaged, Unreachable, patiently
from .postgres_connection import CHANNEL, PostgresConnection

T = TypeVar("T")

_SCHEMA = "commonadk"
_OLDEST_SERVER = 14  # the first with `idle_session_timeout`
_MAX_IDLE = 4
_LISTEN_SECONDS = 0.5
_UNLESS_GIVEN = {  # so that a dead network is noticed in about the time of a lease
    "application_name": "commonadk",
    "connect_timeout": 5,
    "tcp_user_timeout": LEASE_SECONDS * 1000,
    "keepalives_idle": LEASE_SECONDS // 2,
    "keepalives_interval": 1,
    "keepalives_count": LEASE_SECONDS // 2,
}
_FOR_ALL = f"""
    SET search_path = {_SCHEMA};
    SET default_transaction_isolation = 'read committed';
    SET statement_timeout = 0;
    SET lock_timeout = 0;
    SET idle_in_transaction_session_timeout = '{LEASE_SECONDS}s';
    SET tcp_user_timeout = '{LEASE_SECONDS}s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SELECT current_setting('server_encoding'), pg_is_in_recovery(), to_regclass('journal')
"""
_FOR_COORDINATORS = f"""
    SET idle_session_timeout = '{LEASE_SECONDS}s';
    SELECT pg_advisory_lock(CAST(? AS BIGINT))
"""
_PASSING = (psycopg.errors.DeadlockDetected, psycopg.errors.ReadOnlySqlTransaction)


class PostgresStorage:
    is_shared = True
    is_in_place = True

    def __init__(self, folder: Path, url: str) -> None:
        self.folder = folder
        self._name = without_login(url)
        self._options: dict[str, Any] = _UNLESS_GIVEN | _options_of(url) | {"client_encoding": "UTF8"}
        self._idle: list[PostgresConnection] = []
        self._has_answered = False
        weakref.finalize(self, _close_all, self._idle)

    def use(self, work: Callable[[Connection], T]) -> T:
        """It waits only for a server that has answered before, so that a wrong address is reported at once."""

        def once() -> T:
            with self.opened() as connection:
                return work(connection)

        deadline = time.monotonic() + OUTAGE_SECONDS
        return patiently(once, lambda: self._has_answered and time.monotonic() < deadline)

    @contextlib.contextmanager
    def opened(self) -> Iterator[Connection]:
        with self.explained():
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self._connect()
            try:
                yield connection
            except psycopg.Error:
                connection.close()
                _close_all(self._idle)  # they have probably been lost too
                raise
            finally:
                if connection.is_idle and len(self._idle) < _MAX_IDLE:
                    self._idle.append(connection)
                else:
                    connection.close()

    def connect(self, coordinator: int) -> Connection:
        """It waits for that lock until the server has ended this coordinator's earlier connection."""
        with self.explained(), contextlib.ExitStack() as undo:
            connection = undo.enter_context(contextlib.closing(self._connect()))
            connection.read(_FOR_COORDINATORS, coordinator)
            undo.pop_all()
            return connection

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except Damaged as error:
            raise JournalError(f"the journal {self._name} is damaged ({error}) and was left as it is") from None
        except psycopg.Error as error:
            # The whole message of a statement's error would quote its values.
            cause = error.diag.message_primary or " ".join(str(error).partition("\n")[0].split())
            is_fatal = error.diag.severity_nonlocalized in ("FATAL", "PANIC")
            is_lost = isinstance(error, psycopg.OperationalError) and not error.sqlstate
            if is_fatal or is_lost or isinstance(error, _PASSING):
                raise Unreachable(f"the journal {self._name} cannot be reached: {cause}") from None
            raise JournalError(f"the journal {self._name} cannot be used: {cause}") from None

    def listen(self, on_notice: Callable[[str], object]) -> Callable[[], None]:
        def listen() -> None:
            while not stopping.is_set():
                with contextlib.suppress(psycopg.Error), psycopg.connect(autocommit=True, **self._options) as database:
                    database.execute(f"LISTEN {CHANNEL}")
                    while not stopping.is_set():
                        for notice in database.notifies(timeout=_LISTEN_SECONDS):
                            on_notice(notice.payload)
                stopping.wait(_LISTEN_SECONDS)

        stopping = threading.Event()
        threading.Thread(target=listen, name="journal's notices", daemon=True).start()
        return stopping.set

    def _connect(self) -> PostgresConnection:
        with contextlib.ExitStack() as undo:
            database = psycopg.connect(autocommit=True, prepare_threshold=None, **self._options)
            connection = undo.enter_context(contextlib.closing(PostgresConnection(database)))
            if (version := database.info.server_version // 10_000) < _OLDEST_SERVER:
                raise JournalError(f"the journal {self._name} needs PostgreSQL {_OLDEST_SERVER}, and has {version}")
            [(encoding, is_standby, is_set_up)] = connection.read(_FOR_ALL)
            if encoding not in ("UTF8", "SQL_ASCII"):
                raise JournalError(f"the journal {self._name} needs a database in UTF8, and has {encoding}")
            if is_standby:
                raise Unreachable(f"the journal {self._name} is on a standby server, which takes no writes")
            if not is_set_up:
                _set_up(connection)
            if (version := connection.read("SELECT format FROM journal")[0][0]) > schema.FORMAT_VERSION:
                raise JournalError(f"the journal {self._name} has format {version}, which needs a newer commonadk")
            if version < schema.FORMAT_VERSION:
                _migrate(connection)
            self._has_answered = True
            undo.pop_all()
            return connection


def _set_up(connection: PostgresConnection) -> None:
    with connection.transaction(writing=True):
        connection.lock_all()
        tables = "SELECT tablename FROM pg_tables WHERE schemaname = ?"
        if ("journal",) not in connection.read(tables, _SCHEMA):
            if not connection.read("SELECT 1 FROM pg_namespace WHERE nspname = ?", _SCHEMA):
                connection.write(f"CREATE SCHEMA {_SCHEMA}")  # `IF NOT EXISTS` would need the right to create one
            connection.write(schema.FOR_POSTGRES)


def _migrate(connection: PostgresConnection) -> None:
    """From format 5, the first on PostgreSQL."""
    with connection.transaction(writing=True):
        connection.lock_all()
        if connection.change("UPDATE journal SET format = 6 WHERE format = 5"):  # another may have been quicker
            connection.write(";".join(schema.NEW_IN_FORMAT_6))


def _options_of(url: str) -> dict[str, Any]:
    """libpq's own errors would quote the URL, or a part of its password as the host."""
    with contextlib.suppress(psycopg.Error, ValueError):
        options: dict[str, Any] = conninfo_to_dict(url)
        if not any({*"@&="} & {*str(options.get(name))} for name in ("host", "port", "dbname")):
            return options
    form = "postgresql://USER:PASSWORD@HOST:5432/DATABASE?sslmode=require"
    advice = "in a name or a password, write @ as %40, / as %2F and % as %25"
    raise JournalError(f"{JOURNAL_URL} is not of the form {form}; {advice}")


def _close_all(connections: list[PostgresConnection]) -> None:
    with contextlib.suppress(IndexError):
        while True:
            connections.pop().close()
