"""The coordinator's own machine: its environments, its fork servers, and the workers' socket."""

import asyncio
import contextlib
import os
import signal
import uuid
from collections.abc import AsyncIterator, Callable, Collection, Hashable, Iterable
from functools import partial

from commonadk.environments.builder import Environment
from commonadk.project.files.sources import Stamp
from commonadk.terminal import Notify
from commonadk_protocol import messages as m
from commonadk_protocol.link import Router

from .forkserver import Forked, Forkserver
from .machine import ProcessListener, StartProcess, pins_of
from .spec import WorkerSpec


class LocalMachine:
    name = None

    def __init__(self, address: str, log: Callable[[str, str], None]) -> None:
        self._address = address
        self._log = log
        self._router = Router(address, self._receive, self._lost)
        self._forkservers: dict[Hashable, Forkserver] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._listeners: dict[bytes, ProcessListener] = {}

    def lacks(self, needs: Iterable[Collection[str]]) -> list[str]:
        return []  # the planner has checked them

    @contextlib.asynccontextmanager
    async def prepared(self, spec: WorkerSpec, notify: Notify) -> AsyncIterator[StartProcess]:
        async def launch(listener: ProcessListener) -> LocalProcess:
            await environment.ensure(notify)  # it may have been deleted since
            self._router.keep_listening()
            identity = uuid.uuid4().hex.encode()
            forked = await forkserver.fork(spec, environment, identity, listener.write_log)
            self._listeners[identity] = listener
            return LocalProcess(
                spec, forked, partial(self._router.send, identity), lambda: self._listeners.pop(identity, 0)
            )

        if spec.fork_key not in self._forkservers:
            self._forkservers[spec.fork_key] = Forkserver(self._address, partial(self._log, f"{spec.runtime.name}[-]"))
        (forkserver := self._forkservers[spec.fork_key]).users += 1
        try:
            environment = Environment(spec.recipe, await pins_of(spec, notify))
            async with environment.used(notify):
                yield launch
        finally:
            forkserver.users -= 1
            if not forkserver.users:
                del self._forkservers[spec.fork_key]
                self._closing.add(closing := asyncio.create_task(forkserver.close()))
                closing.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        await asyncio.gather(*self._closing)
        self._router.close()

    def _receive(self, identity: bytes, frames: list[bytes]) -> None:
        if listener := self._listeners.get(identity):
            listener.receive_frames(frames)
        else:
            self._router.send(identity, m.encode(m.Refused(reason="no running worker was given this identity")))

    def _lost(self, identity: bytes, reason: str) -> None:
        if listener := self._listeners.get(identity):
            # Most likely it is dying. Give its exit status, which says more, a moment to arrive.
            asyncio.get_running_loop().call_later(1, listener.kill, reason)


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
            status = psutil.Process(self._pid or self._forked.forkserver_pid).status()
            return status in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)  # the second, if its reaper is suspended
        return False

    def terminate(self) -> None:
        self._forked.terminate()

    async def wait(self) -> int:
        status = await self._forked.wait()
        if self._forget() and self._pid and status < 0:  # the reaper itself was killed, and could not clean up
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._pid, signal.SIGKILL)
        return status
