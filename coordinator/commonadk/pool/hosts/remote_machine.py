"""A host, for as long as one connection lasts. It can speak only for the workers that it was asked to start."""

import asyncio
import contextlib
import uuid
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from commonadk.engine.services import CutOff
from commonadk.environments.output import TAIL_LINES
from commonadk.environments.resolver import Pins
from commonadk.errors import FleetError
from commonadk.network.bundle import Bundle
from commonadk.pool.machine import ProcessListener, StartProcess, pins_of
from commonadk.pool.spec import WorkerSpec
from commonadk.project.files.sources import Stamp
from commonadk.terminal import Notify
from commonadk_protocol import hosts as h
from commonadk_protocol.codec import ProtocolError
from commonadk_protocol.replies import HostStatus

_CHUNK_BYTES = 256 * 2**10  # one at a time, so that a slow link still has room for pings


class RemoteMachine:
    def __init__(
        self,
        key: str,
        name: str,
        address: str,
        join: h.Join,
        send: Callable[[BaseModel], None],
        pack: Callable[[tuple[Path, ...]], Awaitable[Bundle]],
        on_change: Callable[[], None],
    ) -> None:
        self.key, self.name, self.runtimes = key, name, frozenset(join.runtimes)
        self.processes: dict[str, RemoteProcess] = {}
        self.silent_for = 0
        self.is_leaving = False
        self._address, self._hostname = address, join.machine
        self._variables = frozenset(join.variables)
        self._send, self._pack, self._on_change = send, pack, on_change
        self._cut_off: CutOff | None = None

    def status(self) -> HostStatus:
        return HostStatus(
            name=self.name,
            address=self._address,
            machine=self._hostname,
            runtimes=sorted(self.runtimes),
            leaving=self.is_leaving,
        )

    def lacks(self, needs: Iterable[Collection[str]]) -> list[str]:
        return [" or ".join(names) for names in needs if self._variables.isdisjoint(names)]

    @contextlib.asynccontextmanager
    async def prepared(self, spec: WorkerSpec, notify: Notify) -> AsyncIterator[StartProcess]:
        yield partial(self._launch, spec, await pins_of(spec, notify), notify)

    def leave(self) -> None:
        self.is_leaving = True
        self._on_change()

    def cut_off(self, because_it: str) -> None:
        self._cut_off = CutOff(f"its worker's host {self.name} {because_it}")
        while self.processes:
            self.processes.popitem()[1].end(self._cut_off)

    def receive(self, message: h.FromHost) -> None:
        self.silent_for = 0
        match message:
            case h.OfWorker():
                if process := self.processes.get(message.worker):  # else it has ended, or is not this host's
                    process.receive(message)
                    if isinstance(message, h.Exited):
                        del self.processes[message.worker]
            case h.Ping():
                self._send(h.Pong(sent=message.sent))
            case h.Fetch():
                data = next((p.bundle.data for p in self.processes.values() if p.bundle.digest == message.files), b"")
                self._send(h.Chunk(data=data[message.offset : message.offset + _CHUNK_BYTES]))
            case h.Leaving():
                self.leave()
            case _:
                raise ProtocolError("it has already joined")

    async def _launch(self, spec: WorkerSpec, pins: Pins, notify: Notify, listener: ProcessListener) -> "RemoteProcess":
        bundle = await self._pack((spec.root, *spec.repository))
        if self._cut_off:
            raise self._cut_off
        if bundle.left_out:
            notify(
                f"warning: hosts are not sent {', '.join(bundle.left_out):.300}: no link is followed out of the project"
            )
        for file in (Path(c.folder, "tools.py").relative_to(spec.root) for _, c in spec.code if c.functions):
            if str(file) not in bundle.stamps:
                raise FleetError(f"{file} is not sent to {self.name}, as an ignore file names it or a link leads to it")
        process = RemoteProcess(self.name, bundle, listener, notify, self._send)
        self.processes[process.id] = process
        code = {n: c.moved(bundle.name_of) for n, c in spec.code}
        what = {"runtime": spec.runtime.name, "python": spec.recipe.python, "pins": pins, "files": bundle.digest}
        whose = {"agents": code, "models": spec.models, "withheld": spec.withheld, "secrets": spec.secrets}
        self._send(h.Spawn.model_validate({"worker": process.id, **what, **whose}))
        try:
            await process.until_started()
        except asyncio.CancelledError:
            process.terminate()
            raise
        return process


class RemoteProcess:
    def __init__(
        self, host: str, bundle: Bundle, listener: ProcessListener, notify: Notify, send: Callable[[BaseModel], None]
    ) -> None:
        self.id = uuid.uuid4().hex
        self.bundle = bundle
        self.tail: deque[str] = deque(maxlen=TAIL_LINES)
        self._host, self._listener, self._notify, self._send = host, listener, notify, send
        self._started, self._ended = asyncio.Event(), asyncio.Event()
        self._outcome: int | FleetError = 0
        self._early: list[bytes] | None = []  # frames that come before its supervisor has taken it over

    def receive(self, message: h.OfWorker) -> None:
        match message:
            case h.Relay() if self._early is not None:
                self._early.append(message.frame)
            case h.Relay():
                self._listener.receive_frames([message.frame])
            case h.Started():
                self._started.set()
            case h.Said():
                self._listener.write_log(message.text)
                self.tail.append(message.text)
                if not self._started.is_set():
                    self._notify(f"on {self._host}: {message.text}")
            case h.Exited(error=str(cause)):
                self._listener.write_log(cause)
                self.end(FleetError(f"on {self._host}: {cause}"))
            case h.Exited():
                self.end(message.status)

    def end(self, outcome: int | FleetError) -> None:
        self._outcome = outcome
        self._started.set()
        self._ended.set()

    async def until_started(self) -> None:
        await self._started.wait()

    def send(self, frame: bytes) -> None:
        if not self._ended.is_set():
            self._send(h.Relay(worker=self.id, frame=frame))

    def greet(self, pid: int) -> None:
        pass  # its host gives it its assignment, with that machine's paths

    def source(self, path: str, stamp: Stamp) -> tuple[str, Stamp] | None:
        name = path.partition(f"/{self.bundle.digest}/")[2]
        return (str(self.bundle.source_of(name)), self.bundle.stamps[name]) if name in self.bundle.stamps else None

    def has_old_files(self) -> bool:
        return not self.bundle.is_current()

    def is_suspended(self) -> bool:
        return False

    def terminate(self) -> None:
        if not self._ended.is_set():
            self._send(h.Kill(worker=self.id))

    async def wait(self) -> int:
        early, self._early = self._early, None
        for frame in early or ():
            self._listener.receive_frames([frame])
        await self._ended.wait()
        if isinstance(self._outcome, FleetError):
            raise self._outcome
        return self._outcome
