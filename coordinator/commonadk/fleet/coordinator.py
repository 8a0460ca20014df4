"""Answers clients: takes their requests off the socket, and sends back notices, events and one ending."""

import asyncio
import contextlib
import os
import traceback
import uuid
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from commonadk_protocol import codec, events
from commonadk_protocol import messages as m
from commonadk_protocol.link import HEARTBEAT_SECONDS, Router

from ..errors import CommonADKError, FleetError, InvalidRequest, RunFailed, ValidationError
from ..runs.recorder import Recorder
from ..runs.run import Conversation, Run
from ..runs.sessions import Sessions
from .log import FleetLog
from .planner import Planner
from .pool import Pool, only_frame

MAX_ACTIVE_RUNS = 1_024
MAX_QUEUED_RUNS = 10_000

Say = Callable[..., None]


class Coordinator:
    def __init__(
        self, root: Path, clients_at: str, workers_at: str, log: FleetLog, target: str | None, scripted: str | None
    ) -> None:
        self._log = log
        self._defaults = {"target": target, "scripted": scripted}
        self._pool = Pool(workers_at, log)
        self._planner = Planner(root, log.secrets, target, scripted, self._pool.retire_unwanted)
        self._sessions = Sessions()
        self._router = Router(clients_at, self._receive, self._lost)
        self._requests: defaultdict[bytes, dict[int, asyncio.Task[None]]] = defaultdict(dict)  # by client
        self._active = asyncio.Semaphore(MAX_ACTIVE_RUNS)
        self._runs = 0
        self._closing = False
        self._ticking = asyncio.create_task(self._tick())

    async def close(self) -> None:
        self._closing = True
        tasks = [task for requests in self._requests.values() for task in requests.values()]
        for task in tasks:
            _cancel(task, "the fleet was shut down")
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._pool.close()
        self._ticking.cancel()
        self._router.close()

    async def _tick(self) -> None:
        heartbeat = m.encode(m.Heartbeat())
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            self._pool.tick()
            for client in self._requests:  # a failed send is also how a dead client is noticed
                self._router.send(client, heartbeat)

    def _receive(self, client: bytes, frames: list[bytes]) -> None:
        try:
            request = m.decode_from_client(only_frame(frames))
            running = self._requests.get(client, {}).get(request.id)
            if running and not isinstance(request, m.Cancel):
                raise codec.ProtocolError(f"request {request.id} is already open")
        except codec.ProtocolError as error:
            self._router.send(client, m.encode(m.Refused(reason=str(error))))
            return
        if not isinstance(request, m.Cancel):
            self._open(client, request)
        elif running:  # else it crossed the request's ending on the wire
            _cancel(running, "the run was cancelled")

    def _lost(self, client: bytes, reason: str) -> None:
        for task in self._requests.get(client, {}).values():
            _cancel(task, f"the client {reason}")

    def _open(self, client: bytes, request: m.Prepare | m.StartRun | m.Status) -> None:
        def say(kind: str, /, **fields: Any) -> None:
            self._router.send(client, codec.pack({"type": kind, "id": request.id, **fields}))

        def end(task: asyncio.Task[Any]) -> None:
            del self._requests[client][request.id]
            if not self._requests[client]:
                del self._requests[client]
            try:
                say("done", result=task.result())
            except asyncio.CancelledError as cancelled:
                say("failed", kind="Cancelled", message=str(cancelled))
            except Exception as error:
                say("failed", **self._describe(error))

        task = self._requests[client][request.id] = asyncio.create_task(self._serve(request, say))
        task.add_done_callback(end)

    def _describe(self, error: Exception) -> dict[str, Any]:
        mask = self._log.secrets.mask
        if isinstance(error, ValidationError):
            return {"kind": "ValidationError", "message": "", "errors": error.errors}
        if isinstance(error, CommonADKError):
            return {"kind": type(error).__name__, "message": mask(str(error))}
        self._log.write("coordinator", "".join(traceback.format_exception(error)))
        return {"kind": "FleetError", "message": mask(f"the coordinator failed with {error!r}; see `commonadk logs`")}

    async def _serve(self, request: m.Prepare | m.StartRun | m.Status, say: Say) -> Any:
        if isinstance(request, m.Status):
            own = {"pid": os.getpid(), "runs": self._runs, **self._defaults}
            return {"coordinator": own, "workers": self._pool.status()}
        if self._closing:
            raise FleetError("the fleet is shutting down")
        if isinstance(request, m.Prepare):
            return await self._prepare(request, say)
        if self._runs >= MAX_ACTIVE_RUNS + MAX_QUEUED_RUNS:
            raise FleetError(f"the fleet is full: {MAX_ACTIVE_RUNS:,} runs are going and {MAX_QUEUED_RUNS:,} wait")
        self._runs += 1
        try:
            return await self._run(request, say)
        finally:
            self._runs -= 1

    async def _prepare(self, request: m.Prepare, say: Say) -> None:
        plan = self._planner.plan(request)
        specs, warnings = plan.workers(None)
        async with self._pool.lease(specs, _tell(say, plan.notices, warnings)):
            pass

    async def _run(self, request: m.StartRun, say: Say) -> Any:
        if not request.prompt.strip():
            raise InvalidRequest("the prompt is empty")
        if request.timeout is not None and not 0 < request.timeout < float("inf"):
            raise InvalidRequest("the timeout must be a positive number of seconds")

        def send_event(event: events.Event) -> None:
            say("event", event=events.to_wire(event))
            if isinstance(event, events.RunError):
                self._log.write("coordinator", f"run {event.run_id} ended: {event.message}")

        name = request.session if request.history is None else None
        if self._sessions.is_busy(name):
            say("notice", text=f"waiting for the run in progress on session {request.session}")
        # Only whole runs queue. Their delegates never do, so a waiting caller cannot starve them.
        async with self._sessions.hold(name) as session, self._active:
            plan = self._planner.plan(request)
            project, before = plan.crew.project, session.conversation
            last = before.agent if before and before.agent in project.agents else None
            start = Conversation(
                request.agent or last or project.entry, before.entries if before else request.history or []
            )
            specs, warnings = plan.workers(start.agent)
            tell = _tell(say, plan.notices, warnings)
            async with self._pool.lease(specs, tell) as workers:
                recorder = Recorder(uuid.uuid4().hex, send_event, tell, self._log.secrets, request.deltas)
                run = Run(plan.crew, workers, recorder)
                with contextlib.suppress(RunFailed):  # its run_error has said it
                    session.conversation = await run.execute(start, request.prompt, request.session, request.timeout)
        if request.history is None or session.conversation is None:
            return None
        return [entry.model_dump() for entry in session.conversation.entries[len(request.history) :]]


def _tell(say: Say, notices: list[str], warnings: list[str]) -> Callable[[str], None]:
    """Send these notices now, and return the means to send more."""
    for text in *notices, *(f"warning: {warning}" for warning in warnings):
        say("notice", text=text, standing=True)
    return lambda text: say("notice", text=text)


def _cancel(task: asyncio.Task[None], why: str) -> None:
    if not task.cancelling():
        task.cancel(why)
