"""How many runs go at once on each runtime, and the queue of the rest.

Only whole runs take places. Their delegates never do, so callers that wait cannot starve them.
"""

import asyncio
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from ..environments.runtime import Runtime
from ..errors import FleetFull
from ..project.config import ProjectConfig


@dataclass
class _Line:
    places: int = 0
    going: int = 0
    waiting: OrderedDict[asyncio.Future[None], None] = field(default_factory=OrderedDict)

    def move_up(self) -> None:
        while self.waiting and self.going < self.places:
            if not (turn := self.waiting.popitem(last=False)[0]).cancelled():
                self.going += 1
                turn.set_result(None)


class Capacity:
    def __init__(self) -> None:
        self.queued: set[Ticket] = set()
        self.lines: defaultdict[str, _Line] = defaultdict(_Line)


class Ticket:
    """One run's standing, until it is closed. `on_wait` hears what the run has begun to wait for."""

    def __init__(self, capacity: Capacity, on_wait: Callable[[str], None]) -> None:
        self._capacity = capacity
        self._on_wait = on_wait
        self._held: list[_Line] = []

    def queue(self, config: ProjectConfig, behind: str) -> None:
        """Raises if the queue is full, and this run is not yet in it."""
        queued = self._capacity.queued
        if self not in queued and len(queued) >= config.limits.max_queued_runs:
            cause = f"this run would wait for {behind}, and the queue has its {len(queued):,} (`max_queued_runs`)"
            raise FleetFull(f"the fleet is full: {cause}; try again later")
        queued.add(self)
        self._on_wait(f"waiting for {behind}")

    async def take_places(self, config: ProjectConfig, runtimes: Iterable[Runtime]) -> None:
        # All take them in one order, so that none deadlocks; the scarcest first, so that few are held in waiting.
        for runtime in sorted(runtimes, key=lambda runtime: (runtime.max_runs, runtime.name)):
            line, own = self._capacity.lines[runtime.name], config.workers.get(runtime.name)
            line.places = (own and own.max_runs) or runtime.max_runs
            line.move_up()
            if line.going < line.places:
                line.going += 1
            else:
                self.queue(config, f"a place on {runtime.name}, which has {line.places:,} (`max_runs`)")
                await self._stand_in(line)
            self._held.append(line)
        self._capacity.queued.discard(self)

    def close(self) -> None:
        self._capacity.queued.discard(self)
        for line in self._held:
            line.going -= 1
            line.move_up()

    async def _stand_in(self, line: _Line) -> None:
        line.waiting[turn := asyncio.get_running_loop().create_future()] = None
        try:
            await turn
        except asyncio.CancelledError:
            line.waiting.pop(turn, None)
            if not turn.cancelled():  # it was given a place at the same moment
                self._held.append(line)
            raise
