"""Lets runs into the fleet: new ones, and those that are carried on."""

import asyncio
import contextlib
from functools import partial
from pathlib import Path
from typing import Any

from commonadk_protocol import clients

from ..errors import CommonADKError, InvalidRequest
from ..journal.claim import Claim
from ..journal.journal import Journal
from ..project.checker import Checker
from ..runs.records import Start
from ..toolbox.servers import Servers
from .attempt import CREW, Attempt, Facilities, crew_of
from .capacity import Capacity
from .job import Job
from .log import FleetLog
from .planner import Plan, Planner
from .pool import Pool
from .state import State
from .telemetry import Telemetry

_ASKED_FOR = {"prompt", "agent", "session", "timeout", "output_schema", "history", "message_id", "traceparent", *CREW}


class Admission:
    def __init__(self, root: Path, planner: Planner, pool: Pool, log: FleetLog) -> None:
        self.runs = 0
        self._state = State(root)
        self.servers, telemetry = Servers(log.write), Telemetry(partial(log.write, "otel"))
        self._facilities = Facilities(
            planner, pool, log, Capacity(pool.width), telemetry, self.servers, Checker(), self._state.folder
        )
        self._journals: list[Journal] = []

    @property
    def queued(self) -> int:
        return len(self._facilities.capacity.queued)

    def tick(self) -> None:
        self._facilities.capacity.tick()

    def journal(self) -> Journal:
        if not (self._journals and self._journals[-1].is_in_place):
            self._state.create()
            self._journals.append(Journal(self._state.folder, self._facilities.log.secrets))
        return self._journals[-1]

    async def close(self) -> None:
        await self.servers.close()
        self._facilities.checker.close()
        for journal in self._journals:
            await journal.close()
        await asyncio.to_thread(self._facilities.telemetry.close)

    async def serve(self, request: clients.StartRun | clients.ResumeRun, job: Job) -> Any:
        self.runs += 1
        try:
            if request.type == "start_run":
                plan, journal = self._check(request), self.journal()
                claim = await journal.add(Start(**request.model_dump(include=_ASKED_FOR)), request.key)
                job.say("accepted", run_id=claim.progress.run_id)
            else:
                plan, journal = None, self.journal()
                claim = await self._take_over(journal, request, job)
            try:
                return await Attempt(self._facilities, journal, claim, request, job, plan).make()
            finally:
                await claim.release()
        finally:
            self.runs -= 1

    def _check(self, request: clients.StartRun) -> Plan:
        if not request.prompt.strip():
            raise InvalidRequest("the prompt is empty")
        if request.history is None and request.session is not None and not request.session.strip():
            raise InvalidRequest("the session's id is empty")  # as from an unset variable; strangers would share it
        if request.timeout is not None and not 0 < request.timeout < float("inf"):
            raise InvalidRequest("the timeout must be a positive number of seconds")
        return self._facilities.planner.plan(request)  # which also tells the journal what is secret

    async def _take_over(self, journal: Journal, request: clients.ResumeRun, job: Job) -> Claim:
        def learn_secrets(start: Start) -> None:
            with contextlib.suppress(CommonADKError):  # a run that has ended can be reported without its project
                self._facilities.planner.plan(crew_of(request, start))

        run_id = await journal.find(request.run_id)
        job.say("accepted", run_id=run_id)
        while not (claim := await journal.claim(run_id, learn_secrets)):
            job.say("notice", text=f"run {run_id} is in progress; waiting for it", standing=True)
            request.retry = False  # a failure that it has waited for is the result
            await job.unless_stopped(journal.until_free(run_id))
        return claim
