"""A host's life: it joins, joins again whenever it is cut off, and drains when it is told to stop."""

import asyncio
import contextlib
import signal
import tempfile
from pathlib import Path

from commonadk.errors import FleetError
from commonadk.network.addresses import resolved
from commonadk.network.keys import WorkerKey
from commonadk.project.state_folder import remove_sockets, socket_folder
from commonadk.terminal import print_notice

from .connection import Ending, HostConnection
from .resources import Resources

_RETRY_SECONDS = 1


class Host:
    def __init__(self, address: str, key: WorkerKey, drain: float) -> None:
        self._address, self._key, self._drain = address, key, drain
        self._connection: HostConnection | None = None
        self._stopping = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()  # of earlier connections' workers

    async def run(self, runtimes: list[str]) -> None:
        for number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, self._stop)
        sockets = socket_folder()
        with tempfile.TemporaryDirectory(prefix="commonadk-files-", ignore_cleanup_errors=True) as scratch:
            resources = Resources(runtimes, sockets, Path(scratch))
            try:
                await self._keep_joining(resources)
            finally:
                for task in self._tasks:
                    task.cancel()
                await asyncio.gather(*self._tasks, return_exceptions=True)
                await resources.local.close()
                remove_sockets(sockets)

    async def _keep_joining(self, resources: Resources) -> None:
        said = None
        while not self._stopping.is_set():
            if (ending := await self._join(resources)) is None:
                return
            if ending.is_final:
                raise FleetError(ending.reason)
            if (ending != said or (self._connection and self._connection.has_joined)) and not self._stopping.is_set():
                print_notice(f"{(said := ending).reason}; trying again until it works")
            self._connection = None
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), _RETRY_SECONDS)

    async def _join(self, resources: Resources) -> Ending | None:
        try:
            address = await asyncio.to_thread(resolved, self._address)
        except OSError as error:
            return Ending(f"cannot find {self._address}: {error.strerror}")
        if self._stopping.is_set():
            return None
        self._connection = connection = HostConnection(address, self._key, resources)
        try:
            return await connection.run()
        finally:
            for worker in connection.workers.values():
                self._tasks.add(worker.task)
                worker.task.add_done_callback(self._tasks.discard)
            resources.stop_playing()

    def _stop(self) -> None:
        if connection := self._connection:
            if self._stopping.is_set():
                connection.end(None)
            else:
                print_notice(f"leaving once its turns have ended, in {self._drain:g} s at most")
                connection.leave()
                asyncio.get_running_loop().call_later(self._drain, connection.end, None)
        self._stopping.set()
