"""The tool calls of one turn, from the model's asking to a result. They outlast the turn's worker."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable
from typing import Any

from commonadk.engine.context import RunContext, Waiting
from commonadk.engine.crew.builtins import Builtin, CancelTask, LoadSkill, Plan, ReadLongResult, Spawn, WaitForTasks
from commonadk.engine.crew.crew import Member
from commonadk.engine.crew.helpers import brief_of
from commonadk.engine.crew.names import legal_name
from commonadk.engine.crew.tools import CrewTool
from commonadk.engine.people.questions import read_question
from commonadk.engine.services import ServerLost, Toolbox, ToolFailed, ToolTimedOut, WorkerLost
from commonadk.engine.state import replay
from commonadk.engine.state.recorder import Outcome, failed
from commonadk.engine.state.records import Message, Thread, ToolUse
from commonadk.engine.work import delegation, deliverables, long_results, plans
from commonadk.errors import suggest
from commonadk.project.schemas.json_schema import Uncheckable
from commonadk_protocol import messages as m
from commonadk_protocol.conversation import DROPPED_FOR, NOW_WITH, parse_arguments

from . import approval, running, stand_ins
from .crash_policy import CrashPolicy

_RECORD_ONLY = (Spawn, Plan, WaitForTasks, CancelTask, ReadLongResult)


class Calls:
    """Records each tool call, decides whether it runs, waits or has a result already, and runs what no SDK does."""

    def __init__(self, context: RunContext, thread: Thread, crashes: CrashPolicy) -> None:
        self.first_handoff: str | None = None
        """The destination of the latest reply's first handoff. Noted early, as SDKs run calls in any order."""
        self._context = context
        self._thread = thread
        self._crashes = crashes
        self._run_state = context.run_state
        self._recorder = context.recorder
        self._tasks: dict[ToolUse, asyncio.Task[ToolUse]] = {}
        self._conditions: dict[ToolUse, Callable[[], bool]] = {}  # those that have been applied, to apply again

    def is_handoff(self, use: ToolUse) -> bool:
        return bool((tool := self._context.tool_of(use)) and tool.edge and tool.edge.kind == "handoff")

    def record(
        self, reply: Message | None, name: str, arguments: str = "{}", own: bool = False, part: str | None = None
    ) -> ToolUse:
        tool = _own_tool(name) if own else self._context.member(self._thread).tools.get(name)
        use = ToolUse(
            number=len(self._run_state.uses),
            thread=self._thread.number,
            reply=reply.number if reply else None,
            agent=self._thread.agent,
            tool=tool.label if tool else name,
            name=legal_name(name),
            arguments=arguments,
            harmless=not (tool and tool.is_replayed) or bool(tool and tool.idempotent),
            is_inert=bool(tool and tool.builtin in (LoadSkill, *_RECORD_ONLY)),
            own=own,
            part=part,
        )
        self._run_state.add(use)
        self._recorder.requested(use)
        return use

    def add(self, reply: Message | None, asked: m.RequestedCall, redoes: Iterable[ToolUse] = ()) -> ToolUse:
        """Take a call from a model. It may be done at once, or wait for a person.

        Only legal names and sound JSON enter the history, whatever the model wrote.
        """
        tools = (member := self._context.member(self._thread)).tools
        name, arguments, problem = asked.name, asked.arguments, None
        try:
            parsed = parse_arguments(arguments)
        except ValueError as error:
            problem = failed(f"the arguments of {name} are not a valid JSON object: {error}")
        if asked.cut:  # what came may look whole, and lack the argument that matters
            problem = failed(f"your reply reached `max_tokens` within this call of {name}, so it did not run")
        if problem:
            self._recorder.finish(use := self.record(reply, name), problem, readable=False)
            return use
        use = self.record(reply, name, arguments if parsed else "{}", asked.own)
        use.called_as, use.redoes = asked.called_as, [each.number for each in redoes]
        if (tool := _own_tool(name) if asked.own else tools.get(name)) is None:
            self._recorder.finish(use, failed(f"there is no tool `{name}`{suggest(name, tools)}"))
        elif use.own and name in tools and tools[name].needs_approval:  # what ran afterwards would be the original
            self._recorder.finish(use, failed(f"{name} needs approval, so `configure` cannot put another in its place"))
        elif problem_with_arguments := _misfit(member, tool, parsed):
            self._recorder.finish(use, failed(f"invalid arguments for {tool.label}: {problem_with_arguments}"))
        elif tool.edge and tool.edge.kind == "handoff":
            # The same one twice is harmless, unless a person would be asked about each.
            use.lost_to = None if self.first_handoff == tool.edge.to and not tool.needs_approval else self.first_handoff
            self.first_handoff = self.first_handoff or tool.edge.to
        elif recorded := replay.recorded(use, tool, self._run_state, self._context.crew):
            self._recorder.finish(use, recorded)
            if recorded.unknown:
                self._crashes.insisted(use.tool, recorded.result)
        elif use.own and use.was_unknown:  # it could not run after an approval
            self._recorder.finish(use, replay.unknown(use, "an earlier run of this session was cut short within it"))
        elif refusal := tool.edge and deliverables.refusal(self._run_state, tool.edge):  # before a person is asked
            self._recorder.finish(use, refusal)
        self._hold_for_person(use)
        return use

    def refused_by_sdk(self, ran: m.Ran, reply: Message | None) -> None:
        """Record a call that never came to the gate, since the SDK or its middleware answered it."""
        try:
            arguments = ran.arguments if parse_arguments(ran.arguments) else "{}"
        except ValueError:
            arguments = "{}"
        self._recorder.finish(self.record(reply, ran.tool, arguments), Outcome(ran.result, failed=True))

    def start(self, use: ToolUse) -> asyncio.Task[ToolUse]:
        """Carry a call out without the SDK. It is still open afterwards if it waits for a person."""
        task = self._tasks[use] = asyncio.create_task(self._perform(use))
        return task

    def start_once(self, use: ToolUse) -> asyncio.Task[ToolUse]:
        """As `start`, unless the call is still going: a delegate goes on while its caller's worker is replaced."""
        task = self._tasks.get(use)
        return task if task and not task.done() else self.start(use)

    async def stop(self, use: ToolUse) -> None:
        """End a call that is going, since nobody waits for it any more."""
        if (task := self._tasks.get(use)) and self._tasks.pop(use).cancel():
            await asyncio.gather(task, return_exceptions=True)
            if use.is_open:
                self._recorder.abandon_call(use)

    async def settle(self) -> None:
        """Bring every open call to its result, or raise Waiting once only people can help."""
        for use in self._run_state.open_uses(self._thread):
            self._hold_for_person(use)
            if use.state != "waiting" and use not in self._tasks:
                self.start(use)
        await self.wait()
        for use in self._run_state.open_uses(self._thread):
            if use.tool == WaitForTasks.name and use.state == "ready":  # a later call may have cancelled its task
                await self._perform(use)
        if self._run_state.open_uses(self._thread):
            raise Waiting

    async def wait(self) -> None:
        """Wait for the calls that have been started."""
        if self._tasks:
            await asyncio.gather(*self._tasks.values())
            self._tasks.clear()

    async def close(self) -> None:
        """Wait for what is cancelled, so that no event comes after the end of the run."""
        for task in self._tasks.values():
            task.cancel()
        if self._tasks:
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)
            self._tasks.clear()

    async def apply_conditions(self, use: ToolUse) -> None:
        """Await this before a call runs. If its approval has a `when:`, it may wait for a person afterwards."""
        while use.state == "ready" and not (use.decision or use.lost_to or use in self._conditions):
            if not (conditions := self._conditions_of(use)):
                return
            self._crashes.check()
            try:
                alone, tool = self._crashes.tools_alone, self._context.tool_of(use)
                self._conditions[use] = await approval.apply_conditions(self._context, use, tool, conditions, alone)
            except WorkerLost as error:
                self._crashes.lost(error, in_tool=True, alone=alone)

    def _conditions_of(self, use: ToolUse) -> Collection[str]:
        if use.own:
            return self._context.crew.project.agents[use.agent].config.needs_approval.get(use.tool, ())
        return tool.conditions if (tool := self._context.tool_of(use)) else ()

    def _hold_for_person(self, use: ToolUse) -> None:
        tool, is_undecided = self._context.tool_of(use), use.state == "ready" and not (use.decision or use.lost_to)
        if tool and tool.is_question and parse_arguments(use.arguments).get("schema"):
            return  # _ask() checks that first
        always_asks = tool and tool.needs_approval and not tool.conditions
        if is_undecided and tool and tool.is_question:
            self._run_state.change(use, state="waiting", request="question")
        elif is_undecided and tool and (always_asks or use.was_unknown):
            self._context.hold_for_approval(use)

    async def _perform(self, use: ToolUse) -> ToolUse:
        context, tool = self._context, self._context.tool_of(use)
        builtin = WaitForTasks if use.unasked else tool and tool.builtin
        await self.apply_conditions(use)
        if use.state == "waiting" or not use.is_open:
            return use
        if use.child:
            await delegation.follow(context, use)
        elif tool and tool.edge and tool.edge.kind == "delegate":
            await delegation.delegate(context, use, tool.edge)
        elif tool and tool.edge:
            if not use.lost_to:
                self._run_state.change(self._thread, handoff=tool.edge.to)
            self._recorder.finish(use, handoff_outcome(tool.edge.to, use.lost_to))
        elif tool and tool.is_question:
            await self._ask(use)
        elif builtin and builtin in _RECORD_ONLY:
            await self._run_builtin(use, builtin)
        else:
            while use.state in ("ready", "started"):
                await self._try_function(use, tool)
        return use

    async def _ask(self, use: ToolUse) -> None:
        try:
            await self._context.checker.check(read_question(parse_arguments(use.arguments))["schema"] or {}, None)
        except Uncheckable as error:
            self._recorder.finish(use, failed(f"invalid arguments for {use.tool}: `schema` {error}"))
        else:
            self._run_state.change(use, state="waiting", request="question")

    async def _run_builtin(self, use: ToolUse, builtin: type[Builtin]) -> None:
        """Run a builtin that changes only the run's records. A crash leaves it either done or not begun."""
        context, thread, outcome = self._context, self._thread, None
        self._run_state.change(use, started_at=time.time())
        match asked := builtin.read(parse_arguments(use.arguments)):
            case Spawn():
                await delegation.spawn(context, use, asked)
            case Plan():
                outcome = plans.keep(self._run_state, self._recorder, thread, asked)
            case WaitForTasks():
                outcome = await context.background.wait(thread, asked)
            case CancelTask():
                outcome = await context.background.cancel(thread, asked.task)
            case ReadLongResult():
                history, settings = self._run_state.history(thread), context.member(thread).compaction
                outcome = long_results.read(history, asked, settings, self._recorder.secrets)
        if outcome:
            self._recorder.finish(use, outcome)

    async def _try_function(self, use: ToolUse, tool: CrewTool | None) -> None:
        if use.own and (use.state != "started" or use.harmless):
            did = "was interrupted" if use.state == "started" else "did not run"
            self._recorder.finish(use, failed(f"this call of {use.tool} {did}; make it again if it is still needed"))
        elif use.state == "started" and not (tool and tool.may_run_again):
            cause = str(self._crashes.latest or "the run was interrupted")
            self._recorder.finish(use, replay.cut_short(use, self._recorder.mask(cause)))
        elif stand_ins.is_due(self._context, use):
            await stand_ins.for_call(self._context, use)
        elif tool and (tool.builtin or tool.server) and self._context.toolbox:
            await self._use_toolbox(use, tool, self._context.toolbox)
        elif tool is None or not (tool.definition.kind == "function" or (tool.in_caller and self._context.caller)):
            self._recorder.finish(use, failed(f"there is no tool `{use.tool}` any more"))
        else:
            self._crashes.check()
            alone = self._crashes.tools_alone
            try:
                await running.run_apart(self._context, use, tool, alone, self._conditions.get(use))
            except WorkerLost as error:
                self._crashes.lost(error, in_tool=use.state == "started", alone=alone and use.state == "started")
                replay.interrupt(self._thread, self._run_state, self._recorder)

    async def _use_toolbox(self, use: ToolUse, tool: CrewTool, toolbox: Toolbox) -> None:
        is_repeat, timeout = use.state == "started", self._context.budget.limits.tool_timeout
        if not is_repeat:
            await running.permit(self._run_state, [use])
        try:
            member = self._context.member(self._thread)
            text, made = await toolbox.call(member, tool, parse_arguments(use.arguments), timeout)
            outcome = running.with_files(self._run_state, use, Outcome(text), m.FileData.of(made))
        except ServerLost as error:
            if tool.idempotent and not is_repeat:
                return
            cause = self._recorder.mask(str(error))
            outcome = failed(cause.partition("\n")[0]) if tool.idempotent else replay.cut_short(use, cause)
        except ToolTimedOut as error:
            outcome = replay.timed_out(use, f"Error: {error}")
        except ToolFailed as error:
            outcome = failed(str(error))
        self._recorder.finish(use, outcome, worker="coordinator")


def _own_tool(name: str) -> CrewTool:
    return CrewTool(name, m.FunctionTool(name=name, function=name))


def handoff_outcome(to: str, lost_to: str | None) -> Outcome:
    return failed(DROPPED_FOR.format(lost_to)) if lost_to else Outcome(f"{NOW_WITH} {to}.")


def _misfit(member: Member, tool: CrewTool, arguments: dict[str, Any]) -> str | None:
    """A function's arguments are checked by its worker, and those of a server's tool by that server."""
    if tool.edge and tool.edge.kind == "delegate":
        message = arguments.get("message")
        return None if isinstance(message, str) and message.strip() else "`message` must be text"
    try:
        if tool.is_question:
            read_question(arguments)
        elif tool.builtin and isinstance(asked := tool.builtin.read(arguments), Spawn):
            brief_of(member, asked)
    except ValueError as error:
        return str(error)
    return None
