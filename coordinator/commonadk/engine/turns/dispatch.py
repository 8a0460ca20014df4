"""Runs one turn on one worker: follows the SDK's loop, and permits each model call and each tool call."""

import asyncio
from itertools import chain

from commonadk.engine.context import RunContext, turn_numbers
from commonadk.engine.limits.meter import Meter
from commonadk.engine.state import files
from commonadk.engine.state.records import Message, Thread, ToolUse
from commonadk.engine.work import compaction, long_results
from commonadk.scripted.encoding import replayed
from commonadk_protocol import messages as m
from commonadk_protocol.codec import MessageTooLarge
from commonadk_protocol.conversation import Call, Earlier, Reply
from commonadk_protocol.files import LINK_MARK
from commonadk_protocol.inbox import Inbox

from . import guarded, running, stand_ins
from .calls import Calls
from .crash_policy import CrashPolicy
from .failures import blame, refusal, unusable_answer, unusable_reply
from .structured_output import asking_for
from .tool_definitions import definitions_of, instructions_of

TurnInput = m.TurnReport | asyncio.Task[ToolUse] | Exception


class Dispatch:
    """Sends `start_turn`, and handles the worker's messages until `ended`.

    It may end with tool calls still open. `take_turn` then settles those, and dispatches the turn again.
    """

    def __init__(self, context: RunContext, thread: Thread, calls: Calls, crashes: CrashPolicy) -> None:
        self.alone = crashes.model_alone
        self.running: list[ToolUse] = []
        """The functions that the worker was told to run, and has not returned."""
        self.has_progressed = False
        """Whether the history has grown."""
        self._context = context
        self._thread = thread
        self._calls = calls
        self._crashes = crashes
        self._run_state = context.run_state
        self._recorder = context.recorder
        self._number = next(turn_numbers)
        self._inbox: Inbox[TurnInput] = Inbox()
        self._uses = dict(enumerate(guarded.unchecked(self._run_state, thread)))  # by the worker's number
        self._replayed: list[Call] = []
        self._invoked: dict[ToolUse, int] = {}  # calls whose `invoke` has no `answer` yet
        self._functions: list[ToolUse] = []  # invoked, and not yet permitted
        self._offered: set[ToolUse] = set()  # functions that the run's client may have a stand-in for
        self._text = ""
        self._reply: Message | None = None  # the latest reply, once it has a call
        self._streamed = 0  # how many characters of the coming reply have been shown
        self._latest: m.OfModelCall | None = None
        self._has_other_result = False  # the model must get another result than the SDK has, as after a timeout

    async def run(self) -> None:
        start = await self._start_message()
        if not (self._thread.brief and self._thread.brief["kind"] == "summary"):
            earlier = self._run_state.earlier.entries if LINK_MARK.encode() in start.earlier else ()
            await files.send_along(self._run_state, self._thread, start, files.texts_of([*earlier, *start.history]))
        if self._uses:
            start.history, self._replayed = guarded.split(start.history, self._run_state, self._thread)
            start.unchecked = len(self._replayed)
        start.traceparent = self._recorder.traceparent(self._thread.number)
        self._calls.first_handoff = None
        async with self._context.workers.open([start.agent], self._number, self._inbox.put, self.alone) as line:
            self._line, self._send, self._worker = line, line.send, line.worker
            self._meter = Meter(self._context, self._thread, self._worker)
            try:
                if not start.unchecked:
                    await self._meter.permit()
                self._send(start)
                while await self._take(await self._inbox.get()):
                    if self._functions and not self._inbox:  # so that parallel calls share a write to disk
                        await self._permit_functions()
                self._meter.close(were_made=True)
            except MessageTooLarge:
                self._meter.close(were_made=False)
                raise

    async def _start_message(self) -> m.StartTurn:
        member = self._context.member(self._thread)
        if member.compaction:
            earlier, history = Earlier(), compaction.history_for(self._context, self._thread, member.compaction)
        else:
            earlier = Earlier() if self._thread.number else self._run_state.earlier
            history = self._run_state.entries(self._thread)
        whole = self._run_state.history(self._thread) if member.compaction else ()
        tools = await definitions_of(self._context, member, long_results.has_any(whole, member.compaction))
        replies = (entry for entry in chain(earlier.entries, history) if isinstance(entry, Reply))
        if not tools and member.model.spec.needs_a_tool and any(reply.calls for reply in replies):
            tools = [m.NO_TOOLS]
        return m.StartTurn(
            turn=self._number,
            agent=member.name,
            description=self._context.crew.project.agents[member.name].config.description,
            instructions=asking_for(self._context.output_schema(self._thread), instructions_of(member)),
            model=member.model.spec,
            tools=tools,
            options=member.options,
            tool_timeout=self._context.budget.limits.tool_timeout,
            earlier=earlier.packed,
            history=history,
            deltas=self._recorder.wants_deltas,
            **self._context.opening,
        )

    async def _take(self, report: TurnInput) -> bool:
        """False once the worker's part is over."""
        if isinstance(report, Exception):
            raise report
        if not isinstance(report, asyncio.Task):
            return await self._handle(report)
        if (use := report.result()).is_open and use in self._offered:
            self._functions.append(use)
        else:
            self._has_other_result |= bool(use.stand_in) and use.state == "unknown"
            await self._answer(use, None if use.is_open else use.real_result, held=use.is_open)
        return True

    async def _handle(self, report: m.TurnReport) -> bool:
        match report:
            case m.Delta():
                self._streamed += len(report.text)
                self._show(report.text, is_last=False)
            case m.Continue(aside=False) if not self._may_step():
                return False
            case m.Continue() | m.Sent() | m.Received() | m.Replied() | m.Unanswered():
                if isinstance(report, m.Continue) and not report.aside:
                    self._context.traffic.passed(self._number, None)
                await self._meter.take(report, self._send)
                if isinstance(report, m.Unanswered):
                    self._latest, self._streamed = report, 0
                elif isinstance(report, m.Replied) and not report.aside:
                    self._take_reply(report)
            case m.Replay():
                return self._replay(report)
            case m.Invoke() if report.asked and self._replayed:
                # The model has not seen the replayed results, so this new call may be a repeat.
                return self._release()
            case m.Invoke():
                await self._invoke(report)
            case m.Returned():
                self.running.remove(use := self._uses[report.call])
                running.returned(self._context, use, report, self._worker)
                self._has_other_result |= use.real_result != report.result
            case m.Passed():
                self._amend(report)
            case m.Ran():
                self._calls.refused_by_sdk(report, self._latest_reply())
                self.has_progressed = True
            case m.Warned():
                self._recorder.warn(report.text)
            case m.Answered():
                self._take_answer(report)
            case m.Ended():
                self._check_ending(report.failure)
                return False
        return True

    def _may_step(self) -> bool:
        """Whether to permit the next model call: not after a handoff, nor once the SDK's history is out of date."""
        context, thread, settings = self._context, self._thread, self._context.member(self._thread).compaction
        may_go_on, uses, self._uses = self._release(), self._uses.values(), {}
        if not may_go_on or self._has_other_result:
            return False
        is_cut = long_results.are_too_long((use.result for use in uses), settings)
        return not (
            uses and (is_cut or context.background.news(thread) or compaction.is_due(context, thread, settings))
        )

    def _replay(self, asked: m.Replay) -> bool:
        """Play the SDK a reply that makes the unchecked calls again, so that its guardrails see their results.

        The SDK would refuse a call of a tool that it lacks, such as a sub-agent's. Such a result stays withheld.
        """
        renamed = {use.called_as: use.name for use in self._uses.values() if use.called_as}
        asked.aliases |= {name: called_as for called_as, name in renamed.items()}
        lacking = [use for use in self._uses.values() if asked.aliases.get(use.name, use.name) not in asked.offered]
        for use in lacking:
            self._recorder.release(use, use.result)
        if not lacking:
            played = replayed(asked, self._replayed)
            self._send(m.Proceed(turn=self._number, call=asked.call, played=played, renamed=renamed))
        return not lacking

    def _release(self, answer: str | None = None) -> bool:
        """The SDK is done with the latest calls. A result that it has not passed on stays withheld.

        Returns whether the conversation is still the agent's, and as the SDK knows it.
        """
        for use in (use for use in self._uses.values() if use.unchecked):
            self._recorder.release(use, answer if answer and answer.strip() == use.real_result.strip() else use.result)
            self.has_progressed = True
        return not (self._calls.first_handoff or self._replayed or any(use.is_open for use in self._uses.values()))

    def _take_reply(self, reply: m.Replied) -> None:
        self._show(reply.text[self._streamed :])
        self._streamed = 0
        self._crashes.replied(self.alone)
        if error := unusable_reply(reply, self._context.member(self._thread), self._meter.label(reply)):
            raise error
        self._text, self._reply = reply.text, None
        for asked in reply.calls:
            self._add(asked)

    def _take_answer(self, answer: m.Answered) -> None:
        self._context.traffic.passed(self._number, answer.text)
        if not self._release(answer.text):
            return
        if error := unusable_answer(answer, self._context.member(self._thread)):
            raise error
        self._show("" if self._text else answer.text)
        self._run_state.say(self._thread, "assistant", answer.text)
        self.has_progressed = True

    def _amend(self, passed: m.Passed) -> None:
        """Later turns, and other agents, get no more than a guardrail has let through."""
        if passed.prompt is not None:
            self._run_state.change(self._run_state.last_prompt(self._thread), text=passed.prompt)
        if passed.text:
            self._context.traffic.passed(self._number, passed.text)
        if passed.text and self._reply:
            self._run_state.change(self._reply, text=passed.text)
            self._show(passed.text)
        for call, result in passed.results:
            if (use := self._uses.get(call)) and use.unchecked:
                self._recorder.release(use, use.real_result if result is None else result)
                self.has_progressed = True
            elif use and use.state == "done" and result is not None:
                self._run_state.change(use, result=result, is_filtered=True)

    def _add(self, asked: m.RequestedCall) -> ToolUse:
        use = self._uses[asked.call] = self._calls.add(self._latest_reply(), asked)
        self.has_progressed = True
        return use

    async def _invoke(self, report: m.Invoke) -> None:
        use = self._add(report.asked) if report.asked else self._uses[report.call]
        self._invoked[use] = report.call
        if use.own and report.harmless:
            self._run_state.change(use, harmless=True, is_inert=True)
        if report.guarded and use.is_open and not self._calls.is_handoff(use):
            self._run_state.change(use, guarded=True)
        is_apart = self.alone or self._crashes.tools_alone
        if not is_apart:
            await self._calls.apply_conditions(use)
        if not use.is_open:
            await self._answer(use, use.real_result)
        elif use.own:
            self._leave_to_sdk(use)
        elif use.state == "waiting" or is_apart:
            # No worker waits for a person, and the spare one must not wait for a delegate, which may need it too.
            await self._answer(use, None, held=True)
        elif running.is_left_to_sdk(self._context, use, self._line):
            self._leave_to_sdk(use)
        else:
            self._calls.start(use).add_done_callback(self._inbox.put)

    def _leave_to_sdk(self, use: ToolUse) -> None:
        if stand_ins.is_due(self._context, use):
            self._offered.add(use)
            self._context.errand(stand_ins.for_call(self._context, use)).add_done_callback(self._inbox.put)
        else:
            self._functions.append(use)

    async def _permit_functions(self) -> None:
        uses, self._functions = self._functions, []
        await running.permit(self._run_state, uses)
        for use in uses:
            if await self._answer(use, None):
                self.running.append(use)
            else:
                running.never_ran(self._run_state, [use])

    async def _answer(self, use: ToolUse, result: str | None, held: bool = False) -> bool:
        call, linked = self._invoked.pop(use), await files.linked_in(self._run_state, result)
        return self._send(m.Answer(turn=self._number, call=call, result=result, held=held, files=linked))

    def _check_ending(self, failure: m.Failure | None) -> None:
        self._meter.close(were_made=False)
        member = self._context.member(self._thread)
        if failure:
            is_of_model = self._latest and failure.error_type.startswith(("Provider", "BadReply"))
            self._context.budget.refund(bool(is_of_model))  # it will be made again
            raise refusal(failure, member, self._meter.label(self._latest) if self._latest else member.model.label)
        if not self.has_progressed:
            raise blame(member, "the SDK ended its loop without a reply from the model", "NoReply")

    def _show(self, text: str, is_last: bool = True) -> None:
        self._recorder.delta(self._thread, self._thread.agent, self._number, text, is_last)

    def _latest_reply(self) -> Message:
        self._reply = self._reply or self._run_state.say(self._thread, "assistant", self._text)
        return self._reply
