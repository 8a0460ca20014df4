"""All of a fleet's workers: which serves which run, and when one has gone stale."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from commonadk_protocol import messages as m
from commonadk_protocol.codec import ProtocolError
from commonadk_protocol.link import Router

from ..errors import FleetError, ValidationError
from ..project.project import Project
from .lease import Lease
from .log import FleetLog
from .parent import Parent
from .spec import WorkerSpec
from .supervisor import Supervisor
from .worker import Worker


class Pool:
    def __init__(self, address: str, log: FleetLog) -> None:
        self._address = address
        self._log = log
        self._router = Router(address, self._receive, self._lost)
        self._supervisors: list[Supervisor] = []
        self._parents: dict[Hashable, Parent] = {}
        self._leaving: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def lease(self, specs: Mapping[str, WorkerSpec], tell: Callable[[str], None]) -> AsyncIterator[Lease]:
        """Start what these agents need, all at once, and raise unless every one of them can run."""
        distinct = {id(spec): spec for spec in specs.values()}  # a hash would go through all its agents
        held: set[Supervisor] = set()

        def hold(supervisor: Supervisor) -> Supervisor:
            if supervisor not in held:
                held.add(supervisor)
                supervisor.users += 1
                supervisor.listeners.append(tell)
            return supervisor

        try:
            found = {key: hold(self._supervisor(spec, tell)) for key, spec in distinct.items()}
            lease = Lease({agent: found[id(spec)] for agent, spec in specs.items()}, lambda s: hold(self._spare(s)))
            await self._check(lease)
            yield lease
        finally:
            for supervisor in held:
                supervisor.users -= 1
                supervisor.listeners.remove(tell)
            self._stop_retired()

    def retire_unwanted(self, project: Project) -> None:
        for supervisor in self._supervisors:
            supervisor.retired |= bool(supervisor.spec.suits and not supervisor.spec.suits(project))
        self._stop_retired()

    def tick(self) -> None:
        for supervisor in list(self._supervisors):
            supervisor.tick()

    def status(self) -> list[dict[str, Any]]:
        rows = []
        for supervisor in self._supervisors:
            worker = supervisor.worker
            rows.append(
                {
                    "runtime": supervisor.spec.runtime.name,
                    "sdk_version": worker and worker.ready and worker.ready.sdk_version,
                    "pid": worker and worker.pid,
                    "state": "spare" if supervisor.spare_of else "retiring" if supervisor.retired else supervisor.state,
                    "agents": supervisor.spec.agents,
                    "turns": len(worker.turns) if worker else 0,
                }
            )
        return sorted(rows, key=lambda row: (row["runtime"], row["state"] in ("retiring", "spare")))

    async def close(self) -> None:
        for supervisor in self._supervisors:
            _stop(supervisor)
        await asyncio.gather(*(supervisor.task for supervisor in self._supervisors), return_exceptions=True)
        await asyncio.gather(*self._leaving)
        self._router.close()

    def _supervisor(self, spec: WorkerSpec, tell: Callable[[str], None]) -> Supervisor:
        for supervisor in self._supervisors:
            if supervisor.retired or supervisor.spec.role != spec.role:
                continue
            if not (change := _difference(supervisor, spec)):
                return supervisor
            supervisor.retired = True
            tell(f"{spec.runtime.name}: restarting its worker, as {change} changed")
        self._stop_retired()
        return self._start(spec)

    def _spare(self, usual: Supervisor) -> Supervisor:
        """A second worker, for turns that may be what kills the first. It ends with the last run that used it."""
        for supervisor in self._supervisors:
            if supervisor.spare_of is usual and supervisor.users and not supervisor.task.done():
                return supervisor
        spare = self._start(usual.spec)
        spare.spare_of, spare.retired = usual, True
        return spare

    def _start(self, spec: WorkerSpec) -> Supervisor:
        if spec.lineage not in self._parents:
            self._parents[spec.lineage] = Parent(self._address, partial(self._log.write, f"{spec.runtime.name}[-]"))
        (parent := self._parents[spec.lineage]).users += 1
        supervisor = Supervisor(spec, parent, lambda spec: Worker(spec, self._router.send, self._log))
        self._supervisors.append(supervisor)
        supervisor.task.add_done_callback(lambda _: self._forget(supervisor, parent))
        return supervisor

    def _forget(self, supervisor: Supervisor, parent: Parent) -> None:
        self._supervisors.remove(supervisor)
        parent.users -= 1
        if not parent.users:
            del self._parents[supervisor.spec.lineage]
            self._leaving.add(closing := asyncio.create_task(parent.close()))
            closing.add_done_callback(self._leaving.discard)

    async def _check(self, lease: Lease) -> None:
        problems: dict[str, None] = {}
        for agent, supervisor in lease.supervisors.items():
            if not supervisor.has_started:  # one that is being replaced delays only the turns that need it
                try:
                    await supervisor.ready_worker()
                except FleetError as error:
                    raise FleetError(f"agent {agent} ({supervisor.spec.runtime.name}): {error}") from None
            if (worker := supervisor.worker) and worker.ready and agent in worker.ready.broken:
                problems[self._log.secrets.mask(worker.ready.broken[agent])] = None
                supervisor.retired = True  # the fix may lie outside the files that are watched
        if problems:
            raise ValidationError(list(problems))

    def _stop_retired(self) -> None:
        for supervisor in self._supervisors:
            if supervisor.retired and not supervisor.users:
                _stop(supervisor)

    def _worker(self, identity: bytes) -> Worker | None:
        return next((s.worker for s in self._supervisors if s.worker and s.worker.identity == identity), None)

    def _receive(self, identity: bytes, frames: list[bytes]) -> None:
        worker = self._worker(identity)
        try:
            messages = m.decode_from_worker(only_frame(frames))
            if worker is None:
                raise ProtocolError("no running worker was given this identity")
        except ProtocolError as error:
            self._router.send(identity, m.encode(m.Refused(reason=str(error))))
            if worker:  # what it meant is lost, so its turns can no longer be trusted
                worker.kill(f"broke the protocol ({error})")
        else:
            for message in messages:
                worker.receive(message)

    def _lost(self, identity: bytes, reason: str) -> None:
        if worker := self._worker(identity):
            # Most likely it is dying. Give its exit status, which says more, a moment to arrive.
            asyncio.get_running_loop().call_later(1, worker.kill, reason)


def only_frame(frames: list[bytes]) -> bytes:
    if len(frames) != 1:
        raise ProtocolError(f"a message is one frame, not {len(frames)}")
    return frames[0]


def _stop(supervisor: Supervisor) -> None:
    if not supervisor.task.cancelling():  # a second cancellation would cut its shutdown short
        supervisor.task.cancel()


def _difference(supervisor: Supervisor, wanted: WorkerSpec) -> str | None:
    running = supervisor.spec
    if running == wanted:
        return supervisor.worker.sources.changed() if supervisor.worker else None
    if running.recipe != wanted.recipe:
        return "its lock" if running.runtime is wanted.runtime else "its plugin"
    names = {name for name, _ in running.variables ^ wanted.variables} | (running.withheld ^ wanted.withheld)
    return ", ".join(sorted(names)) or "a list of tools, or `configure`,"
