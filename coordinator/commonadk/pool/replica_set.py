"""The replicas of one spec, wherever they are, and which of them gets the next turn."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial

from commonadk.errors import FleetError, MissingVariables, ValidationError
from commonadk.terminal import Notify

from .machine import Machine
from .spec import WorkerSpec
from .supervisor import Supervisor
from .worker import Worker

Needs = Mapping[str, list[tuple[str, ...]]]

_RETRY_SECONDS = 30  # for a replica that could not start, while others work


class ReplicaSet:
    """The supervisors of one WorkerSpec, one for each replica."""

    def __init__(
        self, spec: WorkerSpec, new_worker: Callable[[Machine], Worker], on_change: Callable[[], None] = lambda: None
    ) -> None:
        self.spec = spec
        self.settings = spec.settings
        self.supervisors: list[Supervisor] = []
        """The one that has gone longest without a new turn comes first."""
        self.users = 0
        self.listeners: list[Notify] = []
        self.retired = False
        """No new run gets it, and it stops after its last one."""
        self.spare_of: ReplicaSet | None = None
        self.exclusive = asyncio.Lock()
        self.waiting_for: Callable[[], str] = lambda: "its worker was stopped"
        """Says what a run waits for while there is no replica. It raises if the wait is in vain."""
        self._new_worker = new_worker
        self._on_change = on_change
        self._changed = asyncio.Event()

    @property
    def serving(self) -> list[Supervisor]:
        return [supervisor for supervisor in self.supervisors if not supervisor.is_draining]

    def scale_to(self, machines: Iterable[Machine]) -> None:
        """Have one replica for each entry of `machines`, and drain the others."""
        wanted, now = Counter(machines), time.monotonic()
        for supervisor in sorted(self.serving, key=lambda each: each.state != "ready"):
            if wanted[supervisor.machine] and now - (supervisor.ended_at or now) < _RETRY_SECONDS:
                wanted[supervisor.machine] -= 1
            else:
                supervisor.drain()
                self._wake()
        self.supervisors = [each for each in self.supervisors if not (each.is_draining and each.ended_at)]
        for machine in wanted.elements():
            self.supervisors.append(Supervisor(self, machine, partial(self._new_worker, machine)))

    async def ready_worker(self, agents: Collection[str], needs: Needs) -> Worker:
        """The least loaded worker that can run these agents. Waits while one is starting, and raises if none can."""
        if worker := self._least_loaded(agents, needs):
            return worker
        earlier, told = {supervisor: supervisor.error for supervisor in self.supervisors}, None
        for supervisor in self.supervisors:
            supervisor.hurry()
        while not (worker := self._least_loaded(agents, needs)):
            self._raise_if_hopeless(agents, needs, earlier)
            if not self.serving and (notice := self.waiting_for()) != told:
                self.notify(told := notice)
            await self._changed.wait()
        return worker

    def can_run(self, agent: str, needs: Needs) -> bool:
        """Whether a replica has started and suits this agent. One that is being restarted counts."""
        for supervisor in self.supervisors:
            is_serving = supervisor.has_started and not (supervisor.is_draining or supervisor.ended_at)
            if is_serving and not self._unfit(supervisor, [agent], needs):
                return True
        return False

    def problem_of(self, supervisor: Supervisor) -> str | None:
        """Why a replica gets no turn of some agent, whether or not another replica can take it."""
        failure = supervisor.error if supervisor.state != "ready" else None
        problem = failure or self._unfit(supervisor, self.spec.agents, self.spec.needs)
        return str(problem) if problem else None

    async def until_settled(self) -> None:
        while not all(supervisor.has_started or supervisor.ended_at for supervisor in self.serving):
            await self._changed.wait()

    def notify(self, text: str) -> None:
        for listener in self.listeners:
            listener(text)

    def changed(self) -> None:
        self._on_change()
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def _least_loaded(self, agents: Collection[str], needs: Needs) -> Worker | None:
        best, chosen = None, None
        for supervisor in self.supervisors:
            worker = supervisor.worker
            is_better = worker and worker.usable and not (best and len(best.turns) <= len(worker.turns))
            if is_better and not supervisor.is_draining and not self._unfit(supervisor, agents, needs):
                best, chosen = worker, supervisor
        if chosen:
            self.supervisors.remove(chosen)
            self.supervisors.append(chosen)
        return best

    def _unfit(self, supervisor: Supervisor, agents: Collection[str], needs: Needs) -> Exception | None:
        ready, machine = supervisor.worker and supervisor.worker.ready, supervisor.machine
        for agent in agents:
            if lacking := machine.lacks(needs.get(agent, ())):
                return MissingVariables(f"agent {agent} needs {', '.join(lacking)}, on the worker {machine.name}")
            if ready and agent in ready.broken:
                return ValidationError([f"on {machine.name}: " * bool(machine.name) + ready.broken[agent]])
        return None

    def _raise_if_hopeless(
        self, agents: Collection[str], needs: Needs, earlier: Mapping[Supervisor, FleetError | None]
    ) -> None:
        """A start that failed before the wait began says nothing of the next one."""
        problems = [
            self._unfit(each, agents, needs)
            or (each.error if each.ended_at or each.error is not earlier.get(each) else None)
            for each in self.serving
        ]
        if problems and problems[0] and all(problems):
            raise problems[0]
