"""Answers clients: takes their requests off the socket, and sends back notices, events and one ending."""

import asyncio
import os
import traceback
from collections import defaultdict
from pathlib import Path
from typing import Any

from commonadk_protocol import clients, codec
from commonadk_protocol import messages as m
from commonadk_protocol.link import HEARTBEAT_SECONDS, Router

from ..errors import CommonADKError, FleetError, ValidationError
from ..runs.workers import ToolFailed
from .admission import Admission
from .job import Job, Stopped
from .log import FleetLog
from .planner import Planner
from .pool import Pool
from .state import State

Request = clients.Prepare | clients.StartRun | clients.ResumeRun | clients.Status | clients.Hold


class Coordinator:
    """`defaults` holds the `target`, `scripted`, `pins` and `locked` of new runs that give none, and any
    `listen` and `ray` for other machines.
    """

    def __init__(self, root: Path, clients_at: str, workers_at: str, log: FleetLog, defaults: dict[str, Any]) -> None:
        self._log = log
        self._defaults: dict[str, Any] = {"target": None, "scripted": None, "pins": [], "locked": False, **defaults}
        listen, ray = self._defaults.pop("listen", None), self._defaults.pop("ray", None)
        self._pool = pool = Pool(workers_at, log)
        if listen or ray:
            from .hosts.listener import Listener
            from .hosts.ray_placer import RayPlacer

            pool.hosts = Listener(listen or "tcp://*:0", State(root).folder, log, pool.restaff)
            pool.ray = RayPlacer(ray, pool.hosts, log) if ray else None
        self._planner = Planner(root, log.secrets, self._pool)
        self._admission = Admission(root, self._planner, self._pool, log)
        self._router = Router(clients_at, self._receive, self._lost)
        self._unanswered: defaultdict[bytes, dict[int, Job]] = defaultdict(dict)  # by client
        self._jobs: dict[Job, asyncio.Task[None]] = {}
        self._closing = False
        self._servers = 0
        self._ticking = asyncio.create_task(self._tick())

    @property
    def is_idle(self) -> bool:
        return not self._jobs

    async def close(self) -> None:
        self._closing = True
        for job in self._jobs:
            job.stop("the fleet was shut down", resumable=True)
        await asyncio.gather(*self._jobs.values())
        await asyncio.gather(self._pool.close(), self._admission.close())
        self._ticking.cancel()
        self._router.close()

    async def _tick(self) -> None:
        heartbeat = m.encode(m.Heartbeat())
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            self._router.keep_listening()
            self._pool.tick()
            self._admission.tick()
            for client in self._unanswered:  # a failed send is also how a dead client is noticed
                self._router.send(client, heartbeat)

    def _receive(self, client: bytes, frames: list[bytes]) -> None:
        try:
            for request in clients.decode_from_client(codec.only_frame(frames)):
                self._take(client, request)
        except codec.ProtocolError as error:
            self._router.send(client, m.encode(m.Refused(reason=str(error))))

    def _take(self, client: bytes, request: clients.FromClient) -> None:
        job = self._unanswered.get(client, {}).get(request.id)
        if not isinstance(request, clients.Cancel | clients.Result):
            if job:
                raise codec.ProtocolError(f"request {request.id} is already open")
            self._open(client, request)
        elif job and isinstance(request, clients.Result):
            job.callbacks.receive(request)
        elif job and isinstance(request, clients.Cancel):  # else it crossed the request's ending on the wire
            job.stop(
                "the run was interrupted" if request.resumable else "the run was cancelled",
                request.resumable,
            )

    def _lost(self, client: bytes, reason: str) -> None:
        for job in self._unanswered.get(client, {}).values():
            job.stop(f"the client {reason}", resumable=True)

    def _open(self, client: bytes, request: Request) -> None:
        number = request.id  # the job may linger, and must not hold the request

        def forget() -> None:
            del self._unanswered[client][number]
            if not self._unanswered[client]:
                del self._unanswered[client]

        def send(message: dict[str, Any]) -> None:
            self._router.send(client, codec.pack({"id": number, **message}), may_wait=message["type"] == "event")

        job = Job(send, forget, request.types if isinstance(request, clients.RunRequest) else ())
        self._unanswered[client][number] = job
        self._jobs[job] = asyncio.create_task(self._answer(request, job))

    async def _answer(self, request: Request, job: Job) -> None:
        try:
            job.answer("done", result=await self._serve(request, job))
        except Exception as error:
            failure = self._describe(error)
            if job.resumable:
                self._log.write("coordinator", f"a run was interrupted: {failure['message']}")
            job.answer("failed", resumable=job.resumable, **failure)
        finally:
            del self._jobs[job]

    def _describe(self, error: Exception) -> dict[str, Any]:
        mask = self._log.secrets.mask
        if isinstance(error, Stopped):
            return {"kind": "FleetError" if error.resumable else "Cancelled", "message": str(error)}
        if isinstance(error, ValidationError):
            return {"kind": "ValidationError", "message": "", "errors": error.errors}
        if isinstance(error, CommonADKError):
            return {"kind": type(error).__name__, "message": mask(str(error))}
        self._log.write("coordinator", "".join(traceback.format_exception(error)))
        return {"kind": "FleetError", "message": mask(f"the coordinator failed with {error!r}; see `commonadk logs`")}

    async def _serve(self, request: Request, job: Job) -> Any:
        if isinstance(request, clients.Status):
            own = {"pid": os.getpid(), "runs": self._admission.runs, "queued": self._admission.queued, **self._defaults}
            hosts, ray = self._pool.hosts, self._pool.ray
            own |= {"servers": self._servers, "listen": hosts and hosts.address, "ray": ray and ray.address}
            return {"coordinator": own, "workers": self._pool.status(), "hosts": hosts.status() if hosts else []}
        if self._closing:
            raise FleetError("the fleet is shutting down")
        if isinstance(request, clients.Hold):
            self._servers += 1
            try:
                return await job.unless_stopped(asyncio.Event().wait())
            finally:
                self._servers -= 1
        if not isinstance(request, clients.ResumeRun):
            unset = {name: value for name, value in self._defaults.items() if not getattr(request, name)}
            # A comparison says which version each of its runs has.
            request = request.model_copy(update=unset | ({"pins": request.pins} if request.everywhere else {}))
        if isinstance(request, clients.Prepare):
            return await job.unless_stopped(self._prepare(request, job))
        return await self._admission.serve(request, job)

    async def _prepare(self, request: clients.Prepare, job: Job) -> None:
        plan = self._planner.plan(request)
        specs, warnings = plan.workers(None)
        job.standing_notices(plan.notices, warnings)
        self._admission.journal()
        await self._pool.prepare(specs, job.notice, plan.crew.project.config.limits.timeout)
        for member in map(plan.crew.member, specs):
            try:
                for tool in (tool for tool in member.tools.values() if tool.server):
                    await self._admission.servers.describe(tool, job.notice)
            except ToolFailed as error:  # it may be back by the time of a run
                job.notice(self._log.secrets.mask(f"warning: agent {member.name}: {error}"))
