"""Builds a virtualenv from a lock, with uv.

An environment is built under a temporary name and then renamed, so a folder with the final name is complete.
"""

import asyncio
import contextlib
import hashlib
import os
import shutil
import sys
import sysconfig
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from commonadk.errors import FleetError
from commonadk.terminal import Detail

from .cache import writing
from .recipe import Recipe
from .resolver import Pins
from .store import environments_folder, in_use
from .uv import UvFailed, run_uv

_LAYOUT_VERSION = 1


class Environment:
    """A virtualenv in the cache. `pins` is what the recipe resolved to; a settled recipe needs none."""

    def __init__(self, recipe: Recipe, pins: Pins | None = None) -> None:
        self._name = recipe.runtime.name
        self._interpreter = recipe.interpreter
        self._lock = "".join(f"{pin}\n" for pin in pins or recipe.pins)
        python = recipe.python_version if self._interpreter == sys.executable else self._interpreter
        contents = (_LAYOUT_VERSION, python, sys.implementation.name, sysconfig.get_platform())
        digest = hashlib.sha256(f"{contents!r}{self._lock}".encode()).hexdigest()
        self.folder = environments_folder() / f"{self._name}-{digest[:16]}"
        self.python = self.folder / "bin" / "python"

    @property
    def is_built(self) -> bool:
        return self.python.exists()  # a link, which dangles once the interpreter is uninstalled

    @contextlib.asynccontextmanager
    async def used(self, progress: Callable[[str], None]) -> AsyncIterator[None]:
        """Build the environment if need be, and keep `env prune` from removing it during the block."""
        while True:
            await self.ensure(progress)
            with in_use(self.folder) as is_held:
                if is_held:
                    yield
                    return
            await asyncio.sleep(0.1)

    async def ensure(self, progress: Callable[[str], None]) -> None:
        if self.is_built:
            return
        from filelock import FileLock, Timeout

        with writing(f"build the {self._name} environment", self.folder.parent):
            lock, waited = FileLock(self.folder.with_suffix(".lock")), False
            while not lock.is_locked:
                try:
                    lock.acquire(blocking=False)
                except Timeout:
                    if not waited:
                        progress(f"{self._name}: waiting for another process that is building this environment")
                    waited = True
                    await asyncio.sleep(0.1)
            try:
                if not self.is_built:
                    await self._build(progress)
            except UvFailed as said:
                raise FleetError(f"uv could not build the {self._name} environment:\n{said}") from None
            finally:
                lock.release()

    async def _build(self, progress: Callable[[str], None]) -> None:
        def detail(line: str) -> None:
            progress(Detail(f"{self._name}: {line}"))

        started = time.monotonic()
        progress(f"{self._name}: building its environment, which is needed only once")
        prefix = f".{self.folder.name}."
        for leftover in self.folder.parent.glob(f"{prefix}*"):
            await asyncio.to_thread(shutil.rmtree, leftover, ignore_errors=True)
        scratch = Path(tempfile.mkdtemp(prefix=prefix, dir=self.folder.parent))
        try:
            (scratch / "lock.txt").write_text(self._lock, encoding="utf-8")
            await run_uv(scratch, "venv", "-q", "--no-project", "--relocatable", "--python", self._interpreter, "new")
            into = "--python", "new/bin/python"
            compiling = [] if os.environ.get("UV_COMPILE_BYTECODE") else ["--compile-bytecode"]
            await run_uv(scratch, "pip", "sync", *compiling, *into, "lock.txt", on_line=detail)
            if self.folder.exists():
                self.folder.rename(scratch / "old")
            (scratch / "new").rename(self.folder)
        finally:
            await asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True)
        detail(f"built in {time.monotonic() - started:.0f} s")
