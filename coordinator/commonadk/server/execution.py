"""Executes one run, new or resumed: its wait in the queue, its workers, and its ending."""

import contextlib
import time
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from commonadk.engine.people import requests
from commonadk.engine.run import Ending, Run
from commonadk.engine.state import effects, files
from commonadk.engine.state.recorder import Recorder
from commonadk.engine.state.records import ENDED, Start
from commonadk.engine.state.reopening import before_failure, reopen
from commonadk.engine.turns.remote import cancel_leftovers
from commonadk.errors import CommonADKError, InvalidRequest, JournalError
from commonadk.journal.claim import Claim
from commonadk.journal.journal import Journal
from commonadk.journal.ownership import TAKEN_OVER
from commonadk.pool.log import FleetLog
from commonadk.pool.pool import Pool
from commonadk.pool.spec import WorkerSpec
from commonadk.project.files.sources import Sources
from commonadk.project.schemas.checker import SchemaChecker
from commonadk.remote.agents import A2ARemotes
from commonadk.reporting.telemetry import Telemetry
from commonadk.toolbox.servers import Servers
from commonadk.toolbox.tools import Tools
from commonadk_protocol import clients, events, replies

from .capacity import Capacity, Ticket
from .client_request import ClientRequest, Stopped
from .monitoring import Metrics, log_event
from .planner import Planner, RunPlan
from .sessions import join_session

if TYPE_CHECKING:
    from commonadk.reporting.spans import RunSpans

CREW = ("target", "everywhere", "pins", "locked", "model", "scripted", "project")
_MOVED_ON = "run {0.run_id} cannot go on, as session {0.start.session} has had a later run; ask again there"
_REMOTES = A2ARemotes()


@dataclass(frozen=True)
class FleetServices:
    """What all the runs of a fleet share."""

    planner: Planner
    pool: Pool
    log: FleetLog
    capacity: Capacity
    telemetry: Telemetry
    servers: Servers
    checker: SchemaChecker
    state: Path
    metrics: Metrics | None
    has_failover: bool
    """Whether this coordinator carries on the unattended runs of a shared journal."""


def crew_of(request: clients.CrewRequest, start: Start) -> clients.CrewRequest:
    """A run goes on as it began, apart from what the request itself names."""
    return request.model_copy(update={name: getattr(request, name) or getattr(start, name) for name in CREW})


class Phase(Enum):
    """How far an execution has got. That decides what becomes of a run that is then refused, as for a missing key.

    | phase    | next              | a run that is refused now                                  |
    |----------|-------------------|------------------------------------------------------------|
    | CHECKING | QUEUED, STARTING  | is not kept, and the client is told                        |
    | QUEUED   | DEQUEUED          | the same; but if it is detached, it is kept as failed      |
    | STARTING | RUNNING           | as when QUEUED                                             |
    | DEQUEUED | QUEUED, RUNNING   | is kept as interrupted, so a bad edit empties no queue     |
    | RUNNING  |                   | is kept as interrupted                                     |

    A run that was to be resumed is never discarded: it stays as it was.
    """

    CHECKING = auto()
    QUEUED = auto()
    """It waits for an earlier run of its session, or for a place on a runtime."""
    STARTING = auto()
    """It has had no wait, and its workers are starting."""
    DEQUEUED = auto()
    """Its wait is over. It is planned anew, and its workers start."""
    RUNNING = auto()


class RunExecution:
    """Takes a run that this coordinator has claimed through the queue and the engine, to an ending that is on disk."""

    def __init__(
        self,
        services: FleetServices,
        journal: Journal,
        claim: Claim,
        request: clients.StartRun | clients.ResumeRun,
        client: ClientRequest,
        plan: RunPlan | None,
    ) -> None:
        self._plan = plan
        self._services = services
        self._journal = journal
        self._claim = claim
        self._run_state = claim.run_state
        self._request = request
        self._client = client
        self._decision = request.decision if request.type == "resume_run" else None
        self._is_retry = request.type == "resume_run" and request.retry and claim.run_state.status == "failed"
        self._recorder = Recorder(claim.run_state, services.log.secrets, self._publish, client.notice, request.deltas)
        self._spans: RunSpans | None = None
        self._phase = Phase.CHECKING
        self._was_cancelled_by_command = False
        self._asked_at = time.monotonic()
        claim.on_cancel, claim.on_followed = self._cancel_by_command, self._relay_live_events
        claim.on_lost = partial(client.stop, TAKEN_OVER, resumable=True)

    @property
    def is_unattended(self) -> bool:
        return self._services.has_failover and self._claim.unsaved.is_unattended and not self._claim.released.is_set()

    @property
    def is_queued(self) -> bool:
        return self._phase is Phase.QUEUED and not self._decision

    @property
    def is_at_rest(self) -> bool:
        """Whether to interrupt it now would cost no more than a model call."""
        run_state = self._run_state
        is_calling = any(use.state == "started" and use.child is None for use in run_state.uses)
        has_acted = any(effects.may_have_acted(run_state, thread) for thread in run_state.live_threads())
        return self._phase is Phase.RUNNING and not (is_calling or has_acted)

    def hand_over(self) -> None:
        self._client.stop("the run is left to another coordinator", resumable=True)

    async def execute(self, seen: int = 0) -> replies.RunOutcome:
        """Send the client the run's events after `seen`, and then carry the run on if there is anything to do."""
        try:
            await self._execute(seen)
        finally:
            self._claim.unsaved.is_unattended &= not self._client.is_to_rest
            await self._claim.release()
        for artifact in () if self._client.is_answered else files.artifacts(self._run_state):
            for file in await self._claim.files([artifact.id]):
                self._client.send(replies.Artifact(**file.fields))
        return self._outcome()

    async def _execute(self, seen: int) -> None:
        run_state, client = self._run_state, self._client
        if self._decision:
            requests.subject(run_state, self._decision)  # raises unless that request is open
        has_ended = run_state.status in ENDED and not self._is_retry
        for event in before_failure(run_state) if self._is_retry else run_state.events[: -1 if has_ended else None]:
            if event.seq > seen:
                client.event(self._recorder.masked(event), past=not seen)
        if has_ended:
            client.event(self._recorder.masked(run_state.events[-1]))
        elif run_state.status == "waiting" and not self._decision:
            client.event(self._recorder.waiting())
        else:
            try:
                await self._conclude(await self._reach_ending())
            except CommonADKError:
                if not self._claim.is_written:  # its id was never given out
                    client.resumable = False
                    await self._claim.discard()
                raise
            finally:
                if self._services.metrics and self._phase is not Phase.CHECKING:
                    self._services.metrics.left("interrupted" if run_state.status == "running" else run_state.status)

    async def _reach_ending(self) -> Ending:
        client, is_new = self._client, self._request.type == "start_run"
        client.resumable = True
        try:
            with contextlib.closing(Ticket(self._services.capacity, self._on_queued)) as ticket:
                return await client.unless_stopped(self._run(ticket))
        except Stopped as stop:
            if stop.resumable and not self._journal.storage.is_in_place:
                return self._lost_journal(str(stop))
            if stop.resumable:
                raise
            if not (is_new or self._phase is Phase.RUNNING or self._was_cancelled_by_command):
                raise Stopped("the run was left as it was", resumable=True) from None  # only the resuming is given up
            return self._recorder.failure(str(stop), "Cancelled")
        except CommonADKError as error:
            if self._phase in (Phase.DEQUEUED, Phase.RUNNING) or (
                isinstance(error, JournalError) and self._claim.is_written
            ):
                raise
            client.resumable = False
            if self._is_detached:
                return self._recorder.failure(str(error), type(error).__name__)
            if is_new:
                await self._claim.discard()
            raise

    async def _run(self, ticket: Ticket) -> Ending:
        services, run_state, start = self._services, self._run_state, self._run_state.start
        crew = self._request if self._plan else crew_of(self._request, start)
        plan, first, specs = await self._queue(ticket, crew)
        self._plan = plan
        if self._phase is Phase.CHECKING:
            self._enter(Phase.STARTING)
        patience = start.timeout or plan.crew.project.config.limits.timeout
        async with services.pool.lease(specs, self._client.notice, patience) as workers:
            self._export_spans(plan)
            root = plan.crew.project.root
            tools = Tools(services.servers, self._journal.storage, run_state, root, self._client.notice)
            if self._is_retry:
                reopen(run_state)
            run = Run(
                plan.crew, workers, run_state, self._recorder, services.checker, self._client.callbacks, _REMOTES, tools
            )
            edited = await run.check(self._decision)
            self._enter(Phase.RUNNING)
            if services.metrics:
                services.metrics.started(self._asked_at)
            now = {name: getattr(crew, name) for name in CREW} | {"variables": plan.settings or None}
            now["has_stand_ins"] = self._request.has_stand_ins
            now["keeps_requests"] = start.keeps_requests and plan.crew.keeps_requests
            if moved := {name: value for name, value in now.items() if value != getattr(start, name)}:
                run_state.change(start, **moved)
            if run_state.threads:
                run.resume(self._decision, edited)
            else:
                run.begin(first)
            if self._decision or self._is_retry:
                await self._claim.saved(synced=True)
                self._client.send(replies.Admitted())
            self._client.can_go_on = self.is_unattended
            if self._is_retry and await self._journal.has_moved_on(run_state):  # while its workers started
                return self._recorder.failure(_MOVED_ON.format(run_state), InvalidRequest.__name__)
            return await run.execute()

    async def _queue(self, ticket: Ticket, crew: clients.CrewRequest) -> tuple[RunPlan, str, dict[str, WorkerSpec]]:
        """Wait for the session, and for a place on each runtime. Returns the plan, the first agent and the workers."""
        planner, run_state, start = self._services.planner, self._run_state, self._run_state.start
        plan = self._plan or planner.plan(crew)
        await self._journal.check_project(plan.crew.project.config.name)
        if not self._claim.is_written and (start.session is not None or start.is_unattended or self._claim.unsaved.key):
            await self._claim.saved(synced=True)  # any other new run is written with its first model call
        if self._is_retry and await self._journal.has_moved_on(run_state):
            raise InvalidRequest(_MOVED_ON.format(run_state))
        has_left = self._client.is_answered or (start.message_id and self._request.type == "resume_run")
        queue = partial(ticket.queue, plan.crew.project.config)
        last = await join_session(
            self._journal, self._claim, queue, lambda: not (self._is_detached or has_left), self._services.has_failover
        )
        while True:
            if self._phase is Phase.QUEUED:  # other runs may since have replaced the workers of its plan
                self._enter(Phase.DEQUEUED)
                if not self._claim.is_written:  # it is kept even if it cannot start now
                    await self._claim.saved(synced=True)
                Sources.doubt()
                with contextlib.suppress(CommonADKError):  # a file that is half edited must not empty the queue
                    plan = planner.plan(crew)
            first, specs = self._workers_needed(plan, last)
            if not await ticket.take_places(plan.crew.project.config, {spec.runtime for spec in specs.values()}):
                return plan, first, specs

    async def _conclude(self, ending: Ending) -> None:
        """Put the ending on disk, and only then tell the client."""
        run_state = self._run_state
        if isinstance(ending, events.RunWaiting) and not self._journal.storage.is_in_place:
            ending = self._lost_journal("the run needs a person")
        await self._claim.let_go()
        self._publish(ending)
        if isinstance(ending, events.RunError):
            about = {"run_id": ending.run_id, "error_type": ending.error_type}
            self._services.log.write("coordinator", f"run {ending.run_id} ended: {ending.message}", **about)
        if self._plan and run_state.status in ENDED and any(thread.task for thread in run_state.threads):
            await cancel_leftovers(self._plan.crew, run_state, _REMOTES)

    def _outcome(self) -> replies.RunOutcome:
        run_state, added, answer = self._run_state, None, None
        if run_state.start.history is not None and run_state.status in ENDED:
            added = [entry.model_dump() for entry in effects.added_to_session(run_state, self._recorder.secrets)]
        last = run_state.events[-1] if run_state.events else None
        if isinstance(last, events.RunFinished) and self._recorder.masked(last) is not last:
            answer = last.final_text
        resumable = run_state.status == "failed" and self._journal.storage.is_in_place
        return replies.RunOutcome(structured=run_state.is_structured, added=added, answer=answer, resumable=resumable)

    def _workers_needed(self, plan: RunPlan, last: str | None) -> tuple[str, dict[str, WorkerSpec]]:
        """Who speaks first, and the workers of all that the run can reach. Raises unless it can go on."""
        project, run_state = plan.crew.project, self._run_state
        first = run_state.start.agent or (last if last and last in project.agents else project.entry)
        live = run_state.live_agents()
        if gone := next((agent for agent in live if agent not in project.agents), None):
            cause = f"run {run_state.run_id} is with the agent `{gone}`, which the project no longer has"
            raise InvalidRequest(f"{cause}; put it back, or use `commonadk runs cancel`")
        requests.check_secrets(run_state, self._decision)
        requests.check_variables(run_state, plan.settings)
        found = [plan.workers(agent) for agent in live or [first]]
        self._client.standing_notices(plan.notices, (warning for _, warnings in found for warning in warnings))
        specs = {agent: spec for reached, _ in found for agent, spec in reached.items()}
        self._check_caller(plan, specs)
        return first, specs

    def _check_caller(self, plan: RunPlan, agents: Iterable[str]) -> None:
        is_real = self._run_state.status == "waiting" and not any(use.stand_in for use in self._run_state.uses)
        if self._run_state.start.has_stand_ins and not (self._request.has_stand_ins or is_real):
            cause = f"run {self._run_state.run_id} is of `eval` or `compare`, which keep some tools from running"
            raise InvalidRequest(f"{cause}, so it cannot be carried on; `commonadk runs cancel` drops it")
        if self._request.project is None and self._run_state.start.project:
            tools = (tool for agent in agents for tool in plan.crew.member(agent).tools.values())
            if held := next((tool.label for tool in tools if tool.in_caller), None):
                cause = f"run {self._run_state.run_id} needs {held}, a function of the program that started it"
                raise InvalidRequest(f"{cause}; carry it on from there, with `fleet.runs`")

    @property
    def _is_detached(self) -> bool:
        """Whether the client has been given the run's id and has left. Only the journal can then tell of a refusal."""
        request = self._request
        return (
            self._phase is not Phase.CHECKING
            and request.type == "start_run"
            and bool(request.detach or request.message_id)
        )

    def _enter(self, phase: Phase) -> None:
        """A client that detaches gets its answer as CHECKING ends: after every check that needs no wait."""
        was_detached, self._phase = self._is_detached, phase
        if self._is_detached and not was_detached:
            self._client.can_go_on = self.is_unattended
            if self._request.type == "start_run" and self._request.detach:
                self._client.answer(replies.Done(self._run_state.run_id))
            self._client.send(replies.Admitted())

    def _on_queued(self, notice: str) -> None:
        self._client.notice(notice)
        self._enter(Phase.QUEUED)

    def _cancel_by_command(self) -> None:
        self._was_cancelled_by_command = True
        self._client.stop("the run was cancelled")

    def _relay_live_events(self) -> None:
        """A client follows the run through the journal. Text is streamed from the next turn on, if it was not yet."""
        self._claim.hold.is_followed = self._recorder.wants_deltas = True

    def _lost_journal(self, cause: str) -> events.RunError:
        gone = f"The run cannot be carried on, as the journal in {self._services.state} was deleted while it was going."
        return self._recorder.failure(f"{cause}\n{gone}", JournalError.__name__)

    def _publish(self, event: events.Event) -> None:
        if event.is_stored or self._request.deltas or isinstance(event, events.RunWaiting):
            self._client.event(self._recorder.masked(event))
        if self._claim.hold.is_followed and not event.is_stored:
            self._run_state.store.put(event)
        if self._spans:
            self._spans.add(event)
        if self._services.metrics:
            self._services.metrics.add(event)
        log_event(self._services.log, event)

    def _export_spans(self, plan: RunPlan) -> None:
        try:
            self._spans = self._services.telemetry.follow(plan.crew, self._run_state, self._recorder.mask)
        except InvalidRequest as error:
            self._client.standing_notices((), [str(error)])
        if self._spans:
            self._recorder.traceparent = self._spans.traceparent
