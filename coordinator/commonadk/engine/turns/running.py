"""Runs a function for a call, from the journalling of its start to that of its result."""

import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from typing import NamedTuple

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
        context.run_state.change(use, state_changes=shared.set_state(context.run_state, context.recorder, report.state))
    context.recorder.finish(use, with_files(context.run_state, use, outcome, report.files), report.duration_ms, worker)


def with_files(run_state: RunState, use: ToolUse, outcome: Outcome, made: list[m.FileData]) -> Outcome:
    """Keep the files of a result. The outcome is another if the run has no room for them."""
    if made and not files.has_room(run_state, made):
        cause = f"its files are over the limit of {files.MAX_MADE_BYTES >> 20} MiB for one run"
        return Outcome(f"{RAN_BUT.format(use.tool)} {cause}", failed=True)
    run_state.attach((each.file for each in made), is_made=True, call=use.number)
    return outcome


async def run_apart(
    context: RunContext, use: ToolUse, tool: CrewTool, alone: bool, may_run: Callable[[], bool] | None
) -> None:
    """Run a function without its agent's SDK, on a worker or in the caller's process. Raises WorkerLost.

    A call that may change the state waits for the others that may. Then `may_run` applies its `when:` again, or two
    parallel calls would each find room in a budget that has it for one.
    """
    run_state, is_first_try = context.run_state, use.state == "ready"
    async with _line_to(context, use, tool, alone) as line:
        start, has_state = await _start(context, use, tool, line.needs), "state" in line.needs
        async with context.state_lock if has_state else contextlib.nullcontext():
            if has_state and is_first_try and may_run and not may_run():
                return
            start.context = (
                shared.context_of(run_state, shared.call_id(run_state, use), has_state) if line.needs else None
            )
            if is_first_try:
                await permit(run_state, [use])
            report = await line.call(start, lambda: never_ran(run_state, [use] * is_first_try))
            returned(context, use, report, line.worker)


async def check_apart(context: RunContext, use: ToolUse, tool: CrewTool, alone: bool, arguments: str) -> Report:
    """Have arguments validated where the function is. See `only_check` of `start_call`."""
    async with _line_to(context, use, tool, alone) as line:
        start = await _start(context, use, tool, line.needs, arguments)
        start.context = (
            shared.context_of(context.run_state, shared.call_id(context.run_state, use), False) if line.needs else None
        )
        return await line.call(start, lambda: None)


class _Line(NamedTuple):
    """The way to the process that has a function."""

    worker: str
    needs: Collection[m.Need]
    call: Callable[[m.StartCall, Callable[[], None]], Awaitable[Report]]
    """Sends the call, and waits for its result. It calls the second argument if the call could not be sent."""


@contextlib.asynccontextmanager
async def _line_to(context: RunContext, use: ToolUse, tool: CrewTool, alone: bool) -> AsyncIterator[_Line]:
    async def in_caller(start: m.StartCall, _: Callable[[], None]) -> Report:
        assert context.caller
        fields = start.model_dump(include={"arguments", "tool_timeout", "context", "files", "only_check"})
        return await context.caller.call(replies.CallTool(0, use.agent, use.tool, **fields))

    async def in_worker(start: m.StartCall, on_unsent: Callable[[], None]) -> Report:
        start.turn, meter = number, Meter(context, thread, line.worker)
        if not line.send(start):
            on_unsent()
        while not isinstance(report := await inbox.get(), m.Returned):
            match report:
                case m.Continue() | m.Sent() | m.Received() | m.Replied() | m.Unanswered():
                    await meter.take(report, line.send)
                case Exception():
                    raise report
                case m.Ended(failure=failure):
                    raise blame(context.member(thread), str(failure and failure.message), "WorkerFailed")
        meter.close(were_made=True)
        return report

    if tool.in_caller:
        yield _Line("caller", tool.needs, in_caller)
        return
    thread, number, inbox = context.run_state.threads[use.thread], next(turn_numbers), Inbox[m.TurnReport | Exception]()
    async with context.workers.open([use.agent], number, inbox.put, alone) as line:
        yield _Line(line.worker, line.needs_of(use.agent, tool.label), in_worker)


async def _start(
    context: RunContext, use: ToolUse, tool: CrewTool, needs: Collection[m.Need], to_check: str | None = None
) -> m.StartCall:
    thread = context.run_state.threads[use.thread]
    start = m.StartCall(
        turn=0,
        traceparent=context.recorder.traceparent(use.thread),
        agent=use.agent,
        function=tool.label,
        arguments=to_check or use.arguments,
        tool_timeout=context.budget.limits.tool_timeout,
        model=context.member(thread, use.agent).model.spec,
        only_check=to_check is not None,
        **context.opening,
    )
    if "files" in needs:
        seen = files.seen_in(context.run_state, thread)
        await files.send_along(context.run_state, thread, start, [*seen, start.arguments])
    return start
