"""The environments in the cache: which there are, which are in use, and removing the others.

A process that uses one holds a shared lock on its folder, which the kernel frees however that process ends.
"""

import contextlib
import fcntl
import os
import re
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from commonadk.errors import InvalidRequest

from .cache import cache_folder
from .resolver import resolutions_folder
from .runtimes import get_runtime

_FOLDER = re.compile(r"(?P<hidden>\.)?(?P<name>(?P<runtime>[a-z0-9-]+)-[0-9a-f]{16})(?(hidden)\..+)")


@dataclass(frozen=True)
class StoredEnvironment:
    path: Path
    runtime: str
    sdk_version: str | None
    python: str | None
    bytes: int
    last_used: float
    in_use: bool


def environments_folder() -> Path:
    return cache_folder() / "envs"


@contextlib.contextmanager
def in_use(folder: Path) -> Iterator[bool]:
    """Hold a shared lock on an environment. Yields False if it is being removed, or has been."""
    with _locked(folder, fcntl.LOCK_SH) as is_held:
        _touch(folder)
        try:
            yield is_held
        finally:
            _touch(folder)


def stored() -> list[StoredEnvironment]:
    return [_describe(folder, found["runtime"]) for folder, found in _folders() if not found["hidden"]]


def prune(
    spared: Collection[Path], older_than_days: float, dry_run: bool
) -> tuple[list[StoredEnvironment], list[StoredEnvironment]]:
    """Remove the old environments that are not in use. Returns those removed and those kept."""
    removed, kept = [], []
    for environment in stored():
        is_due = environment.path not in spared and time.time() - environment.last_used >= older_than_days * 86_400
        is_gone = is_due and (not environment.in_use if dry_run else _remove(environment.path))
        removed.append(environment) if is_gone else kept.append(environment)
    if not dry_run:
        _remove_leftovers()
        runtimes = {environment.runtime for environment in kept}
        # Keep every resolution of a runtime that still has an environment, as any of them may lead to it.
        for resolution in resolutions_folder().glob("*.txt"):
            if resolution.stem.rpartition("-")[0] not in runtimes:
                resolution.unlink(missing_ok=True)
    return removed, kept


def _folders() -> list[tuple[Path, re.Match[str]]]:
    """The folders that the builder made. Anything else in COMMONADK_CACHE_DIR is ignored."""
    every = sorted(environments_folder().glob("*"))
    return [(p, found) for p in every if (found := _FOLDER.fullmatch(p.name)) and p.is_dir() and not p.is_symlink()]


def _remove(folder: Path) -> bool:
    with _locked(folder, fcntl.LOCK_EX) as is_held:
        if is_held:  # rename first, so that a half-deleted environment never passes for a whole one
            folder.rename(Path(tempfile.mkdtemp(prefix=f".{folder.name}.", dir=folder.parent), "old"))
        return is_held


def _remove_leftovers() -> None:
    """Delete the hidden folders left by removals and by builds that were killed."""
    from filelock import FileLock, Timeout

    for folder, found in _folders():
        if found["hidden"]:
            with contextlib.suppress(Timeout), FileLock(folder.with_name(f"{found['name']}.lock"), blocking=False):
                shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _locked(folder: Path, how: int) -> Iterator[bool]:
    with contextlib.ExitStack() as stack:
        try:
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, how | fcntl.LOCK_NB)
            is_held = os.path.samestat(os.fstat(descriptor), folder.stat())
        except (BlockingIOError, FileNotFoundError):
            is_held = False
        yield is_held


def _touch(folder: Path) -> None:
    with contextlib.suppress(OSError):  # a cache may be read-only
        os.utime(folder)


def _describe(folder: Path, runtime: str) -> StoredEnvironment:
    from importlib.metadata import distributions

    libraries, sdk = list(folder.glob("lib/python*/site-packages")), None
    with contextlib.suppress(InvalidRequest):  # its plugin has been uninstalled
        sdk = get_runtime(runtime).distribution
    version = next((d.version for d in distributions(name=sdk, path=list(map(str, libraries)))), None) if sdk else None
    python = libraries[0].parent.name.removeprefix("python") if libraries else None
    size = sum(os.lstat(f"{within}/{name}").st_size for within, _, names in os.walk(folder) for name in names)
    with _locked(folder, fcntl.LOCK_EX) as is_free:
        return StoredEnvironment(folder, runtime, version, python, size, folder.stat().st_mtime, not is_free)
