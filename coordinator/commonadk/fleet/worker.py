"""One worker process, from its start to its exit."""

import asyncio
import contextlib
import os
import signal
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import psutil
from pydantic import BaseModel

from commonadk_protocol import messages as m
from commonadk_protocol.link import MISSED_HEARTBEATS

from ..environments.builder import Environment
from ..environments.process import KeptProcess, describe_exit
from ..environments.recipe import Recipe
from ..environments.runtime import Runtime
from ..errors import FleetError
from ..project.project import Project
from ..project.sources import Sources
from ..runs.workers import Deliver, WorkerLost
from .log import FleetLog

_START_SECONDS = 120
_SHUTDOWN_SECONDS = 1
_KILLED_FROM_OUTSIDE = (-signal.SIGKILL, 128 + signal.SIGKILL, 128 + signal.SIGTERM)


@dataclass(frozen=True)
class WorkerSpec:
    """Runs share a worker when their specs are equal."""

    recipe: Recipe
    root: Path
    code: tuple[tuple[str, m.AgentCode], ...]
    """By agent."""
    variables: frozenset[tuple[str, str]]
    withheld: frozenset[str]
    models: tuple[m.Model, ...] = field(compare=False)
    """Worth connecting to in advance. Others work too."""
    suits: Callable[[Project], bool] | None = field(default=None, compare=False)
    """Whether a later state of the project still has use for such a worker."""

    @property
    def runtime(self) -> Runtime:
        return self.recipe.runtime

    @property
    def agents(self) -> tuple[str, ...]:
        return tuple(agent for agent, _ in self.code)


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
        self._process: KeptProcess | None = None
        self._verdict: str | None = None  # why it was killed
        self._on_ready: Callable[[], None] = lambda: None

    @property
    def usable(self) -> bool:
        return self.ready is not None and self._verdict is None

    async def run(self, environment: Environment, address: str, on_ready: Callable[[], None]) -> FleetError:
        """Returns when the process has ended, with what its turns were told. Cancel it to stop the worker."""
        self._on_ready = on_ready
        boot = _package_folder("commonadk_workers") / "boot.py"
        command = [
            environment.python,
            "-I",
            boot,
            _package_folder("commonadk_protocol"),
            address,
            self.identity.decode(),
        ]
        self._process = await KeptProcess.start(list(map(str, command)), self._write_log, self._environ(environment))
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
                self.send(self._assignment())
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
            self._suspended_for = self._suspended_for + 1 if self.pid and _is_suspended(self.pid) else 0
            if self._suspended_for > MISSED_HEARTBEATS:
                self.was_killed = True
                self.kill(f"was frozen for {MISSED_HEARTBEATS} s")
        elif self._stuck and not self.turns:
            self.kill("still ran a tool that had been told to stop,")

    def kill(self, because_it: str) -> None:
        if self._process and self._verdict is None:
            self._verdict = f"{because_it} and was killed"
            self._process.terminate()

    async def _stop(self, process: KeptProcess) -> None:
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

    def _assignment(self) -> m.Assign:
        spec = self.spec
        return m.Assign(
            adapter=spec.runtime.adapter,
            distribution=spec.runtime.distribution,
            root=str(spec.root),
            plugin=str(spec.runtime.plugin.location) if spec.runtime.plugin else None,
            agents=dict(spec.code),
            models=list(spec.models),
        )

    def _environ(self, environment: Environment) -> dict[str, str]:
        given = {**self.spec.runtime.default_variables, **os.environ, **dict(self.spec.variables)}
        # A tool that runs `python` gets the worker's.
        given["VIRTUAL_ENV"] = str(environment.folder)
        given["PATH"] = f"{environment.python.parent}{os.pathsep}{given.get('PATH', os.defpath)}"
        # A proxy cannot reach a model that listens on this machine.
        bypass = given.get("no_proxy") or given.get("NO_PROXY")
        given["no_proxy"] = given["NO_PROXY"] = bypass if bypass == "*" else f"localhost,127.0.0.1,{bypass or ''}"
        return {name: value for name, value in given.items() if name not in self.spec.withheld}

    def _write_log(self, text: str) -> None:
        self._log.write(f"{self.spec.runtime.name}[{self.pid or '-'}]", text)


def _is_suspended(pid: int) -> bool:
    with contextlib.suppress(psutil.Error):
        return bool(psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    return False


def _package_folder(name: str) -> Path:
    spec = find_spec(name)
    assert spec and spec.origin
    return Path(spec.origin).parent
