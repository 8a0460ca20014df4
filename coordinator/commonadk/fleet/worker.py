"""One worker process, from its start to its exit."""

import asyncio
import contextlib
import os
import signal
import uuid
from collections.abc import Callable

from pydantic import BaseModel

from commonadk_protocol import messages as m
from commonadk_protocol.link import MISSED_HEARTBEATS

from ..environments.builder import Environment
from ..environments.process import describe_exit
from ..errors import FleetError
from ..project.sources import Sources
from ..runs.workers import Deliver, WorkerLost
from .log import FleetLog
from .parent import Forked, Parent
from .spec import WorkerSpec

_START_SECONDS = 120
_SHUTDOWN_SECONDS = 1
_KILLED_FROM_OUTSIDE = (-signal.SIGKILL, 128 + signal.SIGKILL, 128 + signal.SIGTERM)


class Worker:
    def __init__(self, spec: WorkerSpec, send: Callable[[bytes, bytes], None], log: FleetLog) -> None:
        self.identity = uuid.uuid4().hex.encode()
        self.spec = spec
        self.pid: int | None = None
        self.ready: m.Ready | None = None
        self.sources = Sources()
        self.loading: str | None = None
        self.was_killed = False
        """By something other than its own code or the coordinator."""
        self._stuck = False
        self._suspended_for = 0
        self.turns: dict[int, Deliver] = {}
        self._send = send
        self._log = log
        self.silent_for = 0
        self._process: Forked | None = None
        self._verdict: str | None = None  # why it was killed
        self._on_ready: Callable[[], None] = lambda: None

    @property
    def name(self) -> str:
        return f"{self.spec.runtime.name}[{self.pid or '-'}]"

    @property
    def usable(self) -> bool:
        return self.ready is not None and self._verdict is None

    async def run(self, environment: Environment, parent: Parent, on_ready: Callable[[], None]) -> FleetError:
        """Returns when the process has ended, with what its turns were told. Cancel it to stop the worker."""
        self._on_ready = on_ready
        self._process = await parent.fork(self.spec, environment, self.identity, self._write_log)
        try:
            status = await self._process.wait()
        except asyncio.CancelledError:
            self._fail_turns(FleetError("its worker was stopped"))
            await self._stop(self._process)
            raise
        if self.pid and status < 0:  # the keeper itself was killed, and could not clean up
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.was_killed = self.was_killed or (not self._verdict and status in _KILLED_FROM_OUTSIDE)
        self._verdict = self._verdict or describe_exit(status)
        self._write_log(self._verdict)
        tail = "".join(f"\n  {line:.300}" for line in map(self._log.secrets.mask, self._process.tail))
        error = WorkerLost(f"its worker {self._verdict}" + (f"\nIts last output:{tail}" if tail else ""))
        self._fail_turns(error)
        return error

    def send(self, message: BaseModel) -> None:
        self._send(self.identity, m.encode(message))

    def receive(self, message: m.FromWorker) -> None:
        if self.ready:
            self.silent_for = 0
        match message:
            case m.TurnMessage():
                # No taker means that the turn was stopped while this was on its way.
                deliver = (
                    self.turns.pop(message.turn, None) if message.type == "ended" else self.turns.get(message.turn)
                )
                if deliver:
                    deliver(message)
            case m.Heartbeat():
                self._stuck = message.stuck
            case m.Hello():
                self.pid = message.pid
                self.send(self.spec.assignment())
            case m.Loaded():
                self.loading = message.path
                self.sources.add(message.path, (message.mtime_ns, message.size))
            case m.Wrote():
                self.sources.forget(message.path)
            case m.Ready():
                self.ready, self.silent_for = message, 0
                sdk = self.spec.runtime.distribution
                self._write_log(f"ready: {sdk} {message.sdk_version}" if sdk else "ready")
                self._on_ready()
            case m.Refused():
                self.kill(f"refused a message ({message.reason})")

    def tick(self) -> None:
        """Silence is counted in ticks, so a coordinator that was itself suspended blames no worker."""
        self.silent_for += 1
        allowed = MISSED_HEARTBEATS if self.ready else _START_SECONDS
        if self.silent_for > allowed:
            self.kill(f"was frozen for {allowed} s" if self.ready else f"was not ready after {allowed} s")
        elif not self.ready:  # it sends no heartbeat yet
            pid = self.pid or (self._process and self._process.parent_pid)
            self._suspended_for = self._suspended_for + 1 if pid and _is_suspended(pid) else 0
            if self._suspended_for > MISSED_HEARTBEATS:
                self.was_killed = True
                self.kill(f"was frozen for {MISSED_HEARTBEATS} s")
        elif self._stuck and not self.turns:
            self.kill("still ran a tool that had been told to stop,")

    def kill(self, because_it: str) -> None:
        if self._process and self._verdict is None:
            self._verdict = f"{because_it} and was killed"
            self._process.terminate()

    async def _stop(self, process: Forked) -> None:
        self._verdict = "was stopped"
        if self.ready:
            self.send(m.Shutdown())
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _SHUTDOWN_SECONDS)
        process.terminate()
        await process.wait()

    def _fail_turns(self, error: FleetError) -> None:
        while self.turns:
            self.turns.popitem()[1](error)

    def _write_log(self, text: str) -> None:
        self._log.write(self.name, text)


def _is_suspended(pid: int) -> bool:
    import psutil

    with contextlib.suppress(psutil.Error):
        return bool(psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    return False
