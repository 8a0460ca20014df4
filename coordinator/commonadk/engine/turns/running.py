"""Runs a function for a call, from the journalling of its start to that of its result."""

import contextlib
import time
from collections.abc import AsyncIterator, Collection

from commonadk.engine.context import RunContext, turn_numbers
from commonadk.engine.crew.tools import CrewTool
from commonadk.engine.limits.meter import Meter
from commonadk.engine.services import Line
from commonadk.engine.state import files, replay, shared
from commonadk.engine.state.recorder import Outcome
from commonadk.engine.state.records import ToolUse
from commonadk.engine.state.run_state import RunState
from commonadk_protocol import clients, replies
from commonadk_protocol import messages as m
from commonadk_protocol.conversation import RAN_BUT
from commonadk_protocol.inbox import Inbox

from .failures import blame

Report = m.Returned | clients.Result


def is_left_to_sdk(context: RunContext, use: ToolUse, line: Line) -> bool:
    """Whether the call runs within its turn. A function that takes a Context, or edited arguments, runs apart."""
    if use.own:
        return True
    definition = tool.definition if (tool := context.tool_of(use)) else None
    return isinstance(definition, m.FunctionTool) and not (
        use.proposed or line.needs_of(use.agent, definition.function)
    )


async def permit(run_state: RunState, uses: list[ToolUse]) -> None:
    """Put the start of these calls on disk. Only then may a worker be told to run them."""
    for use in uses:
        run_state.change(use, state="started", started_at=time.time())
    try:
        await run_state.store.saved(synced=True)
    except BaseException:
        never_ran(run_state, uses)
        raise


def never_ran(run_state: RunState, uses: list[ToolUse]) -> None:
    for use in uses:
        run_state.change(use, state="ready")


def returned(context: RunContext, use: ToolUse, report: Report, worker: str) -> None:
    """Record a result. Its files and its changes to the state are kept with it, or not at all."""
    outcome = replay.timed_out(use, report.result) if report.timed_out else Outcome(report.result, report.failed)
    if report.state is not None:
        shared.set_state(context.run_state, context.recorder, report.state)
    context.recorder.finish(use, with_files(context.run_state, use, outcome, report.files), report.duration_ms, worker)


def with_files(run_state: RunState, use: ToolUse, outcome: Outcome, made: list[m.FileData]) -> Outcome:
    """Keep the files of a result. The outcome is another if the run has no room for them."""
    if made and not files.has_room(run_state, made):
        cause = f"its files are over the limit of {files.MAX_MADE_BYTES >> 20} MiB for one run"
        return Outcome(f"{RAN_BUT.format(use.tool)} {cause}", failed=True)
    run_state.attach((each.file for each in made), is_made=True, call=use.number)
    return outcome


async def run_apart(context: RunContext, use: ToolUse, tool: CrewTool, alone: bool) -> None:
    """Run a function without its agent's SDK, on a worker or in the caller's process. Raises WorkerLost."""
    await _call(context, use, tool, alone, None)


async def check_apart(context: RunContext, use: ToolUse, tool: CrewTool, alone: bool, arguments: str) -> Report:
    """Have arguments validated where the function is. See `only_check` of `start_call`."""
    return await _call(context, use, tool, alone, arguments)


async def _call(context: RunContext, use: ToolUse, tool: CrewTool, alone: bool, to_check: str | None) -> Report:
    function = tool.definition.function if tool.definition.kind == "function" else use.tool
    start = m.StartCall(
        turn=next(turn_numbers),
        agent=use.agent,
        function=function,
        arguments=to_check or use.arguments,
        tool_timeout=context.budget.limits.tool_timeout,
        only_check=to_check is not None,
    )
    return await (_in_caller(context, use, tool, start) if tool.in_caller else _in_worker(context, use, start, alone))


async def _in_caller(context: RunContext, use: ToolUse, tool: CrewTool, start: m.StartCall) -> Report:
    assert context.caller
    async with _prepared(context, use, start, tool.needs):
        more = start.model_dump(include={"arguments", "tool_timeout", "context", "files", "only_check"})
        report = await context.caller.call(replies.CallTool(start.turn, use.agent, use.tool, **more))
        if not start.only_check:
            returned(context, use, report, "caller")
        return report


async def _in_worker(context: RunContext, use: ToolUse, start: m.StartCall, alone: bool) -> Report:
    thread, is_first_try = context.run_state.threads[use.thread], use.state == "ready" and not start.only_check
    start.traceparent = context.recorder.traceparent(use.thread)
    start.model = context.member(thread, use.agent).model.spec
    inbox: Inbox[m.TurnReport | Exception] = Inbox()
    async with (
        context.workers.open([use.agent], start.turn, inbox.put, alone) as line,
        _prepared(context, use, start, line.needs_of(use.agent, start.function)),
    ):
        if not line.send(start) and is_first_try:
            never_ran(context.run_state, [use])
        meter = Meter(context, thread, line.worker)
        while not isinstance(report := await inbox.get(), m.Returned):
            match report:
                case m.Continue() | m.Replied() | m.Unanswered():
                    await meter.take(report, line.send)
                case Exception():
                    raise report
                case m.Ended(failure=failure):
                    raise blame(context.member(thread), str(failure and failure.message), "WorkerFailed")
        meter.close(were_made=True)
        if not start.only_check:
            returned(context, use, report, line.worker)
        return report


@contextlib.asynccontextmanager
async def _prepared(
    context: RunContext, use: ToolUse, start: m.StartCall, needs: Collection[m.Need]
) -> AsyncIterator[None]:
    """Give the call what it needs, and permit it. One that may change the state waits for the others that may."""
    run_state, has_state = context.run_state, "state" in needs and not start.only_check
    if "files" in needs:
        thread = run_state.threads[use.thread]
        await files.send_along(run_state, thread, start, [*files.seen_in(run_state, thread), start.arguments])
    async with context.state_lock if has_state else contextlib.nullcontext():
        if needs:
            start.context = shared.context_of(run_state, str(use.number), has_state)
        if use.state == "ready" and not start.only_check:
            await permit(run_state, [use])
        yield
