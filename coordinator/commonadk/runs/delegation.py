"""Calls that another thread answers: delegations, background tasks and helpers."""

from commonadk_protocol.conversation import parse_arguments

from ..errors import RunFailed
from . import compaction, deliverables, effects, replay
from .budget import LimitExceeded
from .builtins import Spawn
from .helpers import brief_of
from .recorder import Outcome, failed
from .records import Thread, ToolUse
from .stage import Place, Stage, Waiting
from .tools import Edge


async def delegate(stage: Stage, use: ToolUse, edge: Edge) -> None:
    progress, call, source = stage.progress, use, _source(stage, use)
    if refusal := deliverables.refusal(progress, edge):
        return stage.recorder.finish(use, refusal)
    if edge.background:
        stage.budget.delegation(source.depth + 1, (*source.path, edge.to))  # before the model is told that it has begun
        name = f"t{len(progress.tasks) + 1}"
        use = stage.own_call(progress.threads[use.thread], "task", {"id": name, "agent": edge.to}, task_of=use.number)
        stage.recorder.finish(call, Outcome(f"{edge.to} has begun, as task {name}."))
    place = stage.transfer(source, "delegate", edge.to, use.number)
    message = deliverables.briefing(progress, edge, parse_arguments(call.arguments)["message"])
    child = stage.open_child(use, place, message)
    if edge.delivers:
        deliverables.begin(progress, edge, child)
    if edge.background:
        return stage.background.start(use, follow(stage, use))
    return await follow(stage, use)


async def spawn(stage: Stage, use: ToolUse, asked: Spawn) -> None:
    try:
        brief = brief_of(stage.member(stage.progress.threads[use.thread]), asked)
    except ValueError as error:  # the project has changed while the call waited
        stage.recorder.finish(use, failed(str(error)))
        return
    stage.open_child(use, stage.transfer(_source(stage, use), "spawn", use.agent, use.number), asked.task, brief)
    await follow(stage, use)


def begin_within_sdk(stage: Stage, use: ToolUse, to: str) -> None:
    """The thread of a delegate that its caller's SDK runs."""
    place = stage.transfer(_source(stage, use), "delegate", to, use.number)
    stage.open_child(use, place, parse_arguments(use.arguments)["message"])


async def follow(stage: Stage, use: ToolUse) -> None:
    """To its result, or until it waits for a person. A failure is a result. Only a limit of the whole run raises."""
    progress, child = stage.progress, stage.progress.threads[use.child or 0]
    try:
        answer = await stage.converse(child)
    except Waiting:
        return None
    except LimitExceeded:
        raise
    except RunFailed as error:
        return await fail(stage, use, error)
    return conclude(stage, use, deliverables.conclude(progress, child, answer) if child.delivers else Outcome(answer))


async def fail(stage: Stage, use: ToolUse, error: RunFailed) -> None:
    progress, child = stage.progress, stage.progress.threads[use.child or 0]
    for task in stage.background.untold(child).values():
        await stage.background.stop_within(progress.threads[task.child or 0])
    stage.recorder.abandon(child)
    # A worker's last output may be of other people's runs.
    cause, _, detail = stage.recorder.mask(error.message).partition("\n")
    outcome = failed(cause + deliverables.stale_warning(progress, child))._replace(detail=detail)
    is_unknown = effects.may_have_acted(progress, child) and not use.harmless
    conclude(stage, use, replay.unknown(use, cause) if is_unknown else outcome)


def conclude(stage: Stage, use: ToolUse, outcome: Outcome) -> None:
    progress, recorder = stage.progress, stage.recorder
    calls = [*effects.calls_within(progress, progress.threads[use.child or 0])]
    if outcome.failed or any(call.state == "unknown" for call in calls):  # so its caller may well try again
        effects.give_up(progress, calls)
    if outcome.failed:
        outcome = outcome._replace(result=outcome.result + effects.report(calls, recorder.secrets))
    recorder.finish(use, compaction.conclude(stage, use, outcome) if compaction.is_summary(use) else outcome)


def ask_for_review(stage: Stage, thread: Thread, answer: str) -> None:
    """Raises Waiting, unless a person has decided or the answer would not count anyway."""
    progress = stage.progress
    if not deliverables.review_of(progress, thread) and deliverables.is_current(progress, thread):
        stage.own_call(thread, "review", {"result": answer}, state="waiting", request="review")
        raise Waiting


def _source(stage: Stage, use: ToolUse) -> Place:
    return Place.of(stage.progress.threads[use.thread])
