"""All of a fleet's workers: which serve which run, where they are, and when they have gone stale."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from commonadk.errors import FleetError, ValidationError
from commonadk.project.config import WorkerSettings
from commonadk.project.project import Project
from commonadk.terminal import Notify
from commonadk_protocol.link import HEARTBEAT_SECONDS
from commonadk_protocol.replies import WorkerStatus

from .lease import Lease
from .local_machine import LocalMachine
from .log import FleetLog
from .machine import Machine
from .replica_set import Needs, ReplicaSet
from .spec import WorkerSpec
from .worker import Worker

if TYPE_CHECKING:
    from .hosts.listener import Listener
    from .hosts.ray_placer import RayPlacer


class Pool:
    """Keeps a ReplicaSet for each kind of worker, and leases them to runs."""

    def __init__(self, address: str, log: FleetLog) -> None:
        self.hosts: Listener | None = None
        self.ray: RayPlacer | None = None
        self._log = log
        self._local = LocalMachine(address, log.write)
        self._replica_sets: list[ReplicaSet] = []
        self._logged: set[str] = set()

    def replicas_here(self, settings: WorkerSettings) -> int:
        """How many replicas run on this machine. It is at least one, unless other machines can join."""
        return 0 if self.ray else settings.replicas or int(not self.hosts)

    def width(self, runtime: str, settings: WorkerSettings) -> int:
        """How many replicas a runtime has, over all machines."""
        return max(self.replicas_here(settings) + len(self.hosts.offering(runtime) if self.hosts else ()), 1)

    @asynccontextmanager
    async def lease(
        self, specs: Mapping[str, WorkerSpec], notify: Notify, patience: float | None = None
    ) -> AsyncIterator[Lease]:
        """Start what these agents need, all at once, and raise unless every one of them can run.

        `patience` limits the wait for another machine to join.
        """
        async with self._held(specs, notify) as lease:
            await self._check(lease, list(specs), patience)
            yield lease

    async def prepare(self, specs: Mapping[str, WorkerSpec], notify: Notify, patience: float) -> None:
        """Start every replica and wait for it, apart from those on machines that will join by themselves."""
        async with self._held(specs, notify) as lease:
            ours = [
                agent
                for agent, replicas in lease.replica_sets.items()
                if self.ray or self._local in self._machines(replicas)
            ]
            await self._check(lease, ours, patience)
            for agent in ours:
                await lease.replica_sets[agent].until_settled()

    def retire_unwanted(self, project: Project) -> None:
        for replicas in self._replica_sets:
            replicas.retired |= bool(replicas.spec.suits and not replicas.spec.suits(project))
            replicas.settings = project.config.workers.get(replicas.spec.runtime.name) or WorkerSettings()
        self.rebalance()

    def rebalance(self) -> None:
        """Start and drain replicas to match the settings. Call it when those change, or a machine comes or goes."""
        if self.ray:  # first, so that no turn goes to an actor that is no longer wanted
            self.ray.want({replicas.spec.runtime.name: replicas.settings for replicas in self._replica_sets})
        for replicas in self._replica_sets:
            serving = replicas.serving
            replicas.retired |= bool(serving) and all(each.ended_at and each.machine is self._local for each in serving)
            replicas.scale_to(() if replicas.retired and not replicas.users else self._machines(replicas))
        self._replica_sets = [
            replicas
            for replicas in self._replica_sets
            if replicas.supervisors or replicas.users or not replicas.retired
        ]

    def tick(self) -> None:
        if self.hosts:
            self.hosts.tick()
            self._log_problems()
        for supervisor in [supervisor for replicas in self._replica_sets for supervisor in replicas.supervisors]:
            supervisor.tick()
        self.rebalance()
        for replicas in self._replica_sets:
            if not replicas.serving:  # what it waits for may have come to nothing
                replicas.changed()

    def status(self) -> list[WorkerStatus]:
        rows = [
            WorkerStatus(
                runtime=replicas.spec.runtime.name,
                sdk_version=worker.ready.sdk_version if (worker := supervisor.worker) and worker.ready else None,
                pid=worker.pid if worker else None,
                host=supervisor.machine.name,
                state="spare" if replicas.spare_of else "retiring" if replicas.retired else supervisor.state,
                agents=list(replicas.spec.agents),
                turns=len(worker.turns) if worker else 0,
                problem=(problem := replicas.problem_of(supervisor)) and self._log.secrets.mask(problem),
            )
            for replicas in self._replica_sets
            for supervisor in replicas.supervisors
        ]
        return sorted(
            rows, key=lambda r: (r["runtime"], r["state"] in ("retiring", "spare"), r["host"] or "", r["pid"] or 0)
        )

    async def close(self) -> None:
        replica_sets, self._replica_sets = self._replica_sets, []
        tasks = [supervisor.task for replicas in replica_sets for supervisor in replicas.supervisors]
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        if self.hosts:  # first, or one that is cut off would be waited for
            self.hosts.close()
        await asyncio.gather(*tasks, *([self.ray.close()] if self.ray else []), return_exceptions=True)
        await self._local.close()

    @asynccontextmanager
    async def _held(self, specs: Mapping[str, WorkerSpec], notify: Notify) -> AsyncIterator[Lease]:
        distinct = {id(spec): spec for spec in specs.values()}  # by identity, as hashing a spec is slow
        held: set[ReplicaSet] = set()

        def hold(replicas: ReplicaSet) -> ReplicaSet:
            if replicas not in held:
                held.add(replicas)
                replicas.users += 1
                replicas.listeners.append(notify)
                if not replicas.supervisors:
                    self.rebalance()
            return replicas

        try:
            found = {key: hold(self._replicas_for(spec, notify)) for key, spec in distinct.items()}
            replica_sets = {agent: found[id(spec)] for agent, spec in specs.items()}
            yield Lease(specs, replica_sets, lambda usual: hold(self._spare(usual)))
        finally:
            for replicas in held:
                replicas.users -= 1
                replicas.listeners.remove(notify)
            if any(replicas.retired for replicas in held):
                self.rebalance()

    def _replicas_for(self, spec: WorkerSpec, notify: Notify) -> ReplicaSet:
        for replicas in self._replica_sets:
            if replicas.retired or replicas.spec.role != spec.role:
                continue
            if not (change := _difference(replicas, spec)):
                if self.hosts and (old := [s for s in replicas.serving if s.worker and s.worker.has_old_files]):
                    for supervisor in old:
                        supervisor.drain()
                    self.rebalance()
                return replicas
            replicas.retired = True
            notify(f"{spec.runtime.name}: restarting its worker, as {change} changed")
        return self._new_replicas(spec)

    def _spare(self, usual: ReplicaSet) -> ReplicaSet:
        """One more worker, for turns that may be what kills the others. It ends with the last run that used it."""
        for replicas in self._replica_sets:
            if replicas.spare_of is usual and replicas.users and not any(each.ended_at for each in replicas.serving):
                return replicas
        spare = self._new_replicas(usual.spec)
        spare.spare_of, spare.retired, spare.settings = usual, True, usual.settings
        return spare

    def _new_replicas(self, spec: WorkerSpec) -> ReplicaSet:
        self._replica_sets.append(
            replicas := ReplicaSet(spec, lambda machine: Worker(spec, machine.name, self._log), self.rebalance)
        )
        replicas.waiting_for = partial(self._waiting_for, spec.runtime.name)
        return replicas

    def _machines(self, replicas: ReplicaSet) -> list[Machine]:
        if not replicas.spec.travels:
            return [self._local]
        machines: list[Machine] = [self._local] * self.replicas_here(replicas.settings)
        machines += self.hosts.offering(replicas.spec.runtime.name) if self.hosts else ()
        if usual := replicas.spare_of:
            sound = {each.machine for each in usual.serving if each.has_started}
            needs = [names for own in replicas.spec.needs.values() for names in own]
            kept = [each.machine for each in replicas.serving if each.machine in machines]
            return kept or sorted(machines, key=lambda machine: (len(machine.lacks(needs)), machine not in sound))[:1]
        return machines

    def _log_problems(self) -> None:
        remote = ((replicas, each) for replicas in self._replica_sets for each in replicas.serving if each.machine.name)
        problems = {
            f"{each.machine.name} gets no turn: {said}"
            for replicas, each in remote
            if (said := replicas.problem_of(each))
        }
        for problem in sorted(problems - self._logged):
            self._log.write("network", problem)
        self._logged = problems

    def _waiting_for(self, runtime: str) -> str:
        if self.ray:
            return self.ray.waiting_for(runtime)
        return f"{runtime}: waiting for a `commonadk worker --runtime {runtime}` to join"

    async def _check(self, lease: Lease, agents: list[str], patience: float | None) -> None:
        problems: dict[str, None] = {}
        for agent in agents:
            replicas = lease.replica_sets[agent]
            try:
                if not replicas.can_run(agent, needs := lease.specs[agent].needs):
                    await _until_ready(replicas, agent, needs, patience if self.hosts else None)
            except FleetError as error:
                replicas.retired |= bool(replicas.serving) and all(each.ended_at for each in replicas.serving)
                raise FleetError(f"agent {agent} ({replicas.spec.runtime.name}): {error}") from None
            except ValidationError as error:
                problems[self._log.secrets.mask(error.errors[0])] = None
                replicas.retired = True  # the fix may lie outside the files that are watched
        if problems:
            raise ValidationError(list(problems))


async def _until_ready(replicas: ReplicaSet, agent: str, needs: Needs, patience: float | None) -> None:
    """`patience` limits only the wait for a host to join, and not the time that it takes to build."""
    waiting, allowed = asyncio.create_task(replicas.ready_worker([agent], needs)), patience
    try:
        while not (await asyncio.wait([waiting], timeout=allowed))[0]:
            if not replicas.serving:
                raise FleetError(f"no worker joined within {patience:g} s; `commonadk logs` may say why")
            allowed = HEARTBEAT_SECONDS
        waiting.result()
    finally:
        waiting.cancel()


def _difference(replicas: ReplicaSet, wanted: WorkerSpec) -> str | None:
    running = replicas.spec
    if running == wanted:
        changes = (each.worker.sources.changed_before_request() for each in replicas.supervisors if each.worker)
        return next(filter(None, changes), None)
    if running.recipe != wanted.recipe:
        return "its lock" if running.runtime is wanted.runtime else "its plugin"
    names = {name for name, _ in running.variables ^ wanted.variables} | (running.withheld ^ wanted.withheld)
    return ", ".join(sorted(names)) or "a list of tools, `configure` or `entrypoint`,"
