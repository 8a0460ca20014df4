"""The fleet's one log file: writing it safely, and reading it back."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator
from pathlib import Path

from commonadk.engine.state.secrets import Secrets
from commonadk.terminal import harmless, json_line, logs_json

FOLLOW_SECONDS = 0.1
MAX_BYTES = 10 * 2**20
"""Past this the file becomes fleet.log.1, replacing the one before."""
_BYTES_A_LINE = 500


class FleetLog:
    def __init__(self, path: Path) -> None:
        self.secrets = Secrets()
        self.is_json = logs_json()
        self._path = path

    def write(self, source: str, text: str, **fields: object) -> None:
        """Only a log in JSON has the `fields`, which must hold no secret."""
        stamp, text = time.strftime("%Y-%m-%d %H:%M:%S"), self.secrets.mask(text)
        if self.is_json:
            lines = json_line(source, text, **fields) + "\n"
        else:
            lines = "".join(f"{stamp} {source} | {line}\n" for line in harmless(text).split("\n"))
        # Opened each time, since private fleets share the file. A full disk must not stop a run.
        with contextlib.suppress(OSError), self._path.open("a", encoding="utf-8") as file:
            file.write(lines)
            if file.tell() > MAX_BYTES:
                self._path.replace(f"{self._path}.1")


def last_lines(path: Path, count: int) -> list[str]:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        start = file.seek(max(path.stat().st_size - count * _BYTES_A_LINE, 0))
        return file.read().decode(errors="replace").splitlines()[bool(start) :][-count:]
    return []


async def follow(path: Path, start: int = 0) -> AsyncIterator[bytes]:
    """What is in the file from `start`, then what is added, also after the file is replaced."""
    while True:
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(start)
            start, current = 0, True
            while current:
                current = path.exists() and os.path.samestat(os.fstat(file.fileno()), path.stat())
                if data := file.read():
                    yield data
                await asyncio.sleep(FOLLOW_SECONDS)
        await asyncio.sleep(FOLLOW_SECONDS)
