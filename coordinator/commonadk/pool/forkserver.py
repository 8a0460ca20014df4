"""Starts a fork server, and has it fork workers. Its own code is commonadk_workers/process/forkserver.py."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
from collections.abc import Callable
from typing import Self

from commonadk.environments.builder import Environment
from commonadk.environments.output import Output
from commonadk.environments.process import exit_of, package_folder
from commonadk_protocol import messages as m

from .spec import WorkerSpec


class Forkserver:
    """Its process starts when first needed, and again if it has died. Workers outlive it."""

    def __init__(self, address: str, on_line: Callable[[str], None]) -> None:
        self.users = 0
        self._address = address
        self._on_line = on_line
        self._process: _ForkserverProcess | None = None
        self._starting = asyncio.Lock()

    async def fork(
        self, spec: WorkerSpec, environment: Environment, identity: bytes, on_line: Callable[[str], None]
    ) -> "Forked":
        async with self._starting:
            if self._process is None or self._process.exit.done():
                self._process = await _ForkserverProcess.begin(spec, environment, self._address, self._on_line)
        (lifeline, far_end), (output, far_output) = socket.socketpair(), os.pipe()
        with far_end, os.fdopen(far_output, "wb"):
            stream, pipe = asyncio.StreamReader(), os.fdopen(output, "rb", 0)  # the transport closes it
            await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stream), pipe)
            # Nothing is awaited from here on, or the worker could speak before its caller knows of it.
            with contextlib.suppress(OSError):  # if the fork server has just died, the lifeline says so
                socket.send_fds(self._process.orders, [identity], [far_end.fileno(), far_output])
        return Forked(self._process, lifeline, Output(stream, on_line))

    async def close(self) -> None:
        if server := self._process:
            server.kill()
            await server.exit


class _ForkserverProcess:
    """One process of a Forkserver."""

    def __init__(self, process: asyncio.subprocess.Process, orders: socket.socket, output: Output) -> None:
        self.pid = process.pid
        self.orders = orders
        self.output = output
        self.exit = asyncio.create_task(exit_of(process, output))
        self.exit.add_done_callback(lambda _: orders.close())

    @classmethod
    async def begin(
        cls, spec: WorkerSpec, environment: Environment, address: str, on_line: Callable[[str], None]
    ) -> Self:
        preloads = spec.runtime.forks and sys.platform == "linux"  # macOS's own libraries do not survive a fork
        boot = package_folder("commonadk_workers") / "process/boot.py", package_folder("commonadk_protocol")
        orders, far_end = socket.socketpair()
        with far_end:
            process = await asyncio.create_subprocess_exec(
                *(environment.python, "-I", *boot, address, "preload" if preloads else "bare"),
                stdin=far_end.fileno(),
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                env=spec.environ(environment),
                start_new_session=True,  # Ctrl-C is for the client to act on
            )
        assert process.stdout
        orders.setblocking(False)
        server = cls(process, orders, Output(process.stdout, on_line))
        if preloads:
            frame = m.encode(spec.assignment().model_copy(update={"agents": {}}))
            try:
                await asyncio.get_running_loop().sock_sendall(orders, len(frame).to_bytes(4) + frame)
            except BaseException:
                server.kill()
                raise
        return server

    def kill(self) -> None:
        if not self.exit.done():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)


class Forked:
    """A worker's reaper. On the lifeline it sends one byte when it exists, and another with the worker's status."""

    def __init__(self, forkserver: _ForkserverProcess, lifeline: socket.socket, output: Output) -> None:
        lifeline.setblocking(False)
        self.forkserver_pid = forkserver.pid
        self.tail = output.tail
        self._forkserver = forkserver
        self._lifeline = lifeline
        self._output = output
        self._exists = False
        self._exit = asyncio.create_task(self._follow())

    def terminate(self) -> None:
        """SIGTERM, and SIGKILL a second later, for the worker and all its descendants."""
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)
        if not (self._exists or self._exit.done()):  # the fork server may be stuck in an import
            self._forkserver.kill()

    async def wait(self) -> int:
        """Below 0 if the reaper, or the fork server before it, was killed."""
        return await asyncio.shield(self._exit)

    async def _follow(self) -> int:
        with self._lifeline:
            self._exists = bool(await self._byte())
            status = await self._byte()
        await self._output.has_ended()
        if self._exists:
            return status[0] if status else -signal.SIGKILL
        self._forkserver.kill()  # if it is not dying already, it could not fork
        self.tail = self._forkserver.output.tail
        return await asyncio.shield(self._forkserver.exit)

    async def _byte(self) -> bytes:
        with contextlib.suppress(ConnectionError):
            return await asyncio.get_running_loop().sock_recv(self._lifeline, 1)
        return b""
