"""Collects every problem of a folder, each with its file and line, and reads the files."""

import os
from pathlib import Path

from commonadk.errors import ValidationError

from .sources import Sources

MAX_FILE_BYTES = 4 * 2**20


class Report:
    def __init__(self, max_bytes: int = MAX_FILE_BYTES) -> None:
        self._max_bytes = max_bytes
        self.sources = Sources()
        self._errors: set[tuple[Path, int, str]] = set()
        self._warnings: set[tuple[Path, int, str]] = set()

    def error(self, path: Path, line: int, message: str) -> None:
        """`line` counts from 1; 0 means the file as a whole."""
        self._errors.add((path, line, message))

    def warn(self, path: Path, line: int, message: str) -> None:
        self._warnings.add((path, line, message))

    @property
    def warnings(self) -> list[str]:
        return _lines(self._warnings)

    @property
    def has_errors(self) -> bool:
        return bool(self._errors)

    def raise_errors(self) -> None:
        if self._errors:
            raise ValidationError(_lines(self._errors))

    def read_bytes(self, path: Path) -> bytes | None:
        self.sources.add(path)
        try:
            with path.open("rb") as file:
                data = file.read(self._max_bytes + 1)
        except FileNotFoundError:
            self.error(path, 0, "this file is missing")
        except OSError as error:
            self.error(path, 0, f"cannot be read: {error.strerror}")
        else:
            if len(data) <= self._max_bytes:
                return data
            self.error(path, 0, f"is over the limit of {self._max_bytes >> 20} MiB a file")
        return None

    def read_text(self, path: Path) -> str | None:
        if (data := self.read_bytes(path)) is None:
            return None
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            self.error(path, data.count(b"\n", 0, error.start) + 1, "is not UTF-8; save it as UTF-8")
            return None
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            self.error(path, line, "holds a NUL character, as UTF-16 text does; save it as UTF-8")
            return None
        return text.replace("\r\n", "\n").replace("\r", "\n")


def _lines(problems: set[tuple[Path, int, str]]) -> list[str]:
    return [f"{shown(path)}{f':{line}' if line else ''}: {message}" for path, line, message in sorted(problems)]


def shown(path: Path) -> str:
    return str(path).removeprefix(f"{Path.cwd()}{os.sep}")
