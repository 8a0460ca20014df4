"""A project's files as one blob, named by its SHA-256."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from stat import S_ISREG

import msgpack

from ..errors import FleetError
from ..project.sources import Sources, Stamp

MAX_BYTES = 64 * 2**20
MAX_FILES = 20_000
_STAY_HOME = (".*", "*.env", "*.key", "*.pem", "__pycache__", "node_modules")


@dataclass
class Bundle:
    root: Path
    data: bytes
    digest: str
    stamps: dict[str, Stamp]
    """Of each file before it was read, by its path in the project."""
    _seen: Sources | None = None

    def is_current(self) -> bool:
        """This runs before every run. A folder also changes for a file that does not travel."""
        if self._seen is None or self._seen.changed():
            self._seen = None
            with contextlib.suppress(OSError, FleetError):
                if _stamps(dict(_files(self.root, seen := Sources()))) == self.stamps:
                    self._seen = seen
        return self._seen is not None


def pack(root: Path) -> Bundle:
    try:
        found = dict(_files(root, Sources()))
        if sum(stat.st_size for stat in found.values()) > MAX_BYTES:
            largest = max(found, key=lambda name: found[name].st_size)
            limit = f"{MAX_BYTES >> 20} MiB"
            raise FleetError(f"{root} is over the {limit} that a worker is sent; its largest is {largest}")
        files = [(os.fsencode(n), bool(stat.st_mode & 0o100), (root / n).read_bytes()) for n, stat in found.items()]
    except OSError as error:
        raise FleetError(f"cannot send {error.filename} to a worker: {error.strerror}") from None
    return Bundle(root, data := msgpack.packb(files), hashlib.sha256(data).hexdigest(), _stamps(found))


def unpack(data: bytes, digest: str, folder: Path) -> None:
    if hashlib.sha256(data).hexdigest() != digest:
        raise FleetError("the project's files arrived with the wrong hash")
    folder.mkdir()
    for name, is_executable, content in msgpack.unpackb(data):
        if not (path := (folder / os.fsdecode(name)).resolve()).is_relative_to(folder):
            raise FleetError(f"the project's file {name!r} lies outside its folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(0o700 if is_executable else 0o600)


def _stamps(found: dict[str, os.stat_result]) -> dict[str, Stamp]:
    return {name: (stat.st_mtime_ns, stat.st_size) for name, stat in found.items()}


def _files(root: Path, seen: Sources) -> Iterator[tuple[str, os.stat_result]]:
    """Links are followed, as they are when the project is loaded, unless they lead back up."""
    count = 0
    for folder, subfolders, files in os.walk(root, followlinks=True):
        here = Path(folder)
        if "pyvenv.cfg" in files or (here != root and here.parent.resolve().is_relative_to(here.resolve())):
            subfolders.clear()
            continue
        seen.add(here)
        subfolders[:] = sorted(filter(_travels, subfolders))
        if (count := count + 1 + len(files)) > MAX_FILES:
            raise FleetError(f"{root} has over the {MAX_FILES:,} files that a worker is sent")
        for path in (here / name for name in sorted(filter(_travels, files))):
            seen.add(path)
            if path.exists() and S_ISREG((stat := path.stat()).st_mode):
                yield str(path.relative_to(root)), stat


def _travels(name: str) -> bool:
    return not any(fnmatch(name.lower(), pattern) for pattern in _STAY_HOME)
