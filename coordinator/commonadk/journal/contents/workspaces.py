"""Keeps a workspace's folder in step with its copy in a shared journal, so that every machine has the same files.

Each machine notes what the two last agreed on. A path that has since changed on one side takes that side's content,
and one that has changed on both takes the journal's. The note counts only for the copy that it was made with, so a new
or restored database deletes no file.
"""

import contextlib
import hashlib
import json
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from commonadk.engine.work.workspace import WORKSPACES
from commonadk.journal.storage.interface import Connection, Damaged, Storage

MAX_BYTES = 200 * 2**20
MAX_PATHS = 20_000

_FORMAT_VERSION = 1
_AGREED = ".agreed"
_STORED = "SELECT lineage, version, listing FROM workspaces WHERE name = ?"
_STORE = """
    INSERT INTO workspaces VALUES (?, ?, ?, ?) ON CONFLICT (name)
    DO UPDATE SET version = excluded.version, listing = excluded.listing
"""

Listing = dict[str, list[Any]]
"""By relative path: `["folder"]`, `["link", target]` or `["file", digest, mode]`."""


class TooLarge(Exception):
    """The folder is left as it is, and so is the journal's copy."""


class _Copy(NamedTuple):
    lineage: str = ""
    version: int = 0
    listing: Listing = {}  # noqa: RUF012 - it is never changed


def fetch(storage: Storage, folder: Path) -> None:
    """Bring the journal's changes to the folder."""
    if storage.use(partial(_stored, name=folder.name)).listing:
        with contextlib.suppress(TooLarge, OSError):
            _merge(storage, folder, may_send=False)


def exchange(storage: Storage, folder: Path) -> None:
    """Bring the changes of each side to the other. Raises TooLarge or OSError."""
    _merge(storage, folder, may_send=True)


def lock_file(folder: Path) -> Path:
    """For those who use the folder. It lies outside, and is deleted with it."""
    return folder.parent / _AGREED / f"{folder.name}.use"


def older_than(storage: Storage, connection: Connection, before: float) -> set[str]:
    """The names of the workspaces that may be pruned, as far as their age goes."""
    folders = [path for path in (storage.folder / WORKSPACES).glob("[!.]*") if path.is_dir()]
    stored = connection.read("SELECT name FROM workspaces") if storage.is_shared else []
    recent = {path.name for path in folders if path.stat().st_mtime > before}
    return {*(path.name for path in folders), *(name for (name,) in stored)} - recent


def delete(storage: Storage, connection: Connection, name: str) -> None:
    if storage.is_shared:
        with connection.transaction(writing=True):
            connection.lock_workspace(name)
            connection.write("DELETE FROM workspaces WHERE name = ?", name)
            connection.write("DELETE FROM workspace_contents WHERE workspace = ?", name)
    _remove(storage.folder / WORKSPACES / name)
    for path in (storage.folder / WORKSPACES / _AGREED).glob(f"{name}.*"):
        path.unlink(missing_ok=True)


def _merge(storage: Storage, folder: Path, may_send: bool) -> None:
    from filelock import FileLock

    def merge(connection: Connection) -> _Copy:
        with connection.transaction(writing=True):
            connection.lock_workspace(folder.name)
            theirs = (stored := _stored(connection, folder.name)).listing
            agreed = last.listing if stored.lineage == last.lineage and stored.version >= last.version else {}
            news = {path for path in {*theirs, *agreed} if theirs.get(path) != agreed.get(path)}
            for path in sorted(
                (path for path in news if theirs.get(path) != ours.get(path)), key=_removals_first(theirs)
            ):
                _put(connection, folder, path, theirs.get(path))
            now = _scan(folder, stamps) if news else ours
            return _send(connection, folder, now, stored) if may_send and now != theirs else stored

    (note := folder.parent / _AGREED / f"{folder.name}.json").parent.mkdir(parents=True, exist_ok=True)
    with FileLock(note.with_suffix(".lock")):
        noted = json.loads(note.read_bytes()) if note.exists() and folder.exists() else {}
        if noted.get("format_version") != _FORMAT_VERSION:
            noted = {"agreed": (), "stamps": {}}
        folder.mkdir(exist_ok=True)
        last, stamps = _Copy(*noted["agreed"]), noted["stamps"]
        ours = _scan(folder, stamps)
        noted = {"format_version": _FORMAT_VERSION, "agreed": storage.use(merge), "stamps": stamps}
        (new := note.with_suffix(".new")).write_text(json.dumps(noted))
        new.replace(note)


def _removals_first(theirs: Listing) -> Any:
    """What goes, from the leaves up, and then what comes, from the root down."""
    return lambda path: (path in theirs, path.count("/") * (1 if path in theirs else -1))


def _stored(connection: Connection, name: str) -> _Copy:
    for lineage, version, listing in connection.read(_STORED, name):
        return _Copy(lineage, version, json.loads(listing))
    return _Copy()


def _walk(folder: str) -> Iterator[os.DirEntry[str]]:
    due = [folder]
    while due:
        with os.scandir(due.pop()) as found:
            for entry in found:
                due += [entry.path] * entry.is_dir(follow_symlinks=False)
                yield entry


def _scan(folder: Path, stamps: dict[str, list[Any]]) -> Listing:
    """`stamps` has each file's digest with its time and size, so that one that is unchanged is not read again."""
    listing: Listing = {}
    size = 0
    for entry in _walk(str(folder)):
        path, about = entry.path[len(str(folder)) + 1 :], entry.stat(follow_symlinks=False)
        if (size := size + about.st_size * stat.S_ISREG(about.st_mode)) > MAX_BYTES or len(listing) >= MAX_PATHS:
            raise TooLarge(f"a shared workspace may have {MAX_PATHS:,} files and folders, and {MAX_BYTES >> 20} MiB")
        if stat.S_ISDIR(about.st_mode):
            listing[path] = ["folder"]
        elif stat.S_ISLNK(about.st_mode):
            listing[path] = ["link", str(Path(entry.path).readlink())]
        elif stat.S_ISREG(about.st_mode):
            stamp = [about.st_ctime_ns, about.st_size, about.st_ino]
            if stamps.get(path, [])[1:] != stamp:
                with Path(entry.path).open("rb") as file:
                    stamps[path] = [hashlib.file_digest(file, "sha256").hexdigest(), *stamp]
            listing[path] = ["file", stamps[path][0], about.st_mode & 0o777]
    for gone in stamps.keys() - listing.keys():
        del stamps[gone]
    return listing


def _send(connection: Connection, folder: Path, ours: Listing, theirs: _Copy) -> _Copy:
    stored = {entry[1] for entry in theirs.listing.values() if entry[0] == "file"}
    unused = set(stored)
    for path, entry in ours.items():
        if entry[0] == "file" and entry[1] not in stored:
            data = (folder / path).read_bytes()
            entry[1] = hashlib.sha256(data).hexdigest()  # a parallel command may have changed it since the scan
            stored.add(entry[1])
            row = folder.name, entry[1], data
            connection.insert("INSERT INTO workspace_contents VALUES (?, ?, ?) ON CONFLICT DO NOTHING", [row])
        unused -= set(entry[1:2])
    for digest in unused:
        connection.write("DELETE FROM workspace_contents WHERE workspace = ? AND digest = ?", folder.name, digest)
    new = _Copy(theirs.lineage or uuid.uuid4().hex, theirs.version + 1, ours)
    connection.insert(_STORE, [(folder.name, new.lineage, new.version, json.dumps(ours))])
    return new


def _put(connection: Connection, folder: Path, relative: str, entry: list[Any] | None) -> None:
    """Make one path as the journal has it. No link is followed, so nothing outside the folder is touched."""
    if Path(relative).is_absolute() or ".." in Path(relative).parts:
        raise Damaged("a workspace names a file outside itself")
    for parent in (folder / each for each in reversed(Path(relative).parents[:-1])):
        if parent.is_symlink() or not parent.is_dir():
            if entry is None:
                return
            _remove(parent)
            parent.mkdir()
    path = folder / relative
    if path.is_dir() and not path.is_symlink() and entry is None:
        with contextlib.suppress(OSError):  # it stays if this machine has put something in it
            path.rmdir()
        return
    _remove(path)
    match entry:
        case ["folder"]:
            path.mkdir()
        case ["link", target]:
            path.symlink_to(target)
        case ["file", digest, mode]:
            query = "SELECT data FROM workspace_contents WHERE workspace = ? AND digest = ?"
            if not (found := connection.read(query, folder.name, digest)):
                raise Damaged("a file of a workspace is missing")
            path.write_bytes(found[0][0])
            path.chmod(mode)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
