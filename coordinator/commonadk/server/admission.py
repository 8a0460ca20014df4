"""Lets runs into the fleet: new ones, and those that are carried on."""

import asyncio
import contextlib
from functools import partial
from pathlib import Path

from commonadk.engine.state.records import Start
from commonadk.errors import CommonADKError, InvalidRequest
from commonadk.journal.claim import Claim
from commonadk.journal.journal import POLL_SECONDS, Journal
from commonadk.journal.storage import storage_of
from commonadk.pool.log import FleetLog
from commonadk.pool.pool import Pool
from commonadk.project.schemas.checker import SchemaChecker
from commonadk.project.state_folder import StateFolder
from commonadk.reporting.telemetry import Telemetry
from commonadk.toolbox.servers import Servers
from commonadk_protocol import clients, events, replies

from .capacity import Capacity
from .client_request import ClientRequest
from .execution import CREW, FleetServices, RunExecution, crew_of
from .monitoring import Metrics
from .planner import Planner, RunPlan
from .retention import Retention

_ASKED_FOR = {
    *("prompt", "agent", "session", "timeout", "output_schema", "history", "message_id", "traceparent"),
    *("user", "values", "state", "has_stand_ins", "served", *CREW),
}


class Admission:
    """Checks a request for a run, claims that run in the journal, and hands it to a RunExecution."""

    def __init__(
        self, root: Path, journal_url: str | None, planner: Planner, pool: Pool, log: FleetLog, is_lasting: bool
    ) -> None:
        """A fleet that `is_lasting` is one that others can find. Only that counts metrics, and takes runs over."""
        self.executions: set[RunExecution] = set()
        self.is_draining = False
        self._state = state = StateFolder(root)
        self._storage = partial(storage_of, state.folder, journal_url)
        self._storage()  # which raises if the URL is wrong, or its driver is missing
        servers = Servers(log.write, state.folder)
        self.services = FleetServices(
            *(planner, pool, log, Capacity(pool.width), Telemetry(partial(log.write, "otel")), servers),
            *(SchemaChecker(), state.folder, Metrics() if is_lasting else None, is_lasting and bool(journal_url)),
        )
        self._retention = Retention(state.folder, self._storage, log)
        self._journals: list[Journal] = []
        self._opening = asyncio.Lock()

    @property
    def queued(self) -> int:
        return len(self.services.capacity.queued)

    @property
    def is_journal_reachable(self) -> bool:
        return all(journal.is_reachable for journal in self._journals[-1:])

    def tick(self) -> None:
        self.services.capacity.tick()
        self.services.servers.tick()
        self._apply_retention()

    async def journal(self) -> Journal:
        if not (self._journals and self._journals[-1].storage.is_in_place):
            async with self._opening:
                if not (self._journals and self._journals[-1].storage.is_in_place):
                    self._state.create()
                    self._journals.append(await Journal.open(self._storage(), self.services.log.secrets))
                    self._apply_retention()
        return self._journals[-1]

    def stop_waiting(self) -> None:
        """For a journal that has gone away."""
        for journal in self._journals:
            journal.ownership.is_patient = False

    async def close(self) -> None:
        await self.services.servers.close()
        self.services.checker.close()
        for journal in self._journals:
            await journal.close()
        await asyncio.to_thread(self.services.telemetry.close)

    async def serve(self, request: clients.StartRun | clients.ResumeRun, client: ClientRequest) -> replies.RunOutcome:
        if request.type == "resume_run":
            claim, seen = await self._take_over(journal := await self.journal(), request, client)
            return await self._execute(RunExecution(self.services, journal, claim, request, client, None), seen)
        plan, journal = self._check(request), await self.journal()
        await journal.check_project(plan.crew.project.config.name)  # before anything is written
        start = Start(**request.model_dump(include=_ASKED_FOR))
        start.keeps_requests, start.addresses = plan.crew.keeps_requests, plan.addresses or None
        start.is_unattended = request.detach or request.served or bool(request.message_id)
        claim = journal.add(start, request.key, [each.file for each in request.files])
        request.files = []  # the journal has them
        client.hold_events()
        claim.on_written = partial(client.accept, claim.run_state.run_id)
        return await self._execute(RunExecution(self.services, journal, claim, request, client, plan))

    async def adopt(self, run_id: str, client: ClientRequest) -> None:
        """Carry a run on with no client, unless another coordinator is quicker."""
        journal, request = await self.journal(), clients.ResumeRun(id=0, run_id=run_id)
        if claim := await journal.claim(run_id, partial(self._learn_secrets, request)):
            self.services.log.write("coordinator", f"taking run {run_id} over", run_id=run_id)
            if self.services.metrics:
                self.services.metrics.taken_over()
            await self._execute(RunExecution(self.services, journal, claim, request, client, None))

    async def _execute(self, execution: RunExecution, seen: int = 0) -> replies.RunOutcome:
        self.executions.add(execution)
        try:
            return await execution.execute(seen)
        finally:
            self.executions.remove(execution)

    def _check(self, request: clients.StartRun) -> RunPlan:
        if not request.prompt.strip():
            raise InvalidRequest("the prompt is empty")
        if request.history is None and request.session is not None and not request.session.strip():
            # As from an unset variable. Everybody with that slip would share it.
            raise InvalidRequest("the session's id is empty")
        if request.user is not None and not request.user.strip():
            raise InvalidRequest("the user's name is empty")
        if request.timeout is not None and not 0 < request.timeout < float("inf"):
            raise InvalidRequest("the timeout must be a positive number of seconds")
        return self.services.planner.plan(request)  # which also tells the journal what is secret

    async def _take_over(
        self, journal: Journal, request: clients.ResumeRun, client: ClientRequest
    ) -> tuple[Claim, int]:
        """Returns the claim, and the `seq` of the last stored event that the client was sent while it waited."""

        run, seen = await journal.find(request.run_id), 0

        async def follow() -> None:
            nonlocal seen
            is_first = not seen
            async with contextlib.aclosing(journal.follow(run.id)) as stream:
                async for event, is_past in stream:
                    is_ending = isinstance(event, events.RunFinished | events.RunError)
                    if not (is_ending or (event.is_stored and event.seq <= seen)):
                        seen = event.seq if event.is_stored else seen
                        client.event(event, past=is_past and is_first)

        client.accept(run.id)
        while True:
            is_for_others = self.is_draining and run.status == "running" and run.is_unattended
            if not is_for_others and (claim := await journal.claim(run.id, partial(self._learn_secrets, request))):
                return claim, seen
            client.send(replies.Notice(f"run {run.id} is in progress; waiting for it", standing=True))
            request.retry = False  # if the other client's run fails, report that and do not run it again
            await client.unless_stopped(journal.until_free(run.id) if request.decision else follow())
            if self.is_draining:
                await client.unless_stopped(asyncio.sleep(POLL_SECONDS))
                run = await journal.find(run.id)

    def _learn_secrets(self, request: clients.ResumeRun, start: Start) -> None:
        with contextlib.suppress(CommonADKError):  # a run that has ended can be reported without its project
            self.services.planner.plan(crew_of(request, start))

    def _apply_retention(self) -> None:
        if self._journals and (config := self.services.planner.config):
            self._retention.apply(config.retention_days)
