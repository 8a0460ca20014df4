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
from commonadk.project.files.sources import Sources
from commonadk.project.state_folder import StateFolder
from commonadk.project.variables.journal_url import without_login
from commonadk_protocol import clients, codec, replies
from commonadk_protocol import messages as m
from commonadk_protocol.link import HEARTBEAT_SECONDS, Router

from . import failover
from .admission import Admission
from .client_request import ClientRequest, Stopped
from .planner import Planner

Request = (
    clients.Prepare
    | clients.StartRun
    | clients.ResumeRun
    | clients.Status
    | clients.Hold
    | clients.Drain
    | clients.Metrics
)

_MAY_WAIT = (replies.RunEvent, replies.RunEvents)


class Coordinator:
    """The top of the coordinator's process. It owns the pool and the journal, and serves each request in a task.

    `defaults` holds the `target`, `scripted`, `pins` and `locked` of new runs that give none, and any `listen` and
    `ray` for other machines.
    """

    def __init__(
        self,
        root: Path,
        sockets: Path,
        log: FleetLog,
        defaults: dict[str, Any],
        journal_url: str | None,
        is_lasting: bool,
    ) -> None:
        clients_at, workers_at = f"ipc://{sockets}/clients", f"ipc://{sockets}/workers"
        self._log = log
        self._journal_name = journal_url and without_login(journal_url)
        self._defaults: dict[str, Any] = {"target": None, "scripted": None, "pins": [], "locked": False, **defaults}
        listen, ray = self._defaults.pop("listen", None), self._defaults.pop("ray", None)
        self._pool = pool = Pool(workers_at, log)
        if listen or ray:
            from commonadk.pool.hosts.listener import Listener
            from commonadk.pool.hosts.ray_placer import RayPlacer

            pool.hosts = Listener(listen or "tcp://*:0", StateFolder(root).folder, log, pool.rebalance)
            pool.ray = RayPlacer(ray, pool.hosts, log) if ray else None
        self._planner = Planner(root, log.secrets, self._pool)
        self._admission = Admission(root, journal_url, self._planner, self._pool, log, is_lasting)
        self._router = Router(clients_at, self._receive, self._lost)
        self._unanswered: defaultdict[bytes, dict[int, ClientRequest]] = defaultdict(dict)  # by identity and id
        self._answering: dict[ClientRequest, asyncio.Task[Any]] = {}
        self._closing = False
        self._servers = 0
        self._ticking = asyncio.create_task(self._tick())
        self._adopting: asyncio.Task[None] | None = None
        if self._admission.services.has_failover:
            self._adopting = asyncio.create_task(failover.adopt(self._admission.journal, self._adopt))

    @property
    def is_idle(self) -> bool:
        return not self._answering

    async def close(self) -> None:
        self._closing = True
        self._stop_adopting()
        self._admission.stop_waiting()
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
            for identity, requests in self._unanswered.items():
                self._router.send(identity, heartbeat)  # a failed send is also how a dead client is noticed
                for client in requests.values():
                    client.send_events()

    def _receive(self, identity: bytes, frames: list[bytes]) -> None:
        Sources.doubt()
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
        elif client and isinstance(request, clients.Cancel) and request.leaves:
            client.leave("the run was interrupted")
        elif client and isinstance(request, clients.Cancel):  # else it crossed the request's ending on the wire
            client.is_to_rest = request.resumable
            client.stop("the run was interrupted" if request.resumable else "the run was cancelled", request.resumable)

    def _lost(self, identity: bytes, reason: str) -> None:
        for client in [*self._unanswered.get(identity, {}).values()]:
            client.leave(f"the client {reason}")

    def _open(self, identity: bytes, request: Request) -> None:
        number = request.id  # a detached run outlives its request, so the functions below must not hold that

        def forget() -> None:
            del self._unanswered[identity][number]
            if not self._unanswered[identity]:
                del self._unanswered[identity]

        def send(reply: replies.Reply) -> None:
            self._router.send(identity, replies.encode(number, reply), may_wait=isinstance(reply, _MAY_WAIT))

        of_run = (request.types, request.in_bulk) if isinstance(request, clients.RunRequest) else ((), False)
        client = ClientRequest(send, forget, *of_run)
        self._unanswered[identity][number] = client
        self._answering[client] = asyncio.create_task(self._answer(request, client))

    async def _answer(self, request: Request, client: ClientRequest) -> None:
        try:
            client.answer(replies.Done(await self._serve(request, client)))
        except Exception as error:
            failed = self._describe(error)
            if client.resumable:
                failed.resumable = True
                self._log.write("coordinator", f"a run was interrupted: {failed.message}", run_id=client.run_id)
            client.answer(failed)
        finally:
            del self._answering[client]

    def _adopt(self, run_id: str) -> "asyncio.Task[bool]":
        async def carry_on() -> bool:
            try:
                await self._admission.adopt(run_id, client)
            except Exception as error:
                failed = self._describe(error)
                cause = failed.message or "; ".join(failed.errors)
                self._log.write("coordinator", f"run {run_id} cannot go on here: {cause}", run_id=run_id)
                return False
            finally:
                del self._answering[client]
            return True

        Sources.doubt()
        task = self._answering[client := ClientRequest.of_nobody()] = asyncio.create_task(carry_on())
        return task

    def _stop_adopting(self) -> None:
        if self._adopting:
            self._adopting.cancel()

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

    async def _serve(
        self, request: Request, client: ClientRequest
    ) -> replies.RunOutcome | replies.FleetStatus | str | None:
        if isinstance(request, clients.Status):
            return self._status()
        if isinstance(request, clients.Metrics):
            return metrics.text(self._status()) if (metrics := self._admission.services.metrics) else ""
        if isinstance(request, clients.Drain):
            self._stop_adopting()
            self._admission.is_draining = self._admission.services.has_failover
            await client.unless_stopped(failover.hand_over(self._admission.executions, request.seconds))
            return None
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
            runs=len(self._admission.executions),
            queued=self._admission.queued,
            target=defaults["target"],
            scripted=defaults["scripted"],
            pins=defaults["pins"],
            locked=defaults["locked"],
            servers=self._servers,
            listen=hosts.address if hosts else None,
            ray=ray.address if ray else None,
            journal=self._journal_name,
            journal_is_reachable=self._admission.is_journal_reachable,
            draining=self._admission.is_draining,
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
        await (await self._admission.journal()).check_project(plan.crew.project.config.name)
        await self._pool.prepare(specs, client.notice, plan.crew.project.config.limits.timeout)
        for member in map(plan.crew.member, specs):
            try:
                for tool in (tool for tool in member.tools.values() if tool.server):
                    await self._admission.services.servers.describe(tool, None, client.notice)
            except ToolFailed as error:  # it may be back by the time of a run
                client.notice(self._log.secrets.mask(f"warning: agent {member.name}: {error}"))
