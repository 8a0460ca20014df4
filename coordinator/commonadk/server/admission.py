"""Lets runs into the fleet: new ones, and those that are carried on."""

import asyncio
import contextlib
from functools import partial
from pathlib import Path

from commonadk.engine.state.records import Start
from commonadk.errors import CommonADKError, InvalidRequest
from commonadk.journal.claim import Claim
from commonadk.journal.journal import Journal
from commonadk.pool.log import FleetLog
from commonadk.pool.pool import Pool
from commonadk.project.schemas.checker import SchemaChecker
from commonadk.project.state_folder import StateFolder
from commonadk.reporting.telemetry import Telemetry
from commonadk.toolbox.servers import Servers
from commonadk_protocol import clients, replies

from .capacity import Capacity
from .client_request import ClientRequest
from .execution import CREW, FleetServices, RunExecution, crew_of
from .planner import Planner, RunPlan

_ASKED_FOR = {"prompt", "agent", "session", "timeout", "output_schema", "history", "message_id", "traceparent", *CREW}
_OF_CONTEXT = {"user", "values", "state"}


class Admission:
    """Checks a request for a run, claims that run in the journal, and hands it to a RunExecution."""

    def __init__(self, root: Path, planner: Planner, pool: Pool, log: FleetLog) -> None:
        self.runs = 0
        self._state = StateFolder(root)
        self.servers, telemetry = Servers(log.write), Telemetry(partial(log.write, "otel"))
        self._services = FleetServices(
            planner, pool, log, Capacity(pool.width), telemetry, self.servers, SchemaChecker(), self._state.folder
        )
        self._journals: list[Journal] = []

    @property
    def queued(self) -> int:
        return len(self._services.capacity.queued)

    def tick(self) -> None:
        self._services.capacity.tick()

    def journal(self) -> Journal:
        if not (self._journals and self._journals[-1].is_in_place):
            self._state.create()
            self._journals.append(Journal(self._state.folder, self._services.log.secrets))
        return self._journals[-1]

    async def close(self) -> None:
        await self.servers.close()
        self._services.checker.close()
        for journal in self._journals:
            await journal.close()
        await asyncio.to_thread(self._services.telemetry.close)

    async def serve(self, request: clients.StartRun | clients.ResumeRun, client: ClientRequest) -> replies.RunOutcome:
        self.runs += 1
        try:
            if request.type == "start_run":
                plan, journal = self._check(request), self.journal()
                start = Start(**request.model_dump(include={*_ASKED_FOR, *_OF_CONTEXT, "has_stand_ins"}))
                start.keeps_requests, start.addresses = plan.crew.keeps_requests, plan.addresses or None
                claim = await journal.add(start, request.key, [each.file for each in request.files])
                request.files = []  # the journal has them
                client.send(replies.Accepted(claim.run_state.run_id))
            else:
                plan, journal = None, self.journal()
                claim = await self._take_over(journal, request, client)
            try:
                return await RunExecution(self._services, journal, claim, request, client, plan).execute()
            finally:
                await claim.release()
        finally:
            self.runs -= 1

    def _check(self, request: clients.StartRun) -> RunPlan:
        if not request.prompt.strip():
            raise InvalidRequest("the prompt is empty")
        if request.history is None and request.session is not None and not request.session.strip():
            raise InvalidRequest(
                "the session's id is empty"
            )  # as from an unset variable; everybody with that slip would share it
        if request.user is not None and not request.user.strip():
            raise InvalidRequest("the user's name is empty")
        if request.timeout is not None and not 0 < request.timeout < float("inf"):
            raise InvalidRequest("the timeout must be a positive number of seconds")
        return self._services.planner.plan(request)  # which also tells the journal what is secret

    async def _take_over(self, journal: Journal, request: clients.ResumeRun, client: ClientRequest) -> Claim:
        def learn_secrets(start: Start) -> None:
            with contextlib.suppress(CommonADKError):  # a run that has ended can be reported without its project
                self._services.planner.plan(crew_of(request, start))

        run_id = await journal.find(request.run_id)
        client.send(replies.Accepted(run_id))
        while not (claim := await journal.claim(run_id, learn_secrets)):
            client.send(replies.Notice(f"run {run_id} is in progress; waiting for it", standing=True))
            request.retry = False  # if the other client's run fails, report that and do not run it again
            await client.unless_stopped(journal.until_free(run_id))
        return claim
