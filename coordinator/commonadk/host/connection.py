"""One connection to a coordinator, and the lease without which no order reaches a worker."""

import asyncio
import os
import socket
import time
from dataclasses import dataclass

from pydantic import BaseModel

from commonadk.errors import CommonADKError, FleetError
from commonadk.network.bundle import MAX_BYTES
from commonadk.network.keys import WorkerKey
from commonadk.terminal import print_notice
from commonadk_protocol import hosts as h
from commonadk_protocol import messages as m
from commonadk_protocol.codec import ProtocolError
from commonadk_protocol.inbox import Inbox
from commonadk_protocol.link import HEARTBEAT_SECONDS
from commonadk_protocol.secure import SecureDealer

from .hosted_worker import HostedWorker
from .resources import Resources

_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # one that goes on while the machine sleeps


@dataclass(frozen=True)
class Ending:
    reason: str
    is_final: bool = False


class HostConnection:
    """The lease runs from when this side sent a ping that was answered, so no delay on the way can stretch it."""

    def __init__(self, address: str, key: WorkerKey, resources: Resources) -> None:
        self.has_joined = False
        self.workers: dict[str, HostedWorker] = {}
        self._address, self._key, self._resources = address, key, resources
        self._ending: asyncio.Future[Ending | None] = asyncio.get_running_loop().create_future()
        self._is_connected = False
        self._valid_until = time.clock_gettime(_CLOCK) + h.LEASE_SECONDS
        self._chunks: Inbox[bytes] = Inbox()
        self._unanswered_fetches = 0
        identity = os.urandom(16).hex().encode()
        self._link = SecureDealer(address, identity, key.secret, key.coordinator, self._receive, self._on_state)

    async def run(self) -> Ending | None:
        """None once the coordinator has let it leave. Its workers are being ended by then, whatever the cause."""
        try:
            while self._holds_lease():
                await asyncio.wait([self._ending], timeout=min(HEARTBEAT_SECONDS, self._time_left()))
                self._ping()
            return self._ending.result()
        finally:
            self.end(None)
            self._link.close(flush=self.has_joined and self._time_left() > 0)

    def leave(self) -> None:
        if self._is_connected:
            self._send(h.Leaving())
        else:
            self.end(None)

    def end(self, ending: Ending | None) -> None:
        if not self._ending.done():
            self._ending.set_result(ending)
            for worker in self.workers.values():
                worker.kill()

    def _time_left(self) -> float:
        return self._valid_until - time.clock_gettime(_CLOCK)

    def _holds_lease(self) -> bool:
        if self._time_left() <= 0:
            lapsed = f"no answer from {self._address} for {h.LEASE_SECONDS} s, so this machine's workers were stopped"
            self.end(Ending(lapsed if self.has_joined else f"cannot reach {self._address}"))
        return not self._ending.done()

    def _ping(self) -> None:
        if self._is_connected:
            self._send(h.Ping(sent=time.clock_gettime(_CLOCK)))

    def _send(self, message: BaseModel) -> None:
        if not self._ending.done():
            self._link.send(m.encode(message))

    def _on_state(self, state: str) -> None:
        if state == "connected":
            self._is_connected, resources = True, self._resources
            machine, runtimes, variables = socket.gethostname(), resources.runtimes, resources.variables
            self._send(h.Join(machine=machine, runtimes=runtimes, variables=variables, edition=h.EDITION))
            self._ping()
        elif state == "refused":
            cause = f"the coordinator does not allow the key `{self._key.name}`: it is revoked, or not on its list"
            self.end(Ending(f"{cause}; `commonadk keys list` there shows which", is_final=True))
        elif state == "unreachable":
            self.end(Ending(f"cannot reach {self._address}"))
        elif self._is_connected:
            self.end(Ending(f"the connection to {self._address} was closed"))
        else:
            guess = f"the key `{self._key.name}` may be for another coordinator, and that one's log would say so"
            self.end(Ending(f"{self._address} closed the connection during the handshake; {guess}"))

    def _receive(self, frame: bytes) -> None:
        try:
            for message in h.decode_to_host(frame):
                if self._holds_lease():
                    self._take(message)
        except (ProtocolError, CommonADKError) as error:
            self._send(m.Refused(reason=str(error)))
            self.end(Ending(f"cannot work for this coordinator: {error}", is_final=True))

    def _take(self, message: h.ToHost) -> None:
        match message:
            case h.Relay() | h.Kill():
                if worker := self.workers.get(message.worker):
                    worker.deliver(message.frame) if isinstance(message, h.Relay) else worker.kill()
            case h.Pong():
                self._valid_until = message.sent + h.LEASE_SECONDS
                if not self.has_joined:
                    self.has_joined = True
                    print_notice(f"joined {self._address} as {self._key.name}")
            case h.Spawn(worker=name):
                self.workers[name] = HostedWorker(message, self._resources, self._send, self._fetch)
                self.workers[name].task.add_done_callback(lambda _: self.workers.pop(name))
            case h.Chunk():
                self._chunks.put(message.data)
            case h.Script():
                self._resources.play(message)
            case h.Dropped():
                self.end(Ending(message.reason))
            case m.Refused():
                self.end(Ending(f"the coordinator refused this worker: {message.reason}", is_final=True))
            case m.Shutdown():
                self.end(None)

    async def _fetch(self, files: str) -> bytes:
        data = bytearray()
        while len(data) <= 2 * MAX_BYTES:  # the names count too
            self._send(h.Fetch(files=files, offset=len(data)))
            self._unanswered_fetches += 1
            while self._unanswered_fetches:  # earlier ones were for a worker that is no longer wanted
                chunk = await self._chunks.get()
                self._unanswered_fetches -= 1
            if not chunk:
                return bytes(data)
            data += chunk
        raise FleetError("the project's files are over their limit")
