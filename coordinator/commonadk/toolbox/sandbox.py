"""Confines a command to its workspace, with bubblewrap."""

import asyncio
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from commonadk.engine.services import ToolFailed
from commonadk.project.tools.sandbox import Sandbox

HOME = "/tmp"
"""Each command has an empty one of its own."""

_APART = (
    *("--unshare-all", "--die-with-parent", "--cap-drop", "ALL"),
    *("--proc", "/proc", "--dev", "/dev", "--tmpfs", HOME, "--tmpfs", "/var/tmp"),
)
_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
# Not the whole of /etc, which has keys and passwords that root may read.
_SETTINGS = (
    *("alternatives", "ld.so.cache", "passwd", "group", "localtime", "fonts", "mime.types", "os-release"),
    *("hosts", "resolv.conf", "nsswitch.conf", "protocols", "services"),
    *("java-*", "maven/m2.conf", "maven/logging", "python3*", "perl"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "pki/ca-trust", "pki/tls/certs"),
)
_OF_PYTHON = ("bin", "lib", "lib64", "pyvenv.cfg")  # not its whole prefix: that may be the user's repository
_FIX = "install bubblewrap and allow user namespaces, or give the agent `sandbox: false`"

_working: set[str] = set()


class NoSandbox(ToolFailed):
    def __init__(self, cause: str) -> None:
        super().__init__(f"execute is refused, as this machine has no sandbox for it ({cause}); {_FIX}")


async def confined(settings: Sandbox, workspace: Path, state: Path, private: Iterable[Path]) -> list[str]:
    """What goes before a command. `private` folders stay hidden even within a system's, as under /usr/src/app."""
    system = [*map(Path, _PROGRAMS), *(path for pattern in _SETTINGS for path in Path("/etc").glob(pattern))]
    python = [Path(prefix, name) for prefix in {sys.base_prefix, sys.prefix} for name in _OF_PYTHON]
    given = {Path(path) for each in settings.read for path in (os.path.normpath(each), os.path.realpath(each))}
    # A later mount covers an earlier one.
    words = [await _program(), *_APART, *["--share-net"] * settings.network, *_readable(system)]
    words += _covered(private, system)
    words += _readable(shown := [*python, *sorted(given)])
    words += _covered([state], [*system, *shown])  # which has the journal, and other users' workspaces
    return [*words, "--bind", str(workspace), str(workspace), "--remount-ro", "/", "--chdir", str(workspace), "--"]


def _readable(paths: Iterable[Path]) -> list[str]:
    return [word for path in paths for word in ("--ro-bind-try", str(path), str(path))]


def _covered(hidden: Iterable[Path], shown: list[Path]) -> list[str]:
    found = sorted(folder.resolve() for folder in hidden if folder.is_dir())
    within = (folder for folder in found if any(path in folder.parents for path in shown))
    return [word for folder in within for word in ("--tmpfs", str(folder))]


async def _program() -> str:
    """It is tried once, since its own failure would otherwise look like a command's."""
    if not (program := shutil.which("bwrap")):
        raise NoSandbox("`bwrap` is not on PATH")
    if program not in _working:
        trial = await asyncio.create_subprocess_exec(
            *(program, *_APART, *_readable(map(Path, _PROGRAMS)), "/bin/sh", "-c", ":"), stderr=asyncio.subprocess.PIPE
        )
        _, said = await trial.communicate()
        if trial.returncode:
            raise NoSandbox(os.fsdecode(said).strip() or "`bwrap` has failed")
        _working.add(program)
    return program
