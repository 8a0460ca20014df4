"""Tells which runs have a coordinator: one locked byte of a file per run, freed when its process ends."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .database import explained


class RunLocks:
    """A process loses all its locks when it closes any descriptor of the file, so a coordinator opens it once."""

    def __init__(self, journal: Path) -> None:
        self._journal = journal
        self._held: set[str] = set()
        with explained(journal):
            self._descriptor = os.open(journal.with_name("runs.lock"), os.O_RDWR | os.O_CREAT, 0o600)

    def take(self, run_id: str) -> bool:
        if taken := run_id not in self._held and self._try(run_id, fcntl.LOCK_EX):
            self._held.add(run_id)
        return taken

    def release(self, run_id: str) -> None:
        self._held.discard(run_id)
        self._try(run_id, fcntl.LOCK_UN)

    def is_taken(self, run_id: str) -> bool:
        if run_id in self._held or not self._try(run_id, fcntl.LOCK_SH):
            return True
        self._try(run_id, fcntl.LOCK_UN)
        return False

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        """Let one process at a time set up the journal, as SQLite does not wait for its lock when it turns WAL on."""
        with explained(self._journal):
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX, 1)
        try:
            yield
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1)

    def close(self) -> None:
        os.close(self._descriptor)

    def _try(self, run_id: str, operation: int) -> bool:
        flags = operation if operation == fcntl.LOCK_UN else operation | fcntl.LOCK_NB
        with explained(self._journal):
            try:
                fcntl.lockf(self._descriptor, flags, 1, 1 + int(run_id[-15:], 16))
            except (BlockingIOError, PermissionError):
                return False
        return True
