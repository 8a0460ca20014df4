"""A real PostgreSQL server on loopback, and a relay in front of it that can fail as a network does."""

import contextlib
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import psycopg

from commonadk.conformance.kit.waiting import wait_until

PASSWORD = "pg-4e1f9c7a-login"


def _programs():
    on_path = [Path(found).resolve().parent for found in [shutil.which("initdb")] if found]
    folders = on_path + sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    assert folders, "PostgreSQL is not installed; as root, `make programs` installs it"
    return folders[0]


class Postgres:
    def __init__(self, is_durable=False):
        """Unless it `is_durable` it does not sync, which only a power cut would show."""
        self._settings = ["unix_socket_directories=", "max_connections=200", *["fsync=off"] * (not is_durable)]
        self._folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        self._names = itertools.count()
        self._as_user = {"cwd": self._folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if not os.geteuid():  # it refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def __enter__(self):
        (self._folder / "password").write_text(PASSWORD)
        (self._folder / "password").chmod(0o644)
        options = "--no-sync", "--username=crew", "--auth=scram-sha-256", "--pwfile=password", "--encoding=UTF8"
        subprocess.run([_programs() / "initdb", *options, "data"], check=True, **self._as_user)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        shutil.rmtree(self._folder)

    def start(self):
        settings = [f"--{setting}" for setting in (*self._settings, f"port={self.port}", "listen_addresses=127.0.0.1")]
        self.process = subprocess.Popen([_programs() / "postgres", "-D", "data", *settings], **self._as_user)
        wait_until(self._answers)

    def stop(self, crash=False):
        """A crash is its "immediate" shutdown: no checkpoint, and recovery at the next start."""
        self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self.process.wait()

    def url(self, database="postgres", port=None):
        return f"postgresql://crew:{PASSWORD}@127.0.0.1:{port or self.port}/{database}"

    def new_database(self):
        sql(self.url(), f"CREATE DATABASE {(name := f'journal{next(self._names)}')}")
        return name

    def _answers(self):
        assert self.process.poll() is None, "the server has exited"
        with contextlib.suppress(psycopg.OperationalError):
            return sql(self.url(), "SELECT 1")
        return False


def sql(url, statement):
    with psycopg.connect(url, autocommit=True, options="-c search_path=commonadk") as database:
        cursor = database.execute(statement)
        return cursor.fetchall() if cursor.description else None


class Relay:
    """While it is not `open`, it passes nothing on and closes nothing. `lose_reply_to` cuts one connection."""

    def __init__(self, port):
        self.open = threading.Event()
        self.lose_reply_to = None
        """The next message that has these bytes reaches the server, and its reply is lost."""
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        self.open.set()
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.open.set()
        _close(*self._sockets)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._sockets += client, (server := socket.create_connection(("127.0.0.1", self._target)))
                is_doomed = threading.Event()
                for ends in (client, server, True), (server, client, False):
                    threading.Thread(target=self._pass_on, args=[*ends, is_doomed], daemon=True).start()

    def _pass_on(self, source, sink, is_from_client, is_doomed):
        with contextlib.suppress(OSError):
            while (data := source.recv(2**16)) and self.open.wait():
                if is_from_client and self.lose_reply_to and self.lose_reply_to in data:
                    self.lose_reply_to = None
                    is_doomed.set()
                elif is_doomed.is_set():
                    break
                sink.sendall(data)
        self.open.wait()
        _close(source, sink)


def _close(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
