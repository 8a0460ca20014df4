"""Answers clients: takes their requests off the socket, and sends back notices, events and one ending."""

import asyncio
import os
import traceback
from collections import defaultdict
from pathlib import Path
from typing import Any

from commonadk.engine.services import ToolFailed
from commonadk.errors import CommonADKError, FleetError, ValidationError
from commonadk.pool.log import FleetLog
from commonadk.pool.pool import Pool
from commonadk.project.state_folder import StateFolder
from commonadk_protocol import clients, codec, replies
from commonadk_protocol import messages as m
from commonadk_protocol.link import HEARTBEAT_SECONDS, Router

from .admission import Admission
from .client_request import ClientRequest, Stopped
from .planner import Planner

Request = clients.Prepare | clients.StartRun | clients.ResumeRun | clients.Status | clients.Hold


class Coordinator:
    """The top of the coordinator's process. It owns the pool and the journal, and serves each request in a task.

    `defaults` holds the `target`, `scripted`, `pins` and `locked` of new runs that give none, and any `listen` and
    `ray` for other machines.
    """

    def __init__(self, root: Path, clients_at: str, workers_at: str, log: FleetLog, defaults: dict[str, Any]) -> None:
        self._log = log
        self._defaults: dict[str, Any] = {"target": None, "scripted": None, "pins": [], "locked": False, **defaults}
        listen, ray = self._defaults.pop("listen", None), self._defaults.pop("ray", None)
        self._pool = pool = Pool(workers_at, log)
        if listen or ray:
            from commonadk.pool.hosts.listener import Listener
            from commonadk.pool.hosts.ray_placer import RayPlacer

            pool.hosts = Listener(listen or "tcp://*:0", StateFolder(root).folder, log, pool.rebalance)
            pool.ray = RayPlacer(ray, pool.hosts, log) if ray else None
        self._planner = Planner(root, log.secrets, self._pool)
        self._admission = Admission(root, self._planner, self._pool, log)
        self._router = Router(clients_at, self._receive, self._lost)
        self._unanswered: defaultdict[bytes, dict[int, ClientRequest]] = defaultdict(dict)  # by identity and id
        self._answering: dict[ClientRequest, asyncio.Task[None]] = {}
        self._closing = False
        self._servers = 0
        self._ticking = asyncio.create_task(self._tick())

    @property
    def is_idle(self) -> bool:
        return not self._answering

    async def close(self) -> None:
        self._closing = True
        for client in self._answering:
            client.stop("the fleet was shut down", resumable=True)
        await asyncio.gather(*self._answering.values())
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
            for identity in self._unanswered:  # a failed send is also how a dead client is noticed
                self._router.send(identity, heartbeat)

    def _receive(self, identity: bytes, frames: list[bytes]) -> None:
        try:
            for request in clients.decode_from_client(codec.only_frame(frames)):
                self._take(identity, request)
        except codec.ProtocolError as error:
            self._router.send(identity, m.encode(m.Refused(reason=str(error))))

    def _take(self, identity: bytes, request: clients.FromClient) -> None:
        client = self._unanswered.get(identity, {}).get(request.id)
        if not isinstance(request, clients.Cancel | clients.Result):
            if client:
                raise codec.ProtocolError(f"request {request.id} is already open")
            self._open(identity, request)
        elif client and isinstance(request, clients.Result):
            client.callbacks.receive(request)
        elif client and isinstance(request, clients.Cancel):  # else it crossed the request's ending on the wire
            client.stop(
                "the run was interrupted" if request.resumable else "the run was cancelled",
                request.resumable,
            )

    def _lost(self, identity: bytes, reason: str) -> None:
        for client in self._unanswered.get(identity, {}).values():
            client.stop(f"the client {reason}", resumable=True)

    def _open(self, identity: bytes, request: Request) -> None:
        number = request.id  # a detached run outlives its request, so the functions below must not hold that

        def forget() -> None:
            del self._unanswered[identity][number]
            if not self._unanswered[identity]:
                del self._unanswered[identity]

        def send(reply: replies.Reply) -> None:
            self._router.send(identity, replies.encode(number, reply), may_wait=isinstance(reply, replies.RunEvent))

        client = ClientRequest(send, forget, request.types if isinstance(request, clients.RunRequest) else ())
        self._unanswered[identity][number] = client
        self._answering[client] = asyncio.create_task(self._answer(request, client))

    async def _answer(self, request: Request, client: ClientRequest) -> None:
        try:
            client.answer(replies.Done(await self._serve(request, client)))
        except Exception as error:
            failed = self._describe(error)
            if client.resumable:
                failed.resumable = True
                self._log.write("coordinator", f"a run was interrupted: {failed.message}")
            client.answer(failed)
        finally:
            del self._answering[client]

    def _describe(self, error: Exception) -> replies.Failed:
        mask = self._log.secrets.mask
        if isinstance(error, Stopped):
            return replies.Failed("FleetError" if error.resumable else "Cancelled", str(error))
        if isinstance(error, ValidationError):
            return replies.Failed("ValidationError", "", errors=error.errors)
        if isinstance(error, CommonADKError):
            return replies.Failed(type(error).__name__, mask(str(error)))
        self._log.write("coordinator", "".join(traceback.format_exception(error)))
        return replies.Failed("FleetError", mask(f"the coordinator failed with {error!r}; see `commonadk logs`"))

    async def _serve(self, request: Request, client: ClientRequest) -> replies.RunOutcome | replies.FleetStatus | None:
        if isinstance(request, clients.Status):
            return self._status()
        if self._closing:
            raise FleetError("the fleet is shutting down")
        if isinstance(request, clients.Hold):
            await client.unless_stopped(self._hold())
            return None
        if not isinstance(request, clients.ResumeRun):
            unset = {name: value for name, value in self._defaults.items() if not getattr(request, name)}
            request = request.model_copy(update=unset)
        if isinstance(request, clients.Prepare):
            await client.unless_stopped(self._prepare(request, client))
            return None
        return await self._admission.serve(request, client)

    def _status(self) -> replies.FleetStatus:
        hosts, ray, defaults = self._pool.hosts, self._pool.ray, self._defaults
        own = replies.CoordinatorStatus(
            pid=os.getpid(),
            runs=self._admission.runs,
            queued=self._admission.queued,
            target=defaults["target"],
            scripted=defaults["scripted"],
            pins=defaults["pins"],
            locked=defaults["locked"],
            servers=self._servers,
            listen=hosts.address if hosts else None,
            ray=ray.address if ray else None,
        )
        return replies.FleetStatus(coordinator=own, workers=self._pool.status(), hosts=hosts.status() if hosts else [])

    async def _hold(self) -> None:
        self._servers += 1
        try:
            await asyncio.Event().wait()
        finally:
            self._servers -= 1

    async def _prepare(self, request: clients.Prepare, client: ClientRequest) -> None:
        plan = self._planner.plan(request)
        specs, warnings = plan.workers(None)
        client.standing_notices(plan.notices, warnings)
        self._admission.journal()
        await self._pool.prepare(specs, client.notice, plan.crew.project.config.limits.timeout)
        for member in map(plan.crew.member, specs):
            try:
                for tool in (tool for tool in member.tools.values() if tool.server):
                    await self._admission.servers.describe(tool, client.notice)
            except ToolFailed as error:  # it may be back by the time of a run
                client.notice(self._log.secrets.mask(f"warning: agent {member.name}: {error}"))
