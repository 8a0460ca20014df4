"""One worker process, from its start to its exit."""

import asyncio
import contextlib
import signal
from collections.abc import Callable

from pydantic import BaseModel

from commonadk.engine.services import Deliver, WorkerLost
from commonadk.environments.process import describe_exit
from commonadk.errors import FleetError
from commonadk.project.files.sources import Sources
from commonadk_protocol import messages as m
from commonadk_protocol.codec import ProtocolError, only_frame
from commonadk_protocol.link import MISSED_HEARTBEATS

from .log import FleetLog
from .machine import Process, StartProcess
from .spec import WorkerSpec

_START_SECONDS = 120
_SHUTDOWN_SECONDS = 1
_KILLED_FROM_OUTSIDE = (-signal.SIGKILL, 128 + signal.SIGKILL, 128 + signal.SIGTERM)


class Worker:
    """Routes a worker's messages to its turns, and kills it when it stops answering."""

    def __init__(self, spec: WorkerSpec, machine: str | None, log: FleetLog) -> None:
        self.spec = spec
        self.pid: int | None = None
        self.ready: m.Ready | None = None
        self.sources = Sources()
        self.loading: str | None = None
        self.was_killed = False
        """Whether something other than its own code or the coordinator has ended it."""
        self._stuck = False
        self._suspended_for = 0
        self._tool_timeout = 0.0  # the longest of its turns
        self.turns: dict[int, Deliver] = {}
        self._machine = machine
        self._log = log
        self.silent_for = 0
        self._process: Process | None = None
        self._cause_of_end: str | None = None  # as in "was stopped"
        self._on_ready: Callable[[], None] = lambda: None

    @property
    def name(self) -> str:
        return f"{self.spec.runtime.name}[{f'{self._machine}:' if self._machine else ''}{self.pid or '-'}]"

    @property
    def has_process(self) -> bool:
        return self._process is not None

    @property
    def has_old_files(self) -> bool:
        return bool(self._process and self._process.has_old_files())

    @property
    def usable(self) -> bool:
        return self.ready is not None and self._cause_of_end is None

    async def run(self, launch: StartProcess, on_ready: Callable[[], None]) -> FleetError:
        """Returns when the process has ended, with what its turns were told. Cancel it to stop the worker."""
        self._on_ready = on_ready
        self._process = await launch(self)
        try:
            status = await self._process.wait()
        except asyncio.CancelledError:
            self._fail_turns(FleetError("its worker was stopped"))
            await self._stop(self._process)
            raise
        except FleetError as error:  # it was cut off, or its host could not start it
            self._cause_of_end = str(error)
            self._fail_turns(error)
            raise
        self.was_killed = self.was_killed or (not self._cause_of_end and status in _KILLED_FROM_OUTSIDE)
        self._cause_of_end = self._cause_of_end or describe_exit(status)
        self.write_log(self._cause_of_end)
        tail = "".join(f"\n  {line:.300}" for line in map(self._log.secrets.mask, self._process.tail))
        whose = f"its worker on {self._machine}" if self._machine else "its worker"
        lost = WorkerLost(f"{whose} {self._cause_of_end}" + (f"\nIts last output:{tail}" if tail else ""))
        self._fail_turns(lost)
        return lost

    def send(self, message: BaseModel) -> None:
        if isinstance(message, m.Start):
            self._tool_timeout = max(message.tool_timeout, self._tool_timeout if len(self.turns) > 1 else 0)
        if self._process:
            self._process.send(m.encode(message))

    def receive_frames(self, frames: list[bytes]) -> None:
        try:
            messages = m.decode_from_worker(only_frame(frames))
        except ProtocolError as error:  # what it meant is lost, so its turns can no longer be trusted
            self.send(m.Refused(reason=str(error)))
            self.kill(f"broke the protocol ({error})")
        else:
            for message in messages if self._process else ():
                self._receive(message)

    def _receive(self, message: m.FromWorker) -> None:
        assert self._process
        if self.ready:
            self.silent_for = 0
        match message:
            case m.TurnMessage():
                # The turn may have been stopped while this message was on its way.
                deliver = (
                    self.turns.pop(message.turn, None) if message.type == "ended" else self.turns.get(message.turn)
                )
                if deliver:
                    deliver(message)
            case m.Heartbeat():
                self._stuck = message.stuck
            case m.Hello():
                self.pid = message.pid
                self._process.greet(message.pid)
            case m.Loaded():
                self.loading = message.path
                if source := self._process.source(message.path, (message.mtime_ns, message.size)):
                    self.sources.add(*source)
            case m.Wrote():
                if source := self._process.source(message.path, (0, 0)):
                    self.sources.forget(source[0])
            case m.Ready():
                self.ready, self.silent_for = message, 0
                sdk = self.spec.runtime.distribution
                self.write_log(f"ready: {sdk} {message.sdk_version}" if sdk else "ready")
                self._on_ready()
            case m.Refused():
                self.kill(f"refused a message ({message.reason})")

    def tick(self) -> None:
        """Silence is counted in ticks, so a coordinator that was itself suspended blames no worker.

        A tool that holds Python's lock stops the heartbeat too, and may do so for as long as a tool may take.
        """
        if not self._process:  # its environment is being built
            return
        self.silent_for += 1
        is_quiet = self.silent_for > 1 or not self.ready
        self._suspended_for = self._suspended_for + 1 if is_quiet and self._process.is_suspended() else 0
        allowed = MISSED_HEARTBEATS + self._tool_timeout * bool(self.turns) if self.ready else _START_SECONDS
        if self._suspended_for >= MISSED_HEARTBEATS:
            self.was_killed = not self.ready
            self.kill(f"was frozen for {MISSED_HEARTBEATS} s")
        elif self.silent_for > allowed:
            self.kill(f"did not answer for {allowed:g} s" if self.ready else f"was not ready after {allowed} s")
        elif self.ready and self.silent_for == MISSED_HEARTBEATS + 1:
            self.write_log(f"is too busy to answer, as when a tool holds Python's lock; it has {allowed:g} s in all")
        elif self._stuck and not self.turns:
            self.kill("still ran a tool that had been told to stop,")

    def kill(self, because_it: str) -> None:
        if self._process and self._cause_of_end is None:
            self._cause_of_end = f"{because_it} and was killed"
            self._process.terminate()

    async def _stop(self, process: Process) -> None:
        self._cause_of_end = "was stopped"
        if self.ready:
            self.send(m.Shutdown())
            with contextlib.suppress(TimeoutError, FleetError):
                await asyncio.wait_for(process.wait(), _SHUTDOWN_SECONDS)
        process.terminate()
        with contextlib.suppress(FleetError):
            await process.wait()

    def _fail_turns(self, error: FleetError) -> None:
        while self.turns:
            self.turns.popitem()[1](error)

    def write_log(self, text: str) -> None:
        self._log.write(self.name, text)
