"""The tool calls of one turn, from the model's asking to a result. They outlast the turn's worker."""

import asyncio
import time
from typing import Any

from commonadk_protocol import messages as m
from commonadk_protocol.conversation import DROPPED_FOR, NOW_WITH, parse_arguments
from commonadk_protocol.inbox import Inbox

from ..errors import RunFailed, suggest
from . import replay
from .budget import LimitExceeded
from .crew import Edge, Tool
from .names import legal_name
from .questions import read_question
from .recorder import Outcome, failed
from .records import Message, Thread, ToolUse
from .stage import Place, Stage, Waiting, turn_numbers
from .tries import Tries
from .workers import WorkerLost


class Calls:
    def __init__(self, stage: Stage, thread: Thread, tries: Tries) -> None:
        self.first_handoff: str | None = None
        """Of the latest reply. Settled as calls are added, since an SDK may start them in any order."""
        self._stage = stage
        self._thread = thread
        self._tries = tries
        self._progress = stage.progress
        self._recorder = stage.recorder
        self._tasks: dict[ToolUse, asyncio.Task[ToolUse]] = {}

    def tool_of(self, use: ToolUse) -> Tool | None:
        """None if it has left the project since the call was made."""
        known = use.agent in self._stage.crew.project.agents
        tool = self._stage.crew.member(use.agent).tools.get(use.name) if known else None
        return tool if tool and tool.label == use.tool else None

    def record(self, agent: str, reply: Message | None, name: str, arguments: str = "{}") -> ToolUse:
        tool = self._stage.crew.member(agent).tools.get(name)
        use = ToolUse(
            number=len(self._progress.uses),
            thread=self._thread.number,
            reply=reply.number if reply else None,
            agent=agent,
            tool=tool.label if tool else name,
            name=legal_name(name),
            arguments=arguments,
        )
        self._progress.add(use)
        self._recorder.requested(use)
        return use

    def add(self, agent: str, reply: Message | None, name: str, arguments: str) -> ToolUse:
        """Take a call from a model. It may be done at once, or wait for a person.

        Only legal names and sound JSON enter the history, whatever the model wrote.
        """
        tools = self._stage.crew.member(agent).tools
        try:
            parsed = parse_arguments(arguments)
        except ValueError as error:
            problem = failed(f"the arguments of {name} are not a valid JSON object: {error}")
            self._recorder.finish(use := self.record(agent, reply, name), problem, readable=False)
            return use
        use = self.record(agent, reply, name, arguments if parsed else "{}")
        if (tool := tools.get(name)) is None:
            self._recorder.finish(use, failed(f"there is no tool `{name}`{suggest(name, tools)}"))
        elif problem_with_arguments := _misfit(tool, parsed):
            self._recorder.finish(use, failed(f"invalid arguments for {tool.label}: {problem_with_arguments}"))
        elif tool.edge and tool.edge.kind == "handoff":
            # The same one twice is harmless, unless a person would be asked about each.
            use.lost_to = None if self.first_handoff == tool.edge.to and not tool.needs_approval else self.first_handoff
            self.first_handoff = self.first_handoff or tool.edge.to
        elif original := replay.original(use, self._progress, tool.idempotent):
            use.replay_of = original.number
            self._recorder.finish(use, Outcome(original.result, original.failed, unknown=original.state == "unknown"))
            if original.state == "unknown":
                self._tries.insisted(use.tool, original.result)
        self._hold(use)
        return use

    def start(self, use: ToolUse, source: Place | None = None) -> asyncio.Task[ToolUse]:
        """See to a call without the SDK. It is still open afterwards if it waits for a person."""
        task = self._tasks[use] = asyncio.create_task(self._perform(use, source or Place.of(self._thread)))
        return task

    async def settle(self) -> None:
        """Bring every open call to its result, or raise Waiting once only people can help."""
        for use in self._progress.open_uses(self._thread):
            self._hold(use)
            if use.state != "waiting" and use not in self._tasks:
                self.start(use)
        if self._tasks:
            await asyncio.gather(*self._tasks.values())
            self._tasks.clear()
        if self._progress.open_uses(self._thread):
            raise Waiting

    async def close(self) -> None:
        """Wait for what is cancelled, so that no event comes after the end of the run."""
        for task in self._tasks.values():
            task.cancel()
        if self._tasks:
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def let_run(self, uses: list[ToolUse]) -> None:
        """Returns once a worker may be told to run these functions."""
        for use in uses:
            self._progress.change(use, state="started", started_at=time.time())
        try:
            await self._progress.store.saved(synced=True)
        except BaseException:
            self.never_ran(uses)
            raise

    def never_ran(self, uses: list[ToolUse]) -> None:
        for use in uses:
            self._progress.change(use, state="ready")

    def _hold(self, use: ToolUse) -> None:
        tool, is_undecided = self.tool_of(use), use.state == "ready" and not (use.decision or use.lost_to)
        if is_undecided and tool and (tool.is_question or tool.needs_approval):
            self._progress.change(use, state="waiting", request="question" if tool.is_question else "approval")

    async def _perform(self, use: ToolUse, source: Place) -> ToolUse:
        tool = self.tool_of(use)
        if use.child:
            await self._await_delegate(use, self._progress.threads[use.child])
        elif tool and tool.edge:
            await self._take_edge(use, tool.edge, source)
        else:
            while use.is_open:
                await self._try_function(use, tool)
        return use

    async def _take_edge(self, use: ToolUse, edge: Edge, source: Place) -> None:
        if edge.kind == "handoff":
            if not use.lost_to:
                self._progress.change(self._thread, handoff=edge.to)
            self._recorder.finish(use, handoff_outcome(edge.to, use.lost_to))
            return
        place = self._stage.transfer(source, "delegate", edge.to, use.number)
        message = parse_arguments(use.arguments)["message"]
        child = self._progress.open_thread(place.path, place.depth, message, caller=use.thread)
        self._progress.change(use, state="started", started_at=time.time(), child=child.number)
        await self._await_delegate(use, child)

    async def _await_delegate(self, use: ToolUse, child: Thread) -> None:
        """The delegate's failure is a result. Only a limit of the whole run raises."""
        try:
            outcome = Outcome(await self._stage.converse(child))
        except Waiting:
            return
        except LimitExceeded:
            raise
        except RunFailed as error:
            self._recorder.abandon(child)
            if error.error_type == replay.UNKNOWN_OUTCOME:
                replay.leave_unknown(use, "the run was interrupted", self._progress, self._recorder)
                return
            # A worker's last output may be of other people's runs.
            cause, _, detail = self._recorder.mask(error.message).partition("\n")
            outcome = failed(cause)._replace(detail=detail)
        self._recorder.finish(use, outcome)

    async def _try_function(self, use: ToolUse, tool: Tool | None) -> None:
        if use.state == "started" and not (tool and tool.idempotent):
            cause = str(self._tries.latest or "the run was interrupted")
            replay.leave_unknown(use, cause, self._progress, self._recorder)
        elif tool and tool.in_caller and self._stage.caller:
            await self.let_run([use])
            timeout = self._stage.budget.limits.tool_timeout
            done = await self._stage.caller.call(use.agent, use.tool, use.arguments, timeout)
            self._recorder.finish(use, Outcome(done.result, done.failed), done.duration_ms, "caller")
        elif tool is None or tool.offer.kind != "function":
            self._recorder.finish(use, failed(f"there is no tool `{use.tool}` any more"))
        else:
            self._tries.check()
            alone = self._tries.tools_alone
            try:
                await self._run_function(use, tool.offer, alone)
            except WorkerLost as error:
                self._tries.lost(error, in_tool=use.state == "started", alone=alone and use.state == "started")
                replay.interrupt(self._thread, self._progress, self._recorder)

    async def _run_function(self, use: ToolUse, offer: m.FunctionTool, alone: bool) -> None:
        number, timeout = next(turn_numbers), self._stage.budget.limits.tool_timeout
        start = m.StartCall(
            turn=number, agent=use.agent, function=offer.function, arguments=use.arguments, tool_timeout=timeout
        )
        start.traceparent = self._recorder.traceparent(use.thread)
        inbox: Inbox[m.TurnReport | Exception] = Inbox()
        async with self._stage.workers.open([use.agent], number, inbox.put, alone) as (send, worker):
            is_repeat = use.state == "started"
            if not is_repeat:
                await self.let_run([use])
            if not send(start) and not is_repeat:
                self.never_ran([use])
            if isinstance(report := await inbox.get(), Exception):
                raise report
        assert isinstance(report, m.Returned)
        self._recorder.finish(use, Outcome(report.result, report.failed), report.duration_ms, worker)


def handoff_outcome(to: str, lost_to: str | None) -> Outcome:
    return failed(DROPPED_FOR.format(lost_to)) if lost_to else Outcome(f"{NOW_WITH} {to}.")


def _misfit(tool: Tool, arguments: dict[str, Any]) -> str | None:
    """A function's arguments are checked by its worker."""
    if tool.edge and tool.edge.kind == "delegate":
        message = arguments.get("message")
        return None if isinstance(message, str) and message.strip() else "`message` must be text"
    if tool.is_question:
        try:
            read_question(arguments)
        except ValueError as error:
            return str(error)
    return None
