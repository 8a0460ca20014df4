"""Builds a runtime's virtualenv from its lock, with uv.

An environment is built under another name and then renamed, so one that has its name is whole.
"""

import asyncio
import hashlib
import os
import shutil
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from ..errors import FleetError
from .process import KeptProcess
from .runtimes import Runtime

_LAYOUT_VERSION = 1


def cache_folder() -> Path:
    if folder := os.environ.get("COMMONADK_CACHE_DIR"):
        return Path(folder).expanduser().absolute()
    from platformdirs import user_cache_path

    return user_cache_path("commonadk")


class Environment:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        version = min(sys.version_info[:2], runtime.newest_python)
        # Ours where the SDK allows it. Otherwise uv finds, or fetches, an older one.
        self._interpreter = sys.executable if version == sys.version_info[:2] else "{}.{}".format(*version)
        contents = (_LAYOUT_VERSION, version, sys.implementation.name, sysconfig.get_platform())
        digest = hashlib.sha256(repr(contents).encode() + runtime.lock.read_bytes()).hexdigest()
        self.folder = cache_folder() / "envs" / f"{runtime.name}-{digest[:16]}"
        self.python = self.folder / "bin" / "python"

    @property
    def is_built(self) -> bool:
        return self.python.exists()  # a link, which dangles once the interpreter is uninstalled

    async def ensure(self, progress: Callable[[str], None]) -> None:
        if self.is_built:
            return
        from filelock import FileLock, Timeout

        def say(text: str) -> None:
            progress(f"{self._runtime.name}: {text}")

        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            lock, waited = FileLock(self.folder.with_suffix(".lock")), False
            while not lock.is_locked:
                try:
                    lock.acquire(blocking=False)
                except Timeout:
                    if not waited:
                        say("waiting for another process that is building this environment")
                    waited = True
                    await asyncio.sleep(0.1)
            try:
                if not self.is_built:
                    await self._build(say)
            finally:
                lock.release()
        except OSError as error:
            raise FleetError(
                f"cannot build the {self._runtime.name} environment in {self.folder.parent}: {error.strerror}; "
                "COMMONADK_CACHE_DIR chooses another place"
            ) from error

    async def _build(self, say: Callable[[str], None]) -> None:
        started = time.monotonic()
        say("building its environment, which is needed only once")
        prefix = f".{self.folder.name}."
        for leftover in self.folder.parent.glob(f"{prefix}*"):
            await asyncio.to_thread(shutil.rmtree, leftover, ignore_errors=True)
        scratch = Path(tempfile.mkdtemp(prefix=prefix, dir=self.folder.parent))
        try:
            shutil.copy(self._runtime.lock, scratch / "lock.txt")
            await self._uv(
                say, scratch, "venv", "--quiet", "--no-project", "--relocatable", "--python", self._interpreter, "new"
            )
            await self._uv(say, scratch, "pip", "sync", "--compile-bytecode", "--python", "new/bin/python", "lock.txt")
            if self.folder.exists():
                self.folder.rename(scratch / "old")
            (scratch / "new").rename(self.folder)
        finally:
            await asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True)
        say(f"built in {time.monotonic() - started:.0f} s")

    async def _uv(self, say: Callable[[str], None], cwd: Path, *arguments: str) -> None:
        from uv import find_uv_bin

        def show(line: str) -> None:
            if line.startswith(("Downloading", "Building", "Prepared", "Bytecode")):
                say(line)
            elif line.startswith("Installed"):
                say(f"{line}; compiling bytecode")

        process = await KeptProcess.start([find_uv_bin(), "--color", "never", *arguments], show, cwd=cwd)
        try:
            status = await process.wait()
        finally:
            process.terminate()
            await process.wait()
        if status:
            said = "\n".join(f"  {line}" for line in process.tail)
            raise FleetError(f"uv could not build the {self._runtime.name} environment:\n{said}")
