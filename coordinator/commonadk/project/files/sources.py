"""Remembers which files something was made from, to tell when it has gone stale."""

import os
from pathlib import Path
from typing import ClassVar

Stamp = tuple[int, int]
_MISSING = 0, -1  # as a worker reports it


class Sources:
    _moment: ClassVar[object] = None

    def __init__(self) -> None:
        self._stamps: dict[str, Stamp] = {}
        self._unchanged_at: object = object()

    @classmethod
    def doubt(cls) -> None:
        """Call when a request comes."""
        cls._moment = object()

    def __contains__(self, path: Path) -> bool:
        return str(path) in self._stamps

    def add(self, path: Path | str, stamp: Stamp | None = None) -> None:
        """Call before reading, so that an edit in between shows as a change. The file need not exist."""
        self._stamps.setdefault(str(path), stamp or _stamp(str(path)))

    def forget(self, path: str) -> None:
        self._stamps.pop(path, None)

    def changed(self) -> str | None:
        return next((path for path, stamp in self._stamps.items() if _stamp(path) != stamp), None)

    def changed_before_request(self) -> str | None:
        """For what a request needs. One look at the files serves all the requests that came before that look."""
        if self._unchanged_at is self._moment:
            return None
        if not (path := self.changed()):
            self._unchanged_at = self._moment or self._unchanged_at
        return path


def _stamp(path: str) -> Stamp:
    try:
        stat = os.stat(path)  # noqa: PTH116 - this runs for every file before every run
    except OSError:
        return _MISSING
    return stat.st_mtime_ns, stat.st_size
