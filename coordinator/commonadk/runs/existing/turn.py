"""An existing agent's turn, on however many workers it takes."""

from ...errors import RunFailed
from ..backoff import Backoff, ProviderFault
from ..calls import Calls
from ..endings import blame
from ..records import Step, Thread, ToolUse
from ..stage import Stage, Waiting
from ..tries import Tries
from ..workers import WorkerLost
from .dispatch import ExistingDispatch
from .steps import Steps
from .tool_calls import close_calls

_FIX = "Make that a tool, or set `repeatable: true` if its code outside tools is safe to run again"


async def take_existing_turn(stage: Stage, thread: Thread, calls: Calls, tries: Tries, backoff: Backoff) -> None:
    """Until it has an answer or a handoff. Raises Waiting or RunFailed."""
    progress = stage.progress
    is_repeatable = stage.crew.project.agents[thread.agent].config.repeatable
    fault: RunFailed | None = None
    while not (thread.handoff or progress.answer_of(thread) is not None):
        steps = Steps(progress, thread)
        for use in (use for use in steps.uses() if use.reply is None and not use.unreported):
            progress.change(use, unreported=True, redone_from=None)  # its own steps see to it that none is repeated
        if not is_repeatable and (act := steps.act(within=[None])):
            raise _cannot_go_on(stage, thread, act, fault or tries.latest)
        if isinstance(fault, ProviderFault):
            await backoff.wait(fault)
        tries.check()
        dispatch, fault = ExistingDispatch(stage, thread, steps, calls, tries), None
        try:
            await dispatch.play()
        except WorkerLost as error:
            tries.lost(error, in_tool=False, alone=dispatch.alone)
        except ProviderFault as error:
            fault = error
        else:
            if dispatch.held and not thread.handoff:
                _check_may_wait(stage, thread, steps, dispatch.held[0])
                raise Waiting
        stage.budget.refund(len(thread.asking))
        stage.recorder.unanswered(thread)
        if dispatch.has_progressed:
            backoff.reset()
    await _conclude(stage, thread, calls)


async def _conclude(stage: Stage, thread: Thread, calls: Calls) -> None:
    progress = stage.progress
    await calls.close()
    close_calls(stage, steps := Steps(progress, thread))
    for use in steps.uses():
        progress.change(use, unreported=False)
    progress.change(thread, first_step=len(progress.steps))


def _check_may_wait(stage: Stage, thread: Thread, steps: Steps, held: ToolUse) -> None:
    """Before a person is asked for a decision that could not be followed."""
    within: list[int | None] = [use.number for use in steps.uses() if use.state == "started" and not use.harmless]
    within += [None] * (not stage.crew.project.agents[thread.agent].config.repeatable)
    if act := steps.act(within):
        tool = None if act.within is None else stage.progress.uses[act.within].tool
        fix = f"Do that after the wait, or list {tool} under `idempotent:` if it is safe to run again" if tool else _FIX
        cause = f"{held.tool} has to wait for a person, and the agent cannot stop here"
        raise blame(stage.member(thread), f"{cause}: it {act.value}, and would do so again. {fix}", "CannotWait")


def _cannot_go_on(stage: Stage, thread: Thread, act: Step, reason: Exception | None) -> RunFailed:
    why = str(reason).partition("\n")[0].partition("): ")[2] if isinstance(reason, RunFailed) else reason
    why = str(why or "the run was interrupted").partition("\n")[0]
    cause = f"its outcome is unknown: it {act.value}, and then {why}. To go on would do that again. {_FIX}"
    return blame(stage.member(thread), cause, "UnknownOutcome")
