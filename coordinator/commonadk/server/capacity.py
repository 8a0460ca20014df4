"""How many runs go at once on each runtime, and the queue of the rest.

Only whole runs take places. Their delegates never do, so callers that wait cannot starve them.
"""

import asyncio
import itertools
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Collection

from commonadk.environments.runtime import Runtime
from commonadk.errors import FleetFull
from commonadk.project.config import ProjectConfig, WorkerSettings

_USUAL = WorkerSettings()


class Capacity:
    """A run takes its places on all its runtimes at once. Runs that need the same ones form a line."""

    def __init__(self, width: Callable[[str, WorkerSettings], int] = lambda runtime, settings: 1) -> None:
        self._width = width
        self.queued: set[Ticket] = set()
        self.places: dict[str, int] = {}
        self.settings: dict[Runtime, WorkerSettings] = {}
        self._going: Counter[str] = Counter()
        self._lines: defaultdict[frozenset[str], OrderedDict[Ticket, int]] = defaultdict(OrderedDict)
        self._arrivals = itertools.count()

    def join(self, ticket: "Ticket") -> None:
        self._lines[ticket.runtimes][ticket] = next(self._arrivals)

    def leave(self, ticket: "Ticket") -> None:
        if ticket.has_places.is_set():
            self._going.subtract(ticket.runtimes)
            ticket.has_places.clear()
        else:
            self._lines[ticket.runtimes].pop(ticket, None)

    def resize(self, runtimes: Collection[Runtime]) -> None:
        for runtime in runtimes:
            own = self.settings[runtime]
            self.places[runtime.name] = own.max_runs or runtime.max_runs * self._width(runtime.name, own)

    def tick(self) -> None:
        """Count the places anew, since hosts come and go."""
        self.resize(self.settings)
        self.move_up()

    def move_up(self) -> None:
        while ticket := self._next():
            del self._lines[ticket.runtimes][ticket]
            self._going.update(ticket.runtimes)
            ticket.has_places.set()

    def fullest(self, runtimes: Collection[str]) -> str:
        return min(runtimes, key=lambda name: self.places[name] - self._going[name])

    def _next(self) -> "Ticket | None":
        """The first of each line has a place kept on each of its runtimes, so later runs cannot starve it."""
        spoken_for = self._going.copy()
        firsts = [next(iter(line.items())) for line in self._lines.values() if line]
        for ticket, _ in sorted(firsts, key=lambda first: first[1]):
            if all(spoken_for[name] < self.places[name] for name in ticket.runtimes):
                return ticket
            spoken_for.update(ticket.runtimes)
        return None


class Ticket:
    """One run's place in the queue or on its runtimes. `on_wait` hears what the run has begun to wait for."""

    def __init__(self, capacity: Capacity, on_wait: Callable[[str], None]) -> None:
        self.runtimes: frozenset[str] = frozenset()
        self.has_places = asyncio.Event()
        self._capacity = capacity
        self._on_wait = on_wait

    def queue(self, config: ProjectConfig, behind: str) -> None:
        """Raises if the queue is full, and this run is not yet in it."""
        queued = self._capacity.queued
        if self not in queued and len(queued) >= config.limits.max_queued_runs:
            cause = f"this run would wait for {behind}, and the queue has its {len(queued):,} (`max_queued_runs`)"
            raise FleetFull(f"the fleet is full: {cause}; try again later")
        queued.add(self)
        self._on_wait(f"waiting for {behind}")

    async def take_places(self, config: ProjectConfig, runtimes: Collection[Runtime]) -> bool:
        """True if it has waited. What the run needs may then have changed, so ask again."""
        capacity = self._capacity
        capacity.settings |= {runtime: config.workers.get(runtime.name, _USUAL) for runtime in runtimes}
        capacity.resize(runtimes)
        if (names := frozenset(runtime.name for runtime in runtimes)) != self.runtimes:
            capacity.leave(self)
            self.runtimes = names
            capacity.join(self)
        capacity.move_up()
        if self.has_places.is_set() or not names:
            capacity.queued.discard(self)
            return False
        name = capacity.fullest(names)
        self.queue(config, f"a place on {name}, which has {capacity.places[name]:,} (`max_runs`)")
        return await self.has_places.wait()

    def close(self) -> None:
        self._capacity.queued.discard(self)
        self._capacity.leave(self)
        self._capacity.move_up()
