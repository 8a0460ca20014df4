"""One run: from a prompt to an answer, through any number of handoffs, delegations and pauses."""

import asyncio
import contextlib
import time
import weakref
from functools import partial

from commonadk_protocol import events
from commonadk_protocol.clients import Decision

from ..errors import RunFailed
from . import delegation, output, replay, requests
from .background import Background
from .budget import Budget
from .crew import Crew
from .endings import blame
from .existing import memory
from .progress import Progress
from .recorder import Outcome, Recorder, failed
from .records import Thread
from .stage import Stage, Waiting
from .turn import take_turn
from .workers import Caller, Checker, Remotes, Toolbox, Workers

Ending = events.RunFinished | events.RunError | events.RunWaiting

_DENIALS = {
    "approval": "denied this call of {use.tool}, so it did not run",
    "question": "declined to answer",
    "review": "rejected the result of {use.agent}",
}


class Run:
    def __init__(
        self,
        crew: Crew,
        workers: Workers,
        progress: Progress,
        recorder: Recorder,
        checker: Checker,
        caller: Caller | None = None,
        remotes: Remotes | None = None,
        toolbox: Toolbox | None = None,
    ) -> None:
        self._progress = progress
        self._recorder = recorder
        self._budget = Budget(crew.project.config.limits, progress.events)
        # Weakly, so that all a run holds is freed as it ends, and not by some later collection.
        converse = partial(Run._converse, weakref.proxy(self))
        background = Background(progress, recorder)
        self._stage = Stage(
            *(crew, workers, self._budget, checker, caller, remotes, toolbox),
            *(background, progress, recorder, converse),
        )

    def begin(self, agent: str) -> None:
        start, runtime = self._progress.start, self._stage.crew.member(agent).runtime.name
        self._progress.open_thread([agent], 0, start.prompt)
        self._recorder.emit(
            events.RunStarted, target=runtime, agent_name=agent, prompt=start.prompt, session_id=start.session
        )

    def resume(self, decision: Decision | None) -> None:
        progress = self._progress
        if progress.status == "running":  # or it would have been left waiting
            for thread in progress.live_threads():
                replay.interrupt(thread, progress, self._recorder)
        if decision:
            self._decide(decision)
        progress.set_status("running")

    async def execute(self) -> Ending:
        """Go as far as possible. If this raises or is cancelled, the run can be resumed."""
        try:
            return self._recorder.finished(await self._within_timeout())
        except Waiting:
            self._progress.set_status("waiting")
            return self._recorder.waiting()
        except RunFailed as error:
            return self._recorder.failure(error.message, error.error_type)

    def _decide(self, decision: Decision) -> None:
        use = requests.subject(self._progress, decision)
        change = partial(self._progress.change, use, decided_at=time.time(), decision_key=decision.key)
        if not decision.approved:
            change(decision="denied")
            did = _DENIALS[use.request or ""].format(use=use)
            self._recorder.finish(
                use, failed(f"the user {did}" + (f". Reason: {decision.text}" if decision.text else ""))
            )
        elif use.request == "question":
            change(decision="answered")
            choices = requests.request_of(use)["choices"] or ()  # the person saw them masked
            meant = next((choice for choice in choices if self._recorder.mask(choice) == decision.text), decision.text)
            self._recorder.finish(use, Outcome(meant))
        elif use.request == "review":
            change(decision="approved")
            self._recorder.finish(use, Outcome("accepted"))
        else:
            change(decision="approved", state="ready")
            if use.was_unknown:
                replay.allow_again(use, self._progress)

    async def _within_timeout(self) -> str:
        progress, timeout = self._progress, self._progress.start.timeout or self._budget.limits.timeout
        spent = progress.seconds - (progress.stops[-1].seconds if progress.stops else 0)  # anew after a failure
        progress.running_since = time.monotonic()
        try:
            async with asyncio.timeout(timeout - spent):
                if self._stage.crew.has_background or progress.tasks:
                    return await self._with_background()
                return await self._converse(progress.threads[0])
        except TimeoutError:
            where = " -> ".join(self._budget.latest_path[-12:] or progress.threads[0].path[-12:])
            message = f"the run timed out after {timeout:g} s at {where}; --timeout or `limits.timeout` sets that"
            raise RunFailed(message, "Timeout") from None
        finally:
            progress.seconds, progress.running_since = progress.seconds_so_far, None

    async def _with_background(self) -> str:
        stage = self._stage
        async with stage.background.running():
            for task in (task for task in self._progress.tasks.values() if task.is_open):
                stage.background.start(task, delegation.follow(stage, task))
            with contextlib.suppress(Waiting):
                return await self._converse(self._progress.threads[0])
        raise Waiting

    async def _converse(self, thread: Thread) -> str:
        """Let agents speak, one handing off to the next, until one answers."""
        progress = self._progress
        while True:
            if not thread.speaking:
                progress.change(thread, speaking=True)
                self._stage.introduce(thread, thread.agent)
            await take_turn(self._stage, thread)
            answer = None if thread.handoff else progress.answer_of(thread)
            if answer is not None and (answer := await self._accepted(thread, answer)) is None:
                continue
            if answer is not None and thread.needs_review:
                delegation.ask_for_review(self._stage, thread, answer)
            if thread.handoff is None:
                self._recorder.end_turn(thread, answer)
                return answer or ""
            self._stage.hand_over(thread, thread.handoff)

    async def _accepted(self, thread: Thread, answer: str) -> str | None:
        """The answer or, under a schema, the JSON in it. None if the agent has been asked to try again."""
        stage = self._stage
        if (schema := stage.output_schema(thread)) is None:
            return answer
        owner = None if stage.sets_output(thread) else thread.agent
        try:
            answer = output.json_in(answer, schema)
        except ValueError as error:
            problem: str | None = str(error)
        else:
            typed = stage.caller if stage.caller and stage.caller.has_type(owner) else None
            problem = await (
                typed.check(owner, answer) if typed else output.problem_with(answer, schema, stage.checker)
            )
        if problem is None:
            self._progress.change(thread, structured=True)
            return answer
        member = stage.crew.member(thread.agent)  # a remote or an existing agent would do its work again
        if thread.retries >= self._budget.limits.max_output_retries or member.remote or member.is_existing:
            tries = f"{thread.retries + 1} tries" if thread.retries else "1 try"
            cause = f"its answer does not fit `output_schema` after {tries}: {problem}"
            memory.take_back(self._progress, thread)
            raise blame(member, cause, "InvalidOutput")
        self._progress.change(thread, retries=thread.retries + 1)
        self._progress.say(thread, "user", output.correction(problem))
        return None
