"""A turn's stay on one worker: follows the SDK's loop, and gives it leave for each model call and function."""

import asyncio
from abc import ABC, abstractmethod
from typing import NoReturn

from commonadk_protocol import messages as m
from commonadk_protocol.codec import MessageTooLarge
from commonadk_protocol.conversation import Reply
from commonadk_protocol.inbox import Inbox

from . import compaction, long_results
from .calls import Calls
from .endings import blame, refusal, unusable
from .meter import Meter
from .offers import instructions_of, offers_of
from .output import asking_for
from .records import Thread, ToolUse
from .stage import Place, Stage, turn_numbers
from .tries import Tries

Report = m.TurnReport | asyncio.Task[ToolUse] | Exception


class Dispatch(ABC):
    """It may end with calls still open. Those are the turn's to settle."""

    def __init__(self, stage: Stage, thread: Thread, calls: Calls, tries: Tries) -> None:
        self.alone = tries.model_alone
        self.running: list[ToolUse] = []
        """The functions that the worker was told to run, and has not returned."""
        self.has_replied = False
        self.ran_own_tools = False
        """Whether the SDK has run tools that the history lacks, and that it would run again in another dispatch."""
        self._stage = stage
        self._thread = thread
        self._calls = calls
        self._tries = tries
        self._progress = stage.progress
        self._recorder = stage.recorder
        self._number = next(turn_numbers)
        self._inbox: Inbox[Report] = Inbox()
        self._invoked: dict[ToolUse, int] = {}  # with the worker's number for each, until it is answered
        self._functions: list[ToolUse] = []  # invoked, and not yet let run
        self._is_held = False  # a call waits for a person, and the worker must not
        self._has_other_result = False  # the model is due a result that differs from the one that the SDK has

    @abstractmethod
    async def _start_message(self) -> m.StartTurn | m.StartIsland: ...

    @abstractmethod
    async def _begin(self) -> None: ...

    @abstractmethod
    async def _handle(self, report: m.TurnReport) -> bool:
        """False once the worker's part is over."""

    @abstractmethod
    def _leave(self) -> None: ...

    async def play(self) -> None:
        start = await self._start_message()
        agents = [start.agent] if start.type == "start_turn" else [agent.name for agent in start.island.agents]
        start.traceparent = self._recorder.traceparent(self._thread.number)
        self._calls.first_handoff = None
        async with self._stage.workers.open(agents, self._number, self._inbox.put, self.alone) as line:
            self._send, self._worker = line
            try:
                await self._begin()
                self._send(start)
                while await self._take(await self._inbox.get()):
                    if self._functions and not self._inbox:  # so that parallel calls share a write to disk
                        await self._let_functions_run()
                    if self._is_held and not (self.running or self._functions) and not self._inbox:
                        break
            except MessageTooLarge:
                self._after_model(start.agent)  # no provider heard of it
                raise
            finally:
                self._leave()

    async def _take(self, report: Report) -> bool:
        if isinstance(report, Exception):
            raise report
        if not isinstance(report, asyncio.Task):
            return await self._handle(report)
        if (use := report.result()).is_open:
            self._is_held = True
        else:
            self._answer(use, use.result)
        return True

    def _invoke(self, use: ToolUse, number: int, source: Place | None = None) -> None:
        self._invoked[use] = number
        if not use.is_open:
            self._answer(use, use.result)
        elif (tool := self._calls.tool_of(use)) and tool.offer.kind == "function":
            self._functions.append(use)
        else:
            self._calls.start(use, source).add_done_callback(self._inbox.put)

    async def _let_functions_run(self) -> None:
        uses, self._functions = self._functions, []
        await self._calls.let_run(uses)
        for use in uses:
            if self._answer(use, None):
                self.running.append(use)
            else:
                self._calls.never_ran([use])

    def _answer(self, use: ToolUse, result: str | None) -> bool:
        return self._send(m.Answer(turn=self._number, call=self._invoked.pop(use), result=result))

    def _returned(self, use: ToolUse, report: m.Returned | m.Ran) -> None:
        self.running.remove(use)
        self._calls.returned(use, report, self._worker)
        self._has_other_result |= use.result != report.result

    async def _before_model(self, place: Place) -> None:
        """A model sees no result that the journal lacks."""
        self._stage.budget.model_call(place.path)
        agent, thread = self._stage.member(self._thread, place.path[-1]), self._thread
        self._progress.change(thread, asking=[*thread.asking, [agent.name, agent.model.label]])
        await self._progress.store.saved()

    def _after_model(self, agent: str) -> None:
        asking = list(self._thread.asking)
        if own := next((call for call in asking if call[0] == agent), None):
            asking.remove(own)
            self._progress.change(self._thread, asking=asking)

    def _fail(self, failure: m.Failure, agent: str) -> NoReturn:
        if not failure.mid_reply and (failure.status or failure.error_type == "ProviderUnreachable"):
            self._after_model(agent)  # a refused request uses no tokens
            self._stage.budget.refund(1)
        raise refusal(failure, self._stage.member(self._thread, agent))


class TurnDispatch(Dispatch):
    """The SDK runs one agent, and every edge is a tool."""

    def __init__(self, stage: Stage, thread: Thread, calls: Calls, tries: Tries) -> None:
        super().__init__(stage, thread, calls, tries)
        self._member = stage.member(thread)
        self._meter = Meter(self._member, stage.budget, stage.recorder, thread.number)
        self._uses: dict[int, ToolUse] = {}  # of the latest reply
        self._streamed = 0  # characters of the reply to come
        self._takes_calls_back = False

    async def _start_message(self) -> m.StartTurn:
        member, history = self._member, compaction.history_for(self._stage, self._thread, self._member.compaction)
        whole = self._progress.history(self._thread) if member.compaction else ()
        tools = await offers_of(member, self._stage.toolbox, long_results.has_any(whole, member.compaction))
        if not tools and member.model.spec.needs_a_tool and any(isinstance(e, Reply) and e.calls for e in history):
            tools = [m.NO_TOOLS]
        return m.StartTurn(
            turn=self._number,
            agent=member.name,
            instructions=asking_for(self._stage.output_schema(self._thread), instructions_of(member)),
            model=member.model.spec,
            tools=tools,
            history=history,
            tool_timeout=self._stage.budget.limits.tool_timeout,
            deltas=self._recorder.wants_deltas,
            options=member.options,
        )

    async def _begin(self) -> None:
        await self._before_model(Place.of(self._thread))

    def _leave(self) -> None:
        self._meter.settle()

    async def _handle(self, report: m.TurnReport) -> bool:
        self._meter.settle(report.total_usd if isinstance(report, m.Priced) else None)
        match report:
            case m.Delta():
                self._streamed += len(report.text)
                self._recorder.delta(self._thread, self._member.name, self._number, report.text, is_last=False)
            case m.Replied():
                self._record_reply(report)
            case m.Invoke():
                if self._takes_calls_back:
                    return False
                self._invoke(self._uses[report.call], report.call)
            case m.Returned():
                self._returned(self._uses[report.call], report)
            case m.Continue():
                if self._thread.handoff or any(use.is_open for use in self._uses.values()) or self._is_outdated():
                    return False
                await self._before_model(Place.of(self._thread))
                self._send(m.Proceed(turn=self._number))
            case m.Ended():
                self._check_ending(report.failure)
                return False
        return True

    def _is_outdated(self) -> bool:
        """Whether the model is due a history that the SDK does not have."""
        stage, thread = self._stage, self._thread
        has_news = self._has_other_result or bool(stage.background.news(thread))
        is_cut = long_results.are_too_long((use.result for use in self._uses.values()), self._member.compaction)
        return has_news or is_cut or compaction.is_due(stage, thread, self._member.compaction)

    def _record_reply(self, reply: m.Replied) -> None:
        member = self._member
        self._recorder.delta(self._thread, member.name, self._number, reply.text[self._streamed :])
        self._streamed = 0
        self._after_model(member.name)
        self._meter.replied(reply, self._worker)
        self._tries.replied(self.alone)
        if error := unusable(reply, member):
            raise error
        self.has_replied = True
        self._keep_reply(reply)

    def _keep_reply(self, reply: m.Replied) -> None:
        member, message = self._member, self._progress.say(self._thread, "assistant", reply.text)
        self._calls.first_handoff = None
        uses = [self._calls.add(member.name, message, call.name, call.arguments) for call in reply.calls]
        self._uses = dict(enumerate(uses))
        # No worker waits for a person, and the spare one must not wait for a delegate, which may need it too.
        self._takes_calls_back = self.alone or self._tries.tools_alone or any(u.state == "waiting" for u in uses)

    def _check_ending(self, failure: m.Failure | None) -> None:
        if failure:
            self._fail(failure, self._member.name)
        if self._thread.asking and (self._member.options is not None or not self.has_replied):
            raise blame(self._member, "the SDK ended its loop without a reply from the model", "NoReply")
        self._stage.budget.refund(len(self._thread.asking))  # the model call that was permitted but never made
        self._after_model(self._member.name)
