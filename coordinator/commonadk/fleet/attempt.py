"""One go at a run that this coordinator has claimed: from waiting its turn to an ending that is on disk."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from commonadk_protocol import clients, events
from commonadk_protocol.conversation import entries_from

from ..errors import CommonADKError, InvalidRequest, JournalError
from ..journal.claim import Claim
from ..journal.journal import Journal
from ..project.checker import Checker
from ..runs import effects, requests
from ..runs.recorder import Recorder
from ..runs.records import ENDED, Start
from ..runs.remote_turn import cancel_leftovers
from ..runs.reopening import before_failure, reopen
from ..runs.run import Ending, Run
from ..toolbox.servers import Servers
from ..toolbox.tools import Tools
from .capacity import Capacity, Ticket
from .job import Job, Stopped
from .log import FleetLog
from .planner import Plan, Planner
from .pool import Pool
from .remotes import A2ARemotes
from .spec import WorkerSpec
from .telemetry import Telemetry

if TYPE_CHECKING:
    from .spans import RunSpans

CREW = ("target", "everywhere", "pins", "locked", "model", "scripted", "project")
_MOVED_ON = "run {0.run_id} cannot go on, as session {0.start.session} has had a later run; ask again there"
_STALLED_POLL_SECONDS = 1
_REMOTES = A2ARemotes()


@dataclass(frozen=True)
class Facilities:
    planner: Planner
    pool: Pool
    log: FleetLog
    capacity: Capacity
    telemetry: Telemetry
    servers: Servers
    checker: Checker
    state: Path


def crew_of(request: clients.CrewRequest, start: Start) -> clients.CrewRequest:
    """A run goes on as it began, apart from what the request itself names."""
    return request.model_copy(update={name: getattr(request, name) or getattr(start, name) for name in CREW})


class Attempt:
    def __init__(
        self,
        facilities: Facilities,
        journal: Journal,
        claim: Claim,
        request: clients.StartRun | clients.ResumeRun,
        job: Job,
        plan: Plan | None,
    ) -> None:
        self._plan = plan
        self._facilities = facilities
        self._journal = journal
        self._claim = claim
        self._progress = claim.progress
        self._request = request
        self._job = job
        self._decision = request.decision if request.type == "resume_run" else None
        self._is_retry = request.type == "resume_run" and request.retry and claim.progress.status == "failed"
        self._recorder = Recorder(claim.progress, facilities.log.secrets, self._tell, job.notice, request.deltas)
        self._spans: RunSpans | None = None
        self._is_handed_out = False  # its id, to somebody who will not hear of a refusal
        self._is_kept = False  # whatever goes wrong from then on
        self._has_waited = False
        self._may_cancel = request.type == "start_run"  # giving up on resuming a run leaves it as it was
        claim.on_cancel = self._cancel

    async def make(self) -> Any:
        """Returns whether the answer is `structured`, and what the run has `added` to a history that its client sent.

        Where the last event has a secret masked, `answer` is the whole text. A failed run is mostly `resumable`.
        """
        progress = self._progress
        if self._decision:
            requests.subject(progress, self._decision)
        has_ended = progress.status in ENDED and not self._is_retry
        for event in before_failure(progress) if self._is_retry else progress.events[: -1 if has_ended else None]:
            self._job.event(self._recorder.masked(event), past=True)
        if has_ended:
            self._job.event(self._recorder.masked(progress.events[-1]))
        elif progress.status == "waiting" and not self._decision:
            self._job.event(self._recorder.waiting())
        else:
            ending = await self._reach_ending()
            if isinstance(ending, events.RunWaiting) and not self._journal.is_in_place:
                ending = self._recorder.failure(
                    f"the run needs a person\n{self._journal_is_gone}", JournalError.__name__
                )
            await self._claim.saved(synced=True)
            self._tell(ending)
            if isinstance(ending, events.RunError):
                self._facilities.log.write("coordinator", f"run {ending.run_id} ended: {ending.message}")
            if self._plan and progress.status in ENDED and any(thread.task for thread in progress.threads):
                await cancel_leftovers(self._plan.crew, progress, _REMOTES)
        has_added = progress.start.history is not None and progress.status in ENDED
        added = (
            [e.model_dump() for e in effects.added_to_session(progress, self._recorder.secrets)] if has_added else None
        )
        last = progress.events[-1] if progress.events else None
        is_masked = isinstance(last, events.RunFinished) and self._recorder.masked(last) is not last
        answer = last.final_text if isinstance(last, events.RunFinished) and is_masked else None
        resumable = progress.status == "failed" and self._journal.is_in_place
        return {"structured": progress.is_structured, "added": added, "answer": answer, "resumable": resumable}

    @property
    def _journal_is_gone(self) -> str:
        return (
            f"The run cannot be carried on, as the journal in {self._facilities.state} was deleted while it was going."
        )

    def _tell(self, event: events.Event) -> None:
        self._job.event(self._recorder.masked(event))
        if self._spans:
            self._spans.add(event)

    def _export(self, plan: Plan) -> None:
        try:
            self._spans = self._facilities.telemetry.follow(plan.crew, self._progress, self._recorder.mask)
        except InvalidRequest as error:
            self._job.standing_notices((), [str(error)])
        if self._spans:
            self._recorder.traceparent = self._spans.traceparent

    def _cancel(self) -> None:
        self._may_cancel = True
        self._job.stop("the run was cancelled")

    async def _reach_ending(self) -> Ending:
        job = self._job
        job.resumable = True
        try:
            with contextlib.closing(Ticket(self._facilities.capacity, self._on_wait)) as ticket:
                return await job.unless_stopped(self._play(ticket))
        except Stopped as stop:
            if stop.resumable and not self._journal.is_in_place:
                return self._recorder.failure(f"{stop}\n{self._journal_is_gone}", JournalError.__name__)
            if stop.resumable:
                raise
            if not self._may_cancel:
                raise Stopped("the run was left as it was", resumable=True) from None
            return self._recorder.failure(str(stop), "Cancelled")
        except CommonADKError as error:
            if self._is_kept:
                raise
            job.resumable = False
            if self._is_handed_out:  # so the journal is the only place to say it
                return self._recorder.failure(str(error), type(error).__name__)
            if self._request.type == "start_run":
                await self._claim.discard()
            raise

    async def _play(self, ticket: Ticket) -> Ending:
        facilities, progress, start = self._facilities, self._progress, self._progress.start
        crew = self._request if self._plan else crew_of(self._request, start)
        plan = self._plan or facilities.planner.plan(crew)
        if self._is_retry and await self._journal.has_moved_on(progress):
            raise InvalidRequest(_MOVED_ON.format(progress))
        last = await self._join_session(partial(ticket.queue, plan.crew.project.config))
        if start.session is not None:
            progress.earlier_notes = await self._journal.notes(start.session)
            if any(entry.role == "assistant" for entry in progress.earlier):  # never whom a client's history names
                last = last or progress.note(effects.SPEAKER)
        while True:
            if self._has_waited:  # other runs may since have replaced the workers of its plan
                self._is_kept = True
                with contextlib.suppress(CommonADKError):  # a file that is half edited must not empty the queue
                    plan = facilities.planner.plan(crew)
            first, specs = self._cast(plan, last)
            if not await ticket.take_places(plan.crew.project.config, {spec.runtime for spec in specs.values()}):
                break
        self._plan = plan
        self._detach()
        patience = start.timeout or plan.crew.project.config.limits.timeout
        async with facilities.pool.lease(specs, self._job.notice, patience) as workers:
            self._export(plan)
            tools = Tools(facilities.servers, facilities.state, progress, self._job.notice)
            if self._is_retry:
                reopen(progress)
            run = Run(
                plan.crew, workers, progress, self._recorder, facilities.checker, self._job.callbacks, _REMOTES, tools
            )
            self._is_kept = self._may_cancel = True
            now = {name: getattr(crew, name) for name in CREW} | {"variables": plan.settings or None}
            if moved := {name: value for name, value in now.items() if value != getattr(start, name)}:
                progress.change(start, **moved)
            if progress.threads:
                run.resume(self._decision)
            else:
                run.begin(first)
            if self._decision or self._is_retry:
                await self._claim.saved(synced=True)
                self._job.say("admitted")
            if self._is_retry and await self._journal.has_moved_on(progress):  # while its workers started
                return self._recorder.failure(_MOVED_ON.format(progress), InvalidRequest.__name__)
            return await run.execute()

    async def _join_session(self, queue: Callable[[str], None]) -> str | None:
        """Wait for the runs that came before, and take up their conversation. Returns who answered last."""
        progress, journal, session = self._progress, self._journal, self._progress.start.kept_session
        if session is None:
            progress.earlier = entries_from(progress.start.history or [])
            return None
        stalled, has_waited = None, False
        is_served = progress.start.message_id and self._request.type == "resume_run"
        while ahead := await journal.ahead_of(progress):
            if journal.is_running(ahead.run_id):
                if not has_waited:
                    queue(f"the run in progress on session {session}")
                stalled, has_waited = None, True
                await journal.until_free(ahead.run_id)
            elif self._is_handed_out or is_served:  # so its message would be lost
                await asyncio.sleep(_STALLED_POLL_SECONDS)
            elif ahead == stalled:  # twice, since it may have ended between the two looks
                state = "waits for a person" if ahead.status == "waiting" else "was interrupted"
                advice = "`commonadk runs show` says how to carry it on, and `commonadk runs cancel` drops it"
                raise InvalidRequest(f"run {ahead.run_id} of session {session} {state}; {advice}")
            else:
                stalled = ahead
        last, progress.earlier = await journal.conversation(progress)
        return last

    def _cast(self, plan: Plan, last: str | None) -> tuple[str, dict[str, WorkerSpec]]:
        """Who speaks first, and the workers of all that the run can reach. Raises unless it can go on."""
        project, progress = plan.crew.project, self._progress
        first = progress.start.agent or (last if last and last in project.agents else project.entry)
        live = progress.live_agents()
        if gone := next((agent for agent in live if agent not in project.agents), None):
            cause = f"run {progress.run_id} is with the agent `{gone}`, which the project no longer has"
            raise InvalidRequest(f"{cause}; put it back, or use `commonadk runs cancel`")
        requests.check_secrets(progress, self._decision)
        requests.check_variables(progress, plan.settings)
        found = [plan.workers(agent) for agent in live or [first]]
        self._job.standing_notices(plan.notices, (warning for _, warnings in found for warning in warnings))
        specs = {agent: spec for reached, _ in found for agent, spec in reached.items()}
        self._check_caller(plan, specs)
        return first, specs

    def _check_caller(self, plan: Plan, agents: Iterable[str]) -> None:
        if self._request.project is None and self._progress.start.project:
            tools = (tool for agent in agents for tool in plan.crew.member(agent).tools.values())
            if held := next((tool.label for tool in tools if tool.in_caller), None):
                cause = f"run {self._progress.run_id} needs {held}, a function of the program that started it"
                raise InvalidRequest(f"{cause}; carry it on from there, with `fleet.runs`")

    def _on_wait(self, notice: str) -> None:
        self._has_waited = True
        self._job.notice(notice)
        self._detach()

    def _detach(self) -> None:
        """Before the first wait, and after all that can be checked without one."""
        request = self._request
        if request.type == "start_run" and (request.detach or request.message_id) and not self._is_handed_out:
            self._is_handed_out = True
            if request.detach:
                self._job.answer("done", result=self._progress.run_id)
            self._job.say("admitted")
