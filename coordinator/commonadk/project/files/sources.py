"""Remembers which files something was made from, to tell when it has gone stale."""

import os
from pathlib import Path

Stamp = tuple[int, int]


class Sources:
    def __init__(self) -> None:
        self._stamps: dict[str, Stamp | None] = {}

    def __contains__(self, path: Path) -> bool:
        return str(path) in self._stamps

    def add(self, path: Path | str, stamp: Stamp | None = None) -> None:
        """Call before reading, so that an edit in between shows as a change. The file need not exist."""
        self._stamps.setdefault(str(path), stamp or _stamp(str(path)))

    def forget(self, path: str) -> None:
        self._stamps.pop(path, None)

    def changed(self) -> str | None:
        return next((path for path, stamp in self._stamps.items() if _stamp(path) != stamp), None)


def _stamp(path: str) -> Stamp | None:
    try:
        stat = os.stat(path)  # noqa: PTH116 - this runs for every file before every run
    except OSError:
        return None
    return stat.st_mtime_ns, stat.st_size
