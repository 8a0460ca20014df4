"""A child process that cannot outlive this one, with its output read line by line."""

import asyncio
import contextlib
import signal
import sys
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

_KEEPER = Path(__file__).with_name("keeper.py")
_MAX_LINE_BYTES = 16_384
_TAIL_LINES = 12


class KeptProcess:
    def __init__(self, keeper: asyncio.subprocess.Process, on_line: Callable[[str], None]) -> None:
        self._keeper = keeper
        self._on_line = on_line
        self.tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self._reading = asyncio.create_task(self._read())

    @classmethod
    async def start(
        cls,
        command: list[str],
        on_line: Callable[[str], None],
        variables: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> Self:
        keeper = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", str(_KEEPER), *command),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            env=variables,
            cwd=cwd,
            start_new_session=True,  # Ctrl-C is for the client to act on
        )
        return cls(keeper, on_line)

    def terminate(self) -> None:
        """SIGTERM, and SIGKILL a second later, for the process and all its descendants."""
        assert self._keeper.stdin
        self._keeper.stdin.close()

    async def wait(self) -> int:
        # Not Process.wait(), which also waits for the pipes, and a stray grandchild could hold those.
        while self._keeper.returncode is None:
            await asyncio.wait([self._reading], timeout=0.5)
            if self._reading.done():
                await self._keeper.wait()
        self.terminate()
        await asyncio.wait([self._reading], timeout=0.5)
        return self._keeper.returncode

    async def _read(self) -> None:
        assert self._keeper.stdout
        rest = b""
        while data := await self._keeper.stdout.read(65_536):
            *lines, rest = (rest + data).split(b"\n")
            if len(rest) > _MAX_LINE_BYTES:
                lines, rest = [*lines, rest], b""
            self._pass_on(lines)
            await asyncio.sleep(0)  # a flood of output must not starve the loop
        self._pass_on([rest])

    def _pass_on(self, lines: list[bytes]) -> None:
        for line in lines:
            if text := line.decode(errors="replace").rstrip():
                self.tail.append(text)
                self._on_line(text)


def describe_exit(status: int) -> str:
    with contextlib.suppress(ValueError):
        if status > 128 or status < 0:
            return (
                f"was killed by {signal.Signals(status - 128 if status > 0 else -status).name} (exit status {status})"
            )
    return f"exited with status {status}"
