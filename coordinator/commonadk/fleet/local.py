"""This machine as a site: its environments, the parents that workers are forked from, and their socket."""

import asyncio
import contextlib
import os
import signal
import uuid
from collections.abc import AsyncIterator, Callable, Collection, Hashable, Iterable
from functools import partial

from commonadk_protocol import messages as m
from commonadk_protocol.link import Router

from ..environments.builder import Environment
from ..project.sources import Stamp
from .parent import Forked, Parent
from .sites import Ear, Launch, Tell, pins_of
from .spec import WorkerSpec


class Local:
    name = None

    def __init__(self, address: str, log: Callable[[str, str], None]) -> None:
        self._address = address
        self._log = log
        self._router = Router(address, self._receive, self._lost)
        self._parents: dict[Hashable, Parent] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._ears: dict[bytes, Ear] = {}

    def lacks(self, needs: Iterable[Collection[str]]) -> list[str]:
        return []  # no run gets this far without them

    @contextlib.asynccontextmanager
    async def prepared(self, spec: WorkerSpec, tell: Tell) -> AsyncIterator[Launch]:
        async def launch(ear: Ear) -> LocalProcess:
            await environment.ensure(tell)  # it may have been deleted since
            self._router.keep_listening()
            identity = uuid.uuid4().hex.encode()
            forked = await parent.fork(spec, environment, identity, ear.write_log)
            self._ears[identity] = ear
            return LocalProcess(spec, forked, partial(self._router.send, identity), lambda: self._ears.pop(identity, 0))

        if spec.lineage not in self._parents:
            self._parents[spec.lineage] = Parent(self._address, partial(self._log, f"{spec.runtime.name}[-]"))
        (parent := self._parents[spec.lineage]).users += 1
        try:
            environment = Environment(spec.recipe, await pins_of(spec, tell))
            async with environment.used(tell):
                yield launch
        finally:
            parent.users -= 1
            if not parent.users:
                del self._parents[spec.lineage]
                self._closing.add(closing := asyncio.create_task(parent.close()))
                closing.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        await asyncio.gather(*self._closing)
        self._router.close()

    def _receive(self, identity: bytes, frames: list[bytes]) -> None:
        if ear := self._ears.get(identity):
            ear.hear(frames)
        else:
            self._router.send(identity, m.encode(m.Refused(reason="no running worker was given this identity")))

    def _lost(self, identity: bytes, reason: str) -> None:
        if ear := self._ears.get(identity):
            # Most likely it is dying. Give its exit status, which says more, a moment to arrive.
            asyncio.get_running_loop().call_later(1, ear.kill, reason)


class LocalProcess:
    def __init__(
        self, spec: WorkerSpec, forked: Forked, send: Callable[[bytes], None], forget: Callable[[], object]
    ) -> None:
        self._spec, self._forked, self._send, self._forget = spec, forked, send, forget
        self._pid: int | None = None

    @property
    def tail(self) -> Iterable[str]:
        return self._forked.tail

    def send(self, frame: bytes) -> None:
        self._send(frame)

    def greet(self, pid: int) -> None:
        self._pid = pid
        self._send(m.encode(self._spec.assignment()))

    def source(self, path: str, stamp: Stamp) -> tuple[str, Stamp]:
        return path, stamp

    def has_old_files(self) -> bool:
        return False

    def is_suspended(self) -> bool:
        import psutil

        with contextlib.suppress(psutil.Error):
            status = psutil.Process(self._pid or self._forked.parent_pid).status()
            return status in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)  # the second, if its keeper is suspended
        return False

    def terminate(self) -> None:
        self._forked.terminate()

    async def wait(self) -> int:
        status = await self._forked.wait()
        if self._forget() and self._pid and status < 0:  # the keeper itself was killed, and could not clean up
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._pid, signal.SIGKILL)
        return status
