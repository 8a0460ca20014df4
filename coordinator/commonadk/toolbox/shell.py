"""The `execute` tool: runs a shell command, and ends every process that the command started."""

import asyncio
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from commonadk.engine.services import ServerLost, ToolFailed
from commonadk.environments.process import describe_exit, end_leftovers, path_for_commands, reaped

from .sandbox import HOME

MAX_OUTPUT_BYTES = 100_000
_LAST_OUTPUT_SECONDS = 1
_INHERITED = ("HOME", "LANG", "LC_ALL", "TMPDIR", "TZ", "USER")


class CommandOutput:
    """The beginning and the end of what a command has printed so far."""

    def __init__(self) -> None:
        self._head, self._tail, self._size = b"", b"", 0

    def __str__(self) -> str:
        gap = f"\n[{self._size - MAX_OUTPUT_BYTES:,} bytes are left out here]\n" * (self._size > MAX_OUTPUT_BYTES)
        return (self._head + gap.encode() + self._tail).decode(errors="replace")

    async def read(self, stream: asyncio.StreamReader) -> None:
        half = MAX_OUTPUT_BYTES // 2
        while data := await stream.read(65_536):
            self._size, room = self._size + len(data), half - len(self._head)
            self._head, self._tail = self._head + data[:room], (self._tail + data[room:])[-half:]
            await asyncio.sleep(0)  # a flood of output must not starve the loop


async def execute(
    command: str, folder: Path, sandbox: list[str], variables: Mapping[str, str], output: CommandOutput
) -> str:
    """`sandbox` is what `confined` returns, or empty."""
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    inherited |= {"HOME": HOME, "TMPDIR": HOME} if sandbox else {}
    with tempfile.TemporaryFile() as script:  # not an argument, since every user can read a command line
        script.write(command.encode(errors="backslashreplace"))
        script.seek(0)
        process = await asyncio.create_subprocess_exec(
            *reaped([*sandbox, "/bin/sh", f"/dev/fd/{script.fileno()}"]),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            cwd=folder,
            env={**inherited, "PATH": path_for_commands(), **variables},
            pass_fds=[script.fileno()],
            start_new_session=True,
        )
    assert process.stdin and process.stdout
    reading = asyncio.create_task(output.read(process.stdout))
    try:
        await _exit_of(process, reading)
    finally:
        process.stdin.close()
        status = await _exit_of(process, reading)
        end_leftovers(process)
        await asyncio.wait([reading], timeout=_LAST_OUTPUT_SECONDS)
        reading.cancel()
    if status < 0:
        raise ServerLost(f"the process that watched it {describe_exit(status)}")
    if status:
        raise ToolFailed(f"the command {describe_exit(status)}\n{output}".strip())
    return str(output) or "(no output)"


async def _exit_of(reaper: asyncio.subprocess.Process, reading: asyncio.Task[None]) -> int:
    """Wait for the exit status. Process.wait() also waits for the pipe, which a killed reaper's orphans hold."""
    while reaper.returncode is None:
        await (asyncio.sleep(0.002) if reading.done() else asyncio.wait([reading], timeout=0.1))
    return reaper.returncode
