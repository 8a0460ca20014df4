"""Tells which coordinators of an SQLite journal are alive: each locks a file, which the kernel frees as it ends."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path


class LockFiles:
    def __init__(self, state: Path) -> None:
        self._folder = state / "coordinators"
        self._of_earlier_formats = state / "runs.lock"

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[None]:
        """Let one process at a time set up the journal, as SQLite does not wait for its lock when it turns WAL on."""
        self._folder.mkdir(exist_ok=True)
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def take(self, coordinator: int) -> int:
        """Call it within `setting_up`. The lock lasts until the returned descriptor is closed."""
        for path in self._folder.iterdir():
            if path.name.isdecimal() and not self.is_taken(int(path.name)):
                path.unlink()
        descriptor = os.open(self._folder / str(coordinator), os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        return descriptor

    def is_taken(self, coordinator: int) -> bool:
        try:
            with (self._folder / str(coordinator)).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False

    def has_earlier_version_at_work(self) -> bool:
        """Up to format 4, a coordinator locked one byte of one file for each run that it had."""
        try:
            with self._of_earlier_formats.open("rb") as file:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, 0, 1)
        except FileNotFoundError:
            return False
        except (BlockingIOError, PermissionError):
            return True
        return False
