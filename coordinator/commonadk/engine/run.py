"""One run: from a prompt to an answer, through any number of handoffs, delegations and pauses."""

import asyncio
import contextlib
import time
import weakref
from functools import partial

from commonadk.errors import InvalidRequest, RunFailed
from commonadk_protocol import events
from commonadk_protocol.clients import Decision

from .context import RunContext, Waiting
from .crew.crew import Crew
from .limits.budget import Budget
from .people import requests
from .recorded import session_state
from .services import Caller, Checker, Remotes, Toolbox, Workers
from .state import replay, shared
from .state.own_secrets import note_credentials
from .state.recorder import Outcome, Recorder, failed
from .state.records import Thread
from .state.run_state import RunState
from .state.traffic import Traffic
from .turns import approval, structured_output
from .turns.failures import blame
from .turns.turn import take_turn
from .work import delegation
from .work.background import Background

Ending = events.RunFinished | events.RunError | events.RunWaiting

_DENIALS = {
    "approval": "denied this call of {use.tool}, so it did not run",
    "question": "declined to answer",
    "review": "rejected the result of {use.agent}",
}


class Run:
    """Drives one run: `begin` or `resume` it, and then `execute` it. It does no I/O of its own."""

    def __init__(
        self,
        crew: Crew,
        workers: Workers,
        run_state: RunState,
        recorder: Recorder,
        checker: Checker,
        caller: Caller | None = None,
        remotes: Remotes | None = None,
        toolbox: Toolbox | None = None,
    ) -> None:
        self._run_state = run_state
        self._recorder = recorder
        self._budget = Budget(crew.project.config.limits, run_state.events)
        # Weakly, so that all a run holds is freed as it ends, and not by some later collection.
        converse = partial(Run._converse, weakref.proxy(self))
        background = Background(run_state, recorder)
        traffic = Traffic(lambda entry: run_state.store.put_traffic(entry), crew.keeps_requests)
        self._context = RunContext(
            *(crew, workers, self._budget, checker, caller, remotes, toolbox),
            *(background, run_state, recorder, traffic, converse),
        )

    def begin(self, agent: str) -> None:
        start, runtime = self._run_state.start, self._context.crew.member(agent).runtime.name
        self._run_state.open_thread([agent], 0, start.prompt)
        self._recorder.emit(
            events.RunStarted, target=runtime, agent_name=agent, prompt=start.prompt, session_id=start.session
        )
        note_credentials(self._run_state, shared.state_of(self._run_state))
        if start.state is not None:
            shared.update_state(self._run_state, self._recorder, start.state)
        else:
            self._show_state()

    async def check(self, decision: Decision | None) -> str | None:
        """The arguments that a decision gives its call, if it changes them. Raises unless its author may do that."""
        if not (decision and decision.approved):
            return None
        context, use, edited = self._context, requests.subject(self._run_state, decision), None
        if decision.changes or decision.removed:
            edited = await approval.edited(context, use, context.tool_of(use), decision)
        if decision.role and use.request == "approval":
            needed = await approval.role_needed(context, use, edited or use.arguments)
            if refusal := requests.why_not_granted(needed, self._run_state.start.user, decision.by, decision.role):
                raise InvalidRequest(f"request {decision.request} goes on waiting: such a call {refusal}")
        return edited

    def resume(self, decision: Decision | None, edited: str | None = None) -> None:
        run_state = self._run_state
        if run_state.status == "running":  # it was interrupted; a run that paused has the status "waiting"
            for thread in run_state.live_threads():
                replay.interrupt(thread, run_state, self._recorder)
        if decision:
            self._decide(decision, edited)
        run_state.set_status("running")
        self._show_state()

    async def execute(self) -> Ending:
        """Go as far as possible. If this raises or is cancelled, the run can be resumed."""
        try:
            return self._recorder.finished(await self._within_timeout())
        except Waiting:
            for use in self._run_state.uses:
                if use.state == "waiting" and use.role and not use.reason:  # no `when:` has looked at its arguments
                    self._run_state.change(use, role=await approval.role_needed(self._context, use, use.arguments))
            self._run_state.set_status("waiting")
            return self._recorder.waiting()
        except RunFailed as error:
            return self._recorder.failure(error.message, error.error_type)

    def _show_state(self) -> None:
        if state := shared.state_of(self._run_state):
            self._recorder.state_updated(state)

    def _decide(self, decision: Decision, edited: str | None) -> None:
        use = requests.subject(self._run_state, decision)
        change = partial(
            self._run_state.change, use, decided_at=time.time(), decided_by=decision.by, decision_key=decision.key
        )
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
                replay.allow_again(use, self._run_state)
            if edited:
                change(proposed=use.as_asked, arguments=edited)

    async def _within_timeout(self) -> str:
        run_state, timeout = self._run_state, self._run_state.start.timeout or self._budget.limits.timeout
        spent = run_state.seconds - (
            run_state.stops[-1].seconds if run_state.stops else 0
        )  # a failure resets the clock
        run_state.running_since = time.monotonic()
        try:
            async with asyncio.timeout(timeout - spent):
                if self._context.crew.has_background or run_state.tasks:
                    return await self._with_background()
                return await self._converse(run_state.threads[0])
        except TimeoutError:
            where = " -> ".join(self._budget.latest_path[-12:] or run_state.threads[0].path[-12:])
            message = f"the run timed out after {timeout:g} s at {where}; --timeout or `limits.timeout` sets that"
            raise RunFailed(message, "Timeout") from None
        finally:
            for errand in self._context.errands:
                errand.cancel()
            self._context.traffic.close()
            run_state.seconds, run_state.running_since = run_state.seconds_so_far, None

    async def _with_background(self) -> str:
        context = self._context
        async with context.background.running():
            for task in (task for task in self._run_state.tasks.values() if task.is_open):
                context.background.start(task, delegation.follow(context, task))
            with contextlib.suppress(Waiting):
                return await self._converse(self._run_state.threads[0])
        raise Waiting

    async def _converse(self, thread: Thread) -> str:
        """Let agents speak, one handing off to the next, until one answers."""
        run_state = self._run_state
        while True:
            if not thread.speaking:
                run_state.change(thread, speaking=True)
                self._context.introduce(thread, thread.agent)
            await take_turn(self._context, thread)
            answer = None if thread.handoff else run_state.answer_of(thread)
            if answer is not None and (answer := await self._accepted(thread, answer)) is None:
                continue
            if answer is not None and thread.needs_review:
                delegation.ask_for_review(self._context, thread, answer)
            if thread.handoff is None:
                self._recorder.end_turn(thread, answer)
                return answer or ""
            self._context.hand_over(thread, thread.handoff)

    async def _accepted(self, thread: Thread, answer: str) -> str | None:
        """The answer or, under a schema, the JSON in it. None if the agent has been asked to try again."""
        context = self._context
        if (schema := context.output_schema(thread)) is None:
            return answer
        owner = None if context.sets_output(thread) else thread.agent
        try:
            answer = structured_output.json_in(answer, schema)
        except ValueError as error:
            problem: str | None = str(error)
        else:
            typed = context.caller if context.caller and context.caller.has_type(owner) else None
            problem = await (
                typed.check(owner, answer) if typed else structured_output.problem_with(answer, schema, context.checker)
            )
        if problem is None:
            self._run_state.change(thread, structured=True)
            return answer
        member = context.crew.member(thread.agent)  # a flow, a remote or an existing agent would do its work again
        if thread.retries >= self._budget.limits.max_output_retries or member.is_existing or not member.has_worker:
            tries = f"{thread.retries + 1} tries" if thread.retries else "1 try"
            cause = f"its answer does not fit `output_schema` after {tries}: {problem}"
            session_state.take_back(self._run_state, thread)
            raise blame(member, cause, "InvalidOutput")
        self._run_state.change(thread, retries=thread.retries + 1)
        self._run_state.say(thread, "user", structured_output.correction(problem))
        return None
