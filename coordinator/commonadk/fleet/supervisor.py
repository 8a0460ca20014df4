"""Keeps one worker of a spec alive: builds its environment, starts it, and replaces it when it dies."""

import asyncio
import time
from asyncio import sleep
from collections.abc import Callable

from ..environments.builder import Environment
from ..environments.resolver import resolve, too_old
from ..errors import FleetError
from .parent import Parent
from .spec import WorkerSpec
from .worker import Worker

_FIRST_DELAY, _LONGEST_DELAY = 0.25, 10.0
_KILLED_STARTS = 5
_SLOW_START_SECONDS = 20
_HEALTHY_SECONDS = 30  # a worker that lived this long is replaced at once


class Supervisor:
    def __init__(self, spec: WorkerSpec, parent: Parent, new_worker: Callable[[WorkerSpec], Worker]) -> None:
        self.spec = spec
        self.worker: Worker | None = None
        self.state = "starting"
        self.users = 0
        self.retired = False
        """No new run gets it, and it stops after its last one."""
        self.spare_of: Supervisor | None = None
        self.to_oneself = asyncio.Lock()
        self.listeners: list[Callable[[str], None]] = []
        self.has_started = False
        self._parent = parent
        self._new_worker = new_worker
        self._changed = asyncio.Event()
        self._error: FleetError | None = None
        self._pause: asyncio.Task[None] | None = None
        self.task = asyncio.create_task(self._supervise())

    async def ready_worker(self) -> Worker:
        """Waits while one is starting, and raises if that start fails."""
        if self._pause:
            self._pause.cancel()
        while not (self.worker and self.worker.usable):
            if not self.task.done():
                await self._changed.wait()
            if self._error:
                raise self._error
        return self.worker

    async def _supervise(self) -> None:
        try:
            self.state = "building"
            pins = await resolve(self.spec.recipe, self._tell)
            environment = Environment(self.spec.recipe, pins)
            if warning := too_old(self.spec.runtime, pins):
                self._tell(f"warning: {warning}")
            async with environment.used(self._tell):
                await self._keep_alive(environment)
        except Exception as error:
            self._end(FleetError(str(error) if isinstance(error, FleetError) else f"its worker did not start: {error}"))
        except asyncio.CancelledError:
            self._end(FleetError("its worker was stopped"))

    async def _keep_alive(self, environment: Environment) -> None:
        delay, failed_starts = 0.0, 0
        while True:
            if not environment.is_built:
                self.state = "building"
                await environment.ensure(self._tell)
            self.state = "restarting" if self.has_started else "starting"
            self.worker, born = self._new_worker(self.spec), time.monotonic()
            error = await self.worker.run(environment, self._parent, self._on_ready)
            failed_starts = 0 if self.worker.ready else failed_starts + 1
            # A start that fails by itself will fail again, until the user has changed something.
            if failed_starts and (failed_starts >= _KILLED_STARTS or not self.worker.was_killed):
                if not self.has_started:
                    raise error
                self._wake(FleetError(str(error)))
                is_awaited = False
            else:
                is_awaited = self.users > 0
            self.state, self.worker = "restarting", None
            delay = 0.0 if time.monotonic() - born > _HEALTHY_SECONDS else delay
            self._pause = asyncio.create_task(sleep(0 if is_awaited else delay))
            try:
                await asyncio.wait([self._pause])
            finally:
                self._pause.cancel()
                self._pause = None
            delay = min(max(2 * delay, _FIRST_DELAY), _LONGEST_DELAY)

    def tick(self) -> None:
        if worker := self.worker:
            worker.tick()
            if not worker.ready and worker.silent_for == _SLOW_START_SECONDS:
                doing = f"; the last file that it began to load is {worker.loading}" if worker.loading else ""
                self._tell(f"{self.spec.runtime.name}: its worker is still starting{doing}")

    def _on_ready(self) -> None:
        self.state, self.has_started = "ready", True
        self._wake(None)

    def _end(self, error: FleetError) -> None:
        self.state, self.retired, self.worker = "stopped", True, None
        self._wake(error)

    def _wake(self, error: FleetError | None) -> None:
        self._error = error
        self._changed.set()
        self._changed = asyncio.Event()

    def _tell(self, text: str) -> None:
        for listener in self.listeners:
            listener(text)
