"""Starts and stops a coordinator process."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Literal

from commonadk.errors import FleetError
from commonadk.project.location import require_project
from commonadk.project.state_folder import StateFolder
from commonadk.project.variables.journal_url import journal_url
from commonadk.project.variables.secret_values import JOURNAL_URL, NOT_FOR_TOOLS
from commonadk.project.variables.shell import shell_variables
from commonadk.terminal import LOG_FORMAT

Mode = Literal["private", "shared", "served", "scratch"]
"""A fleet ends with the process that started it, unless it is detached.

- private: no other client can find it.
- shared: other clients find it through fleet.json.
- served: shared, and once its starter has gone it stays until it is idle.
- scratch: private, in a temporary folder, which it deletes.
"""

_STOP_SECONDS = 10


class Launcher:
    """A coordinator process that this process has started."""

    def __init__(
        self,
        root: Path,
        mode: Mode,
        defaults: dict[str, Any] | None = None,
        has_files: bool = True,
        state_dir: str | None = None,
    ) -> None:
        """`defaults` has the target, script and pins of runs that give none, and where to listen for hosts."""
        if has_files:
            require_project(root)
        self._state = StateFolder(root, state_dir)
        variables = {name: value for name, value in shell_variables().items() if name not in NOT_FOR_TOOLS}
        if state_dir:
            variables["COMMONADK_STATE_DIR"] = state_dir
        elif url := mode != "scratch" and journal_url(root):
            variables[JOURNAL_URL] = url
        if variables.get(LOG_FORMAT, "").strip().lower() not in ("", "text", "json"):
            raise FleetError(f"{LOG_FORMAT} must be `json` or `text`")
        self._state.create()
        with self._state.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "commonadk.server.daemon", str(root), mode, json.dumps(defaults or {})],
                stdin=subprocess.PIPE,  # its lifeline
                stdout=subprocess.PIPE,
                stderr=log,
                env=variables,
                start_new_session=True,  # Ctrl-C is for the client to act on
            )

    async def address(self) -> str | None:
        """Where it listens, or None if another fleet got there first."""
        assert self.process.stdout
        # No thread pool here or in stop(): Python refuses those once the main thread has ended.
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self.process.stdout, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self.process.stdout)
        line = self.process.stdout.readline().decode().strip()
        self.process.stdout.close()
        if line != "taken" and not line.startswith("ipc://"):
            raise FleetError(line or f"the coordinator did not start; see {self._state.log}")
        return None if line == "taken" else line

    def detach(self, for_good: bool = True) -> None:
        """Let it outlive this process. `stop()` does nothing afterwards."""
        assert self.process.stdin
        self.process.stdin.write(b"d" * for_good)
        self.process.stdin.close()
        self.process.returncode = 0  # Popen now neither signals it nor warns that it still runs

    async def stop(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        self.process.terminate()  # a fork of this process may hold the lifeline too
        deadline = time.monotonic() + _STOP_SECONDS
        while self.process.poll() is None:
            if time.monotonic() > deadline:
                self.process.kill()
            await asyncio.sleep(0.01)


async def stop_fleet(root: Path) -> bool:
    """By signal, which needs no common protocol and reaches a frozen coordinator. False if none ran."""
    state = StateFolder(root)
    if not (record := state.running()):
        return False
    for signals in (signal.SIGTERM, signal.SIGCONT), (signal.SIGKILL,):
        with contextlib.suppress(ProcessLookupError):
            for number in signals:
                os.kill(record.pid, number)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                while state.running() == record:
                    await asyncio.sleep(0.02)
                return True
    raise FleetError(f"the coordinator (pid {record.pid}) did not stop")
