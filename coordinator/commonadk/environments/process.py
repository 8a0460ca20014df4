"""A child process that cannot outlive this one, with its output read line by line."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Callable, Collection, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from .output import Output


def package_folder(name: str) -> Path:
    spec = find_spec(name)
    assert spec and spec.origin
    return Path(spec.origin).parent


def reaped(command: list[str]) -> list[str]:
    """Wrap a command in the reaper, which ends it and all its descendants once standard input closes."""
    return [sys.executable, "-I", "-S", str(package_folder("commonadk_workers") / "process/reaper.py"), *command]


def path_for_commands() -> str:
    """PATH with the folder of our own `python` and `uvx` appended, for a virtualenv that was not activated."""
    return os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])


class ReapedProcess:
    def __init__(self, reaper: asyncio.subprocess.Process, on_line: Callable[[str], None]) -> None:
        assert reaper.stdout
        self._reaper = reaper
        self._output = Output(reaper.stdout, on_line)
        self.tail = self._output.tail

    @classmethod
    async def start(
        cls,
        command: list[str],
        on_line: Callable[[str], None],
        variables: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        pass_fds: Collection[int] = (),
    ) -> Self:
        reaper = await asyncio.create_subprocess_exec(
            *reaped(command),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            env=variables,
            cwd=cwd,
            pass_fds=pass_fds,
            start_new_session=True,  # Ctrl-C is for the client to act on
        )
        return cls(reaper, on_line)

    def terminate(self) -> None:
        """SIGTERM, and SIGKILL a second later, for the process and all its descendants."""
        assert self._reaper.stdin
        self._reaper.stdin.close()

    async def wait(self) -> int:
        status = await exit_of(self._reaper, self._output)
        self.terminate()
        end_leftovers(self._reaper)
        return status


def end_leftovers(reaper: asyncio.subprocess.Process) -> None:
    """Kill what is left in the session of a reaper that was itself killed, and so could not clean up."""
    import psutil

    for pid in psutil.pids() if (reaper.returncode or 0) < 0 else ():
        with contextlib.suppress(OSError):
            if os.getsid(pid) == reaper.pid:
                os.kill(pid, signal.SIGKILL)


async def exit_of(process: asyncio.subprocess.Process, output: Output) -> int:
    """Wait for the exit status. Process.wait() alone would also wait for the pipes, which a grandchild may hold."""
    while process.returncode is None:
        if await output.has_ended():
            await process.wait()
    await output.has_ended()
    return process.returncode


def describe_exit(status: int) -> str:
    with contextlib.suppress(ValueError):
        if status > 128 or status < 0:
            return (
                f"was killed by {signal.Signals(status - 128 if status > 0 else -status).name} (exit status {status})"
            )
    return f"exited with status {status}"
