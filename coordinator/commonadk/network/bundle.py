"""A project's files as one blob, named by its SHA-256."""

import contextlib
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISREG

import msgpack

from commonadk.errors import FleetError
from commonadk.project.files.sources import Sources, Stamp

from .ignored import Ignored

MAX_BYTES = 64 * 2**20
MAX_FILES = 20_000


@dataclass
class Bundle:
    roots: tuple[Path, ...]
    """The project's folder, and then those of an existing agent's own project."""
    data: bytes
    digest: str
    stamps: dict[str, Stamp]
    """Each file's modification time and size from before it was read, by its path in the bundle."""
    left_out: list[str]
    """The symlinks that were left out, as their targets are not sent."""
    _seen: Sources | None = None

    def name_of(self, path: str) -> str:
        """The name within the bundle of a local path."""
        places = zip(self.roots, _places(self.roots), strict=True)
        return next(
            str(place / Path(path).relative_to(root)) for root, place in places if Path(path).is_relative_to(root)
        )

    def source_of(self, name: str) -> Path:
        return _source_of(self.roots, name)

    def is_current(self) -> bool:
        """Whether the files are unchanged since they were packed.

        This runs before every run, so it starts with a cheap check. The stamps confirm a change, since a folder also
        changes for a file that is not sent.
        """
        if self._seen is None or self._seen.changed():
            self._seen = None
            with contextlib.suppress(OSError, FleetError):
                if _stamps(_all_files(self.roots, seen := Sources())[0]) == self.stamps:
                    self._seen = seen
        return self._seen is not None


def pack(*roots: Path) -> Bundle:
    try:
        found, left_out = _all_files(roots, Sources())
        if sum(stat.st_size for stat in found.values()) > MAX_BYTES:
            largest = max(found, key=lambda name: found[name].st_size)
            limit = f"{MAX_BYTES >> 20} MiB"
            raise FleetError(
                f"{' with '.join(map(str, roots))} is over the {limit} that a worker is sent; its largest is {largest}"
            )
        files = [
            (os.fsencode(n), bool(stat.st_mode & 0o100), _source_of(roots, n).read_bytes()) for n, stat in found.items()
        ]
    except OSError as error:
        raise FleetError(f"cannot send {error.filename} to a worker: {error.strerror}") from None
    return Bundle(roots, data := msgpack.packb(files), hashlib.sha256(data).hexdigest(), _stamps(found), left_out)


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


def _places(roots: tuple[Path, ...]) -> list[Path]:
    """Where each root goes in the bundle.

    Further roots go under `.projects`, which cannot clash as hidden folders are never sent. Each keeps its name, since
    it may be a package.
    """
    return [Path(), *(Path(".projects", str(number), root.name) for number, root in enumerate(roots[1:]))]


def _source_of(roots: tuple[Path, ...], name: str) -> Path:
    places = reversed([*zip(roots, _places(roots), strict=True)])
    return next(root / Path(name).relative_to(place) for root, place in places if Path(name).is_relative_to(place))


def _all_files(roots: tuple[Path, ...], seen: Sources) -> tuple[dict[str, os.stat_result], list[str]]:
    found: dict[str, os.stat_result] = {}
    left_out = []
    for root, place in zip(roots, _places(roots), strict=True):
        files, links = _files(root, seen)
        found |= {str(place / name): stat for name, stat in files.items()}
        left_out += links
    return found, left_out


def _files(root: Path, seen: Sources) -> tuple[dict[str, os.stat_result], list[str]]:
    """The files to send, and the symlinks left out. A symlink is followed only to files that are sent anyway."""
    found: dict[Path, os.stat_result] = {}
    links, folders, count = [], [(root, Ignored.above(root, seen))], 0
    for folder, outer in folders:
        seen.add(folder)
        ignored, entries = outer.within(folder), sorted(folder.iterdir())
        for path in () if (folder / "pyvenv.cfg").exists() else (e for e in entries if not ignored.covers(e)):
            _check_count(root, count := count + 1)
            seen.add(path)
            if path.is_symlink():
                links.append(path)
            elif path.is_dir():
                folders.append((path, ignored))
            elif S_ISREG((stat := path.stat()).st_mode):
                found[path] = stat
    real, left_out = dict(found), []
    for link in links:
        target = Path(os.path.realpath(link))
        within = [target] if not target.is_dir() else real if not link.is_relative_to(target) else ()
        copies = {
            link / path.relative_to(target): real[path]
            for path in within
            if path in real and path.is_relative_to(target)
        }
        found |= copies
        left_out += [str(link.relative_to(root))] * (not copies)
        _check_count(root, len(found))
    return {str(path.relative_to(root)): stat for path, stat in found.items()}, left_out


def _check_count(root: Path, count: int) -> None:
    if count > MAX_FILES:
        raise FleetError(f"{root} has over the {MAX_FILES:,} files that a worker is sent")
