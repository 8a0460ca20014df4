"""Calls that another thread answers: delegations, background tasks and helpers."""

from commonadk_protocol.conversation import parse_arguments

from ..errors import RunFailed
from . import compaction, deliverables, replay
from .budget import LimitExceeded
from .builtins import Spawn
from .helpers import brief_of
from .recorder import Outcome, failed
from .records import Thread, ToolUse
from .stage import Place, Stage, Waiting
from .tools import Edge


async def delegate(stage: Stage, use: ToolUse, edge: Edge, source: Place) -> None:
    progress, call = stage.progress, use
    if refusal := deliverables.refusal(progress, edge):
        return stage.recorder.finish(use, refusal)
    if edge.background:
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


async def spawn(stage: Stage, use: ToolUse, asked: Spawn, source: Place) -> None:
    try:
        brief = brief_of(stage.member(stage.progress.threads[use.thread]), asked)
    except ValueError as error:  # the project has changed while the call waited
        stage.recorder.finish(use, failed(str(error)))
        return
    stage.open_child(use, stage.transfer(source, "spawn", use.agent, use.number), asked.task, brief)
    await follow(stage, use)


async def follow(stage: Stage, use: ToolUse) -> None:
    """To its result, or until it waits for a person. A failure is a result. Only a limit of the whole run raises."""
    progress, recorder, child = stage.progress, stage.recorder, stage.progress.threads[use.child or 0]
    try:
        answer = await stage.converse(child)
        outcome = deliverables.conclude(progress, child, answer) if child.delivers else Outcome(answer)
    except Waiting:
        return
    except LimitExceeded:
        raise
    except RunFailed as error:
        for task in stage.background.untold(child).values():
            await stage.background.stop_within(progress.threads[task.child or 0])
        recorder.abandon(child)
        if error.error_type == replay.UNKNOWN_OUTCOME:
            replay.leave_unknown(use, "the run was interrupted", progress, recorder)
            return
        # A worker's last output may be of other people's runs.
        cause, _, detail = recorder.mask(error.message).partition("\n")
        outcome = failed(cause + deliverables.stale_warning(progress, child))._replace(detail=detail)
    recorder.finish(use, compaction.conclude(stage, use, outcome) if compaction.is_summary(use) else outcome)


def ask_for_review(stage: Stage, thread: Thread, answer: str) -> None:
    """Raises Waiting, unless a person has decided or the answer would not count anyway."""
    progress = stage.progress
    if not deliverables.review_of(progress, thread) and deliverables.is_current(progress, thread):
        stage.own_call(thread, "review", {"result": answer}, state="waiting", request="review")
        raise Waiting


def still_stands(stage: Stage, earlier: ToolUse, use: ToolUse) -> bool:
    """Whether a call's recorded result can be given again. Work that has failed or gone stale must be done anew."""
    progress = stage.progress
    while earlier.replay_of is not None:
        earlier = progress.uses[earlier.replay_of]
    work = next((task for task in progress.tasks.values() if task.task_of == earlier.number), earlier)
    if work.state == "unknown" or not work.child:
        return True
    child = progress.threads[work.child]
    is_ours = work is earlier or earlier.thread == use.thread  # another's task cannot be waited for
    return is_ours and not work.failed and (not child.delivers or deliverables.is_current(progress, child))
