"""Applies `retention_days`, once an hour."""

import contextlib
import threading
import time
from collections.abc import Callable
from pathlib import Path

from commonadk.errors import CommonADKError
from commonadk.journal.archive import Archive
from commonadk.journal.storage.interface import Storage
from commonadk.pool.log import FleetLog

_EVERY_SECONDS = 3_600


class Retention:
    """A file says when it was last done, since a fleet may last for only one run."""

    def __init__(self, state: Path, storage: Callable[[], Storage], log: FleetLog) -> None:
        self._stamp = state / "pruned"
        self._storage = storage
        self._log = log
        self._due = 0.0
        self._days: float | None = None

    def apply(self, days: float | None) -> None:
        """Call it often. It works in a thread, which may be cut short at any point."""
        if days is None or (days == self._days and time.time() < self._due):
            return
        self._days, self._due = days, time.time() + _EVERY_SECONDS
        with contextlib.suppress(OSError):
            if (
                self._stamp.read_text() == repr(days)
                and (due := self._stamp.stat().st_mtime + _EVERY_SECONDS) > time.time()
            ):
                self._due = due
                return
        threading.Thread(target=self._prune, args=[days], name="retention", daemon=True).start()

    def _prune(self, days: float) -> None:
        try:
            gone = Archive(self._storage()).prune(days, None, sessions=True, workspaces=True)
            self._stamp.write_text(repr(days))
        except (CommonADKError, OSError) as error:
            self._log.write("retention", f"nothing more is deleted for an hour: {error}")
        else:
            if any(gone.values()):
                self._log.write("retention", "deleted " + ", ".join(f"{kind}: {n}" for kind, n in gone.items()), **gone)
