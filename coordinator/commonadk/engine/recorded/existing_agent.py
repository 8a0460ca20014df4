"""An agent with `entrypoint:`. Only the names of its inner agents are known, and it may act outside its tools."""

import json

from commonadk.engine.crew.tools import CrewTool
from commonadk.engine.services import Line
from commonadk.engine.state import files, replay, shared
from commonadk.engine.state.records import Thread, ToolUse
from commonadk.engine.state.traffic import TrafficEntry
from commonadk.engine.turns import running, stand_ins
from commonadk.engine.turns.failures import blame
from commonadk.engine.turns.structured_output import asking_for
from commonadk.environments.runtime import PYTHON
from commonadk.errors import RunFailed
from commonadk.project.config import AgentConfig
from commonadk.project.existing import filled
from commonadk_protocol import messages as m

from . import session_state
from .program import Program
from .tool_calls import close_calls

_FIX = "Make that a tool, or set `repeatable: true` if its code outside tools is safe to run again"


class ExistingAgent(Program):
    _has_state = False
    _asked: TrafficEntry | None = None  # these two for a plain function
    _call_id: str | None = None

    @property
    def _config(self) -> AgentConfig:
        return self.context.crew.project.agents[self.thread.agent].config

    @property
    def _entrypoint(self) -> str:
        return f"{self._config.runtime}:{self._config.entrypoint}"

    async def prepare(self) -> None:
        """A plain function that calls no model is like a tool: its answer is kept, and it may have a stand-in."""
        context, thread = self.context, self.thread
        if context.member(thread).runtime is not PYTHON or self.is_over:
            return
        start = self.start_message(0)
        asked = start.input or json.dumps(start.prompt, ensure_ascii=False)
        self._asked = TrafficEntry(kind="answer", agent=thread.agent, thread=thread.number, request=asked)
        if self.steps.all or not (given := await stand_ins.for_answer(context, thread, asked)):
            return
        if given.call_id:
            self._call_id = given.call_id
            return
        if given.unknown:
            self.steps.add("act", value="has a stand-in for what it did")
        if given.failed:
            raise blame(context.member(thread), given.text, "NoStandIn")
        self._has_state, state = True, shared.with_changes(context.run_state, given.state)
        answer = m.Answered(turn=0, text=given.text, is_json=given.is_json, files=given.files, shared_state=state)
        self.accept(answer)
        context.run_state.say(thread, "assistant", answer.text)

    def failed(self, error: RunFailed) -> None:
        self._keep_answer(text=error.message.partition("\n")[0].partition("): ")[2], failed=True)

    def begin(self, reason: Exception | None) -> None:
        super().begin(reason)
        for use in (use for use in self.steps.uses() if use.reply is None and not use.unreported):
            self.context.run_state.change(
                use, unreported=True, redone_from=None
            )  # the recorded steps already keep the call from running twice
        if not self._config.repeatable and (act := self.steps.act(within=[None])):
            why = str(reason).partition("\n")[0].partition("): ")[2] if isinstance(reason, RunFailed) else reason
            why = str(why or "the run was interrupted").partition("\n")[0]
            cause = f"its outcome is unknown: it {act.value}, and then {why}. To go on would do that again. {_FIX}"
            raise blame(self.context.member(self.thread), cause, "UnknownOutcome")

    def start_message(self, turn: int) -> m.StartExisting:
        context, run_state, thread, member = (
            self.context,
            self.context.run_state,
            self.thread,
            self.context.member(self.thread),
        )
        state, prompt = session_state.recall(run_state, thread, self._entrypoint)
        given, saved = self._config.input, self.steps.state
        call_id = self._call_id or f"{run_state.run_id}-turn-{thread.number}-{len(thread.path)}"
        return m.StartExisting(
            turn=turn,
            agent=member.name,
            context=shared.context_of(run_state, call_id, with_state=True),
            conversation=(not thread.number and run_state.start.session) or f"{run_state.run_id}-{thread.number}",
            prompt=asking_for(context.output_schema(thread), prompt),
            input=thread.input if given is None else json.dumps(filled(given, run_state.last_prompt(thread).text)),
            output=self._config.output,
            state=state | saved,
            is_resumed=bool(saved),
            retries=self.attempts.retries,
            is_nested=self._is_nested(),
            edges=[tool.as_inner_edge() for tool in member.tools.values() if tool.edge],
            model=member.model.spec if member.model.spec.name or member.model.spec.scripted else None,
            tool_timeout=context.budget.limits.tool_timeout,
            **context.opening,
        )

    def changes_state(self, line: Line) -> bool:
        """A delegate's tool might wait for the state while the function waits for that delegate."""
        has_edges = bool(self.context.member(self.thread).tools)
        self._has_state = "state" in line.needs_of(self.thread.agent, "") and not has_edges
        return self._has_state

    def accept(self, answer: m.Answered) -> None:
        context, run_state, thread = self.context, self.context.run_state, self.thread
        if answer.shared_state is not None and not self._has_state:
            cause = "it has changed the Context's `state`, as only a declared tool or a function without edges can"
            raise blame(context.member(thread), cause, "Unsupported")
        if not files.has_room(run_state, answer.files):
            cause = f"its files are over the limit of {files.MAX_MADE_BYTES >> 20} MiB for one run"
            raise blame(context.member(thread), cause, "LimitExceeded")
        run_state.attach((each.file for each in answer.files), is_made=True)
        changes = answer.shared_state and shared.set_state(run_state, context.recorder, answer.shared_state)
        self._keep_answer(text=answer.text, is_json=answer.is_json, state=changes)
        if answer.is_json and thread.is_step:
            run_state.change(thread, structured=True)
            answer.text = answer.text or "null"

    def asks_model(self, thread: Thread, asked: m.Continue) -> None:
        self.context.recorder.enter_part(thread, asked.part, self.steps.busy_parts())

    def add(self, thread: Thread, report: m.Invoke) -> ToolUse:
        assert report.at and report.asked
        run_state, calls, asked = self.context.run_state, self.calls[thread], report.asked
        self.context.recorder.enter_part(thread, part := report.at.part, self.steps.busy_parts())
        if asked.own:
            self._judge(use := calls.record(None, asked.name, asked.arguments, own=True, part=part), report)
        else:
            edge = self.context.member(thread).tools[asked.name].edge
            reply = run_state.say(thread, "assistant", "") if edge and edge.kind == "handoff" else None
            use = calls.add(reply, asked, self.attempts.delegations(report))
        run_state.change(use, unreported=use.reply is None)
        return use

    async def returned(self, use: ToolUse, report: m.Returned, worker: str) -> None:
        self.context.run_state.change(use, value=report.value)
        running.returned(self.context, use, report, worker)

    def keep(self, answer: m.Answered) -> None:
        if answer.state is not None:
            has_answered = not self.thread.handoff
            session_state.keep(self.context.run_state, self.thread, self._entrypoint, answer.state, has_answered)

    async def ended(self, held: list[ToolUse]) -> None:
        if held and not self.is_over:
            self._check_may_wait(held[0])

    async def conclude(self) -> None:
        await self.calls[self.thread].close()
        close_calls(self.context, self.steps)
        for use in self.steps.uses():
            self.context.run_state.change(use, unreported=False)

    def _keep_answer(self, **said: object) -> None:
        if self._asked and all(step.kind == "act" for step in self.steps.all):
            has_acted = bool(self.steps.all) and not self._config.repeatable
            self.context.traffic.add(self._asked, said | {"has_acted": has_acted})

    def _is_nested(self) -> bool:
        above = self.thread
        while above.caller is not None:
            if (above := self.context.run_state.threads[above.caller]).agent == self.thread.agent:
                return True
        return False

    def _judge(self, use: ToolUse, report: m.Invoke) -> None:
        """Give a new call an earlier result if one applies, or else hold it for a person if it needs one."""
        run_state, is_question = self.context.run_state, report.pause == "question"
        run_state.change(
            use,
            harmless=report.harmless or is_question or use.tool in self._config.idempotent,
            parameters=report.parameters,
        )
        tool = CrewTool(use.tool, m.FunctionTool(name=use.name, function=use.tool))
        if not (is_question or report.harmless) and (
            recorded := self.attempts.recorded(use, report, self.context.recorder.secrets)
            or replay.recorded(use, tool, run_state, self.context.crew)
        ):
            self.context.recorder.finish(use, recorded)
            run_state.change(use, value=recorded.value, notice=None if report.is_direct else recorded.notice)
            if recorded.unknown:
                self.crashes.insisted(use.tool, recorded.result)
        elif is_question:
            run_state.change(use, state="waiting", request="question")
        elif report.pause or use.was_unknown or self._config.needs_approval.get(use.tool) == []:
            self.context.hold_for_approval(use)

    def _check_may_wait(self, held: ToolUse) -> None:
        """Fail now, before a person is asked, if resuming after their decision would repeat a side effect."""
        started = (use.number for use in self.steps.uses() if use.state == "started" and not use.harmless)
        if act := self.steps.act([*started, *[None] * (not self._config.repeatable)]):
            tool = None if act.within is None else self.context.run_state.uses[act.within].tool
            fix = f"Do that after the wait, or list {tool} under `idempotent:` if it is safe to run again"
            cause = f"{held.tool} has to wait for a person, and the agent cannot stop here"
            cause += f": it {act.value}, and would do so again. {fix if tool else _FIX}"
            raise blame(self.context.member(self.thread), cause, "CannotWait")
