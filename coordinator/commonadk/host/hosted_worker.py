"""One worker that a coordinator has asked this machine for."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from pydantic import BaseModel

from commonadk.pool.machine import Process
from commonadk.terminal import Detail, print_notice
from commonadk_protocol import codec
from commonadk_protocol import hosts as h
from commonadk_protocol.link import HEARTBEAT_SECONDS, MISSED_HEARTBEATS

from .resources import Resources

_WARM_SECONDS = 10  # how long the fork server stays, to fork a replacement


class HostedWorker:
    def __init__(
        self,
        order: h.Spawn,
        resources: Resources,
        send: Callable[[BaseModel], None],
        fetch: Callable[[str], Awaitable[bytes]],
    ) -> None:
        self._order, self._resources, self._send, self._fetch = order, resources, send, fetch
        self._process: Process | None = None
        self._is_greeted = self._has_exited = False
        self.task = asyncio.create_task(self._live())

    def deliver(self, frame: bytes) -> None:
        if self._process:
            self._process.send(self._resources.inbound(frame))

    def receive_frames(self, frames: list[bytes]) -> None:
        try:
            frame = codec.only_frame(frames)
            self._send(h.Relay(worker=self._order.worker, frame=self._resources.outbound(frame)))
            if self._process and not self._is_greeted:
                self._is_greeted = True
                self._process.greet(int(codec.unpack(frame)[0]["pid"]))
        except (codec.ProtocolError, codec.MessageTooLarge, KeyError) as error:
            self.kill(f"broke the protocol ({error})")

    def write_log(self, text: str) -> None:
        self._send(h.Said(worker=self._order.worker, text=self._resources.mask(text)))

    def kill(self, because_it: str = "") -> None:
        if because_it and not self._has_exited:
            self.write_log(f"{because_it} and was killed")
        if self._process:
            self._process.terminate()
        elif not self.task.cancelling():
            self._exit()
            self.task.cancel()

    async def _live(self) -> None:
        resources = self._resources
        try:
            async with (
                resources.spec_of(self._order, self._fetch) as spec,
                resources.local.prepared(spec, self._notify) as go,
            ):
                self._process = process = await go(self)
                self._send(h.Started(worker=self._order.worker))
                watching = asyncio.create_task(self._watch(process))
                try:
                    self._exit(await process.wait())
                    await asyncio.sleep(_WARM_SECONDS)
                finally:
                    watching.cancel()
                    process.terminate()
                    with contextlib.suppress(asyncio.CancelledError):
                        await process.wait()
        except Exception as error:
            print_notice(cause := resources.mask(str(error)))
            self._exit(error=cause)

    async def _watch(self, process: Process) -> None:
        """The coordinator cannot tell a suspended worker from a busy one."""
        suspended_for = 0
        while suspended_for < MISSED_HEARTBEATS and not self._has_exited:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            suspended_for = suspended_for + 1 if process.is_suspended() else 0
        self.kill(f"was frozen for {MISSED_HEARTBEATS} s")

    def _notify(self, text: str) -> None:
        if isinstance(text, Detail):
            print_notice(Detail(self._resources.mask(text)))
        else:
            print_notice(self._resources.mask(text))
            self.write_log(text)

    def _exit(self, status: int = 1, error: str | None = None) -> None:
        if not self._has_exited:
            self._has_exited = True
            self._send(h.Exited(worker=self._order.worker, status=status, error=error))
