"""Keeps one replica alive: has its environment built, starts it, and replaces it when it dies."""

import asyncio
import time
from asyncio import sleep
from collections.abc import Callable
from typing import Protocol

from commonadk.errors import FleetError

from .machine import Machine, StartProcess
from .spec import WorkerSpec
from .worker import Worker

_FIRST_DELAY, _LONGEST_DELAY = 0.25, 10.0
_KILLED_STARTS = 5
_SLOW_START_SECONDS = 20
_HEALTHY_SECONDS = 30  # a worker that lived this long is replaced at once


class Owner(Protocol):
    """What a supervisor needs of its ReplicaSet."""

    spec: WorkerSpec
    users: int

    def notify(self, text: str) -> None: ...

    def changed(self) -> None: ...


class Supervisor:
    def __init__(self, owner: Owner, machine: Machine, new_worker: Callable[[], Worker]) -> None:
        self.machine = machine
        self.worker: Worker | None = None
        self.has_started = False
        self.is_draining = False
        """It gets no new turn, and stops after its last one."""
        self.error: FleetError | None = None
        """Why the latest start failed."""
        self.ended_at: float | None = None
        self._owner = owner
        self._new_worker = new_worker
        self._pause: asyncio.Task[None] | None = None
        self.task = asyncio.create_task(self._supervise())
        self.task.add_done_callback(self._ended)

    @property
    def state(self) -> str:
        if self.is_draining or self.ended_at:
            return "draining" if self.is_draining else "failed"
        if self.worker and self.worker.ready:
            return "ready"
        if self.has_started:
            return "restarting"
        return "starting" if self.worker and self.worker.has_process else "building"

    def hurry(self) -> None:
        if self._pause:
            self._pause.cancel()

    def drain(self) -> None:
        self.is_draining = True
        # A second cancellation would cut the worker's shutdown short.
        if not ((self.worker and self.worker.turns) or self.task.cancelling()):
            self.task.cancel()

    def tick(self) -> None:
        if self.is_draining:
            self.drain()
        if worker := self.worker:
            worker.tick()
            if not worker.ready and worker.silent_for == _SLOW_START_SECONDS:
                doing = f"; the last file that it began to load is {worker.loading}" if worker.loading else ""
                self._owner.notify(f"{worker.spec.runtime.name}: its worker is still starting{doing}")

    async def _supervise(self) -> None:
        try:
            async with self.machine.prepared(self._owner.spec, self._owner.notify) as launch:
                await self._keep_alive(launch)
        except Exception as error:
            cause = str(error) if isinstance(error, FleetError) else f"its worker did not start: {error}"
            self.error = FleetError(cause)

    async def _keep_alive(self, launch: StartProcess) -> None:
        delay, failed_starts = 0.0, 0
        while not self.is_draining:
            self.worker, born = self._new_worker(), time.monotonic()
            error = await self.worker.run(launch, self._on_ready)
            failed_starts = 0 if self.worker.ready else failed_starts + 1
            # A start that fails by itself will fail again, until the user has changed something.
            if failed_starts and (failed_starts >= _KILLED_STARTS or not self.worker.was_killed):
                if not self.has_started:
                    raise error
                self.error, is_awaited = FleetError(str(error)), False
                self._owner.changed()
            else:
                is_awaited = self._owner.users > 0
            self.worker = None
            delay = 0.0 if time.monotonic() - born > _HEALTHY_SECONDS else delay
            self._pause = asyncio.create_task(sleep(0 if is_awaited else delay))
            try:
                await asyncio.wait([self._pause])
            finally:
                self._pause.cancel()
                self._pause = None
            delay = min(max(2 * delay, _FIRST_DELAY), _LONGEST_DELAY)

    def _on_ready(self) -> None:
        self.has_started = True
        self._owner.changed()

    def _ended(self, _task: asyncio.Task[None]) -> None:
        self.worker, self.ended_at = None, time.monotonic()
        self._owner.changed()
