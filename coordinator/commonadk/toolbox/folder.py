"""A folder whose files a model may use, and none outside it."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from commonadk.engine.services import ToolFailed

MAX_FILE_BYTES = 16 * 2**20
MAX_READ_CHARACTERS = 100_000
MAX_LISTED = 1_000

_changing = threading.RLock()  # otherwise one of two concurrent edits would be lost


class Folder:
    """File tools confined to one folder, which `/` also stands for. Every method blocks and may raise ToolFailed."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()

    def read(self, given: str, from_line: int) -> str:
        with self._path(given) as path:
            lines = _text(path, given).split("\n")
        first = max(from_line, 1)
        if first > len(lines):
            raise ToolFailed(f"{given} ends before line {first}")
        if len(text := "\n".join(lines[first - 1 :])) <= MAX_READ_CHARACTERS:
            return text
        whole, is_at_an_end, _ = text[:MAX_READ_CHARACTERS].rpartition("\n")
        shown = whole if is_at_an_end else f"{text[:MAX_READ_CHARACTERS]} [this line is cut here]"
        following = first + shown.count("\n") + 1
        return shown + (f"\n[The file goes on; read it with from_line={following}.]" if following <= len(lines) else "")

    def write(self, given: str, text: str) -> str:
        if len(data := text.encode(errors="backslashreplace")) > MAX_FILE_BYTES:
            raise _too_large(given)
        with _changing, self._path(given) as path:
            if path.is_dir():
                raise ToolFailed(f"{given} is a folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".", dir=self._root.parent) as scratch:  # an atomic write
                with (new := Path(scratch, "new")).open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file)
                if path.exists():
                    new.chmod(path.stat().st_mode)
                new.replace(path)
        return f"Wrote {given} ({len(data):,} bytes)."

    def edit(self, given: str, old: str, new: str, everywhere: bool) -> str:
        with _changing, self._path(given) as path:
            if old not in (text := _text(path, given)) and "\r\n" in text:  # models write only \n
                old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
            if not (count := text.count(old)):
                raise ToolFailed(f"`old` is not in {given}")
            if count > 1 and not everywhere:
                raise ToolFailed(f"`old` is in {given} {count} times; give more of its surroundings, or `everywhere`")
            if len(text) + count * (len(new) - len(old)) > MAX_FILE_BYTES:
                raise _too_large(given)
            return self.write(given, text.replace(old, new))

    def listing(self, given: str = "") -> list[str]:
        with self._path(given) as top:
            top.stat()
            found = [*islice(self._files(top) if top.is_dir() else [top], MAX_LISTED + 1)]
            lines = [f"{p.relative_to(self._root)} ({p.stat().st_size:,} bytes)" for p in found[:MAX_LISTED]]
        lines += ["[There are more; list one folder at a time.]"] * (len(found) > MAX_LISTED)
        return [line.encode(errors="backslashreplace").decode() for line in lines]

    def _files(self, top: Path) -> Iterator[Path]:
        for folder, subfolders, files in os.walk(top):
            subfolders[:] = sorted(name for name in subfolders if name not in (".git", "__pycache__"))
            paths = (Path(folder, name) for name in sorted(files))
            yield from (path for path in paths if path.is_file() and path.resolve().is_relative_to(self._root))

    @contextmanager
    def _path(self, given: str) -> Iterator[Path]:
        try:
            # The model may give the real absolute path, as `pwd` prints it.
            is_whole = given.startswith("/") and Path(given).resolve().is_relative_to(self._root)
            path = (self._root / (given if is_whole else given.lstrip("/"))).resolve()
            if not path.is_relative_to(self._root):
                raise ToolFailed(f"{given} lies outside the folder")
            yield path
        except OSError as error:
            raise ToolFailed(f"{given:.300}: {error.strerror}") from None
        except (ValueError, RuntimeError):  # a NUL in the path, or a symlink loop
            raise ToolFailed(f"{given!r:.300} is no path of a file") from None


def _text(path: Path, given: str) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise _too_large(given)
    if not path.is_file():
        raise ToolFailed(f"{given} is no file")
    try:
        return path.read_bytes().decode()
    except UnicodeDecodeError:
        raise ToolFailed(f"{given} is not UTF-8 text") from None


def _too_large(given: str) -> ToolFailed:
    return ToolFailed(f"{given} is over the limit of {MAX_FILE_BYTES >> 20} MiB a file")
