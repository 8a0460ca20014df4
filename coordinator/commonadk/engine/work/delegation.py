"""Calls that another thread answers: delegations, background tasks and helpers."""

from commonadk.engine.context import Place, RunContext, Waiting
from commonadk.engine.crew.builtins import Spawn
from commonadk.engine.crew.helpers import brief_of
from commonadk.engine.crew.tools import Edge
from commonadk.engine.limits.budget import LimitExceeded
from commonadk.engine.state import effects, files, replay
from commonadk.engine.state.recorder import Outcome, failed
from commonadk.engine.state.records import Thread, ToolUse
from commonadk.errors import RunFailed
from commonadk_protocol.conversation import parse_arguments
from commonadk_protocol.files import ids_in, with_links

from . import compaction, deliverables


async def delegate(context: RunContext, use: ToolUse, edge: Edge) -> None:
    run_state, call, source = context.run_state, use, _source(context, use)
    if refusal := deliverables.refusal(run_state, edge):
        return context.recorder.finish(use, refusal)
    if edge.background:
        context.budget.delegation(
            source.depth + 1, (*source.path, edge.to)
        )  # check `max_depth` before the model is told that the task has begun
        name = f"t{len(run_state.tasks) + 1}"
        use = context.own_call(
            run_state.threads[use.thread], "task", {"id": name, "agent": edge.to}, task_of=use.number
        )
        context.recorder.finish(call, Outcome(f"{edge.to} has begun, as task {name}."))
    place = context.transfer(source, "delegate", edge.to, use.number)
    message = deliverables.briefing(run_state, edge, parse_arguments(call.arguments)["message"])
    child = context.open_child(use, place, _with_files(context, use, message))
    if edge.delivers:
        deliverables.begin(run_state, edge, child)
    if edge.background:
        return context.background.start(use, follow(context, use))
    return await follow(context, use)


async def spawn(context: RunContext, use: ToolUse, asked: Spawn) -> None:
    try:
        brief = brief_of(context.member(context.run_state.threads[use.thread]), asked)
    except ValueError as error:  # the project has changed while the call waited
        context.recorder.finish(use, failed(str(error)))
        return
    context.open_child(
        use,
        context.transfer(_source(context, use), "spawn", use.agent, use.number),
        _with_files(context, use, asked.task),
        brief,
    )
    await follow(context, use)


def begin_within_sdk(context: RunContext, use: ToolUse, to: str) -> None:
    """Open the thread of a delegate that its caller's SDK runs."""
    place = context.transfer(_source(context, use), "delegate", to, use.number)
    context.open_child(use, place, parse_arguments(use.arguments)["message"])


async def follow(context: RunContext, use: ToolUse) -> None:
    """Run the delegate until it has a result or waits for a person.

    A failure becomes the call's result. Only a limit of the whole run raises.
    """
    run_state, child = context.run_state, context.run_state.threads[use.child or 0]
    try:
        answer = await context.converse(child)
    except Waiting:
        return None
    except LimitExceeded:
        raise
    except RunFailed as error:
        return await fail(context, use, error)
    if not child.structured:
        answer = with_links(answer, files.made_within(run_state, child))
    return conclude(
        context, use, deliverables.conclude(run_state, child, answer) if child.delivers else Outcome(answer)
    )


async def fail(context: RunContext, use: ToolUse, error: RunFailed) -> None:
    run_state, child = context.run_state, context.run_state.threads[use.child or 0]
    for task in context.background.untold(child).values():
        await context.background.stop_within(run_state.threads[task.child or 0])
    context.recorder.abandon(child)
    # Only the first line goes to the model: the rest may be a worker's last output, from other people's runs.
    cause, _, detail = context.recorder.mask(error.message).partition("\n")
    outcome = failed(cause + deliverables.stale_warning(run_state, child))._replace(detail=detail)
    is_unknown = effects.may_have_acted(run_state, child) and not use.harmless
    conclude(context, use, replay.unknown(use, cause) if is_unknown else outcome)


def conclude(context: RunContext, use: ToolUse, outcome: Outcome) -> None:
    run_state, recorder = context.run_state, context.recorder
    calls = [*effects.calls_within(run_state, run_state.threads[use.child or 0])]
    if outcome.failed or any(call.state == "unknown" for call in calls):  # the caller is likely to retry
        effects.give_up(run_state, calls)
    if outcome.failed:
        outcome = outcome._replace(result=outcome.result + effects.report(calls, recorder.secrets))
    recorder.finish(use, compaction.conclude(context, use, outcome) if compaction.is_summary(use) else outcome)


def ask_for_review(context: RunContext, thread: Thread, answer: str) -> None:
    """Raises Waiting, unless a person has decided or the answer would not count anyway."""
    run_state = context.run_state
    if not deliverables.review_of(run_state, thread) and deliverables.is_current(run_state, thread):
        context.own_call(thread, "review", {"result": answer}, state="waiting", request="review")
        raise Waiting


def _with_files(context: RunContext, use: ToolUse, message: str) -> str:
    """A message that links to no file gets the links of all that its writer has seen."""
    source = context.run_state.threads[use.thread]
    return message if ids_in(message) else with_links(message, files.links_of(context.run_state, source))


def _source(context: RunContext, use: ToolUse) -> Place:
    return Place.of(context.run_state.threads[use.thread])
