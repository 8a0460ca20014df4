"""One agent's turn, on however many workers it takes."""

from commonadk_protocol.codec import MessageTooLarge

from ..errors import FleetError
from . import compaction, guarded, plans, replay
from .backoff import Backoff, ProviderFault
from .builtins import WaitForTasks
from .calls import Calls
from .dispatch import Dispatch
from .endings import lost
from .existing.agent import ExistingAgent
from .existing.island import island_for
from .existing.turn import take_recorded_turn
from .records import Thread
from .remote_turn import ask_remote
from .stage import Stage
from .tries import Tries
from .workers import WorkerLost


async def take_turn(stage: Stage, thread: Thread) -> None:
    """Go on from wherever the thread is, until it has an answer or a handoff. Raises Waiting or RunFailed."""
    member = stage.member(thread)
    plans.show(stage.progress, stage.recorder, thread)
    tries = Tries(member)
    calls = Calls(stage, thread, tries)
    backoff = Backoff(stage.budget.limits.retry_for, stage.recorder.notice)
    try:
        if member.is_existing:
            return await take_recorded_turn(ExistingAgent(stage, thread, calls, tries), backoff)
        if thread.island and (island := await island_for(stage, thread, calls, tries)):
            await take_recorded_turn(island, backoff)
        while True:
            await calls.settle()
            is_over = thread.handoff or stage.progress.answer_of(thread) is not None
            if tasks := [*stage.background.untold(thread)] if is_over else stage.background.news(thread):
                _report_tasks(stage, thread, tasks)
                continue
            if not guarded.unchecked(stage.progress, thread):
                if is_over:
                    return None
                if compaction.begin(stage, thread, member.compaction):
                    continue
            if member.remote:
                await ask_remote(stage, thread, calls)
                continue
            if island := await island_for(stage, thread, calls, tries):
                await take_recorded_turn(island, backoff)
                continue
            tries.check()
            dispatch = Dispatch(stage, thread, calls, tries)
            try:
                await dispatch.play()
            except WorkerLost as error:
                tries.lost(error, in_tool=bool(dispatch.running), alone=dispatch.alone)
                _interrupt(stage, thread)
            except ProviderFault as fault:
                _interrupt(stage, thread)
                if dispatch.has_progressed:
                    backoff.reset()
                await backoff.wait(fault)
                continue
            if dispatch.has_progressed:
                backoff.reset()
    except (FleetError, MessageTooLarge) as error:
        raise lost(error, member) from None
    finally:
        await calls.close()


def _report_tasks(stage: Stage, thread: Thread, tasks: list[str]) -> None:
    """As one more call of the latest reply, which is then no answer."""
    name, reply = WaitForTasks.name, stage.progress.last_message(thread).number
    is_guarded = any(use.guarded and use.agent == thread.agent for use in stage.progress.uses_of(thread))
    stage.own_call(thread, name, {"tasks": tasks}, name=name, reply=reply, guarded=is_guarded)


def _interrupt(stage: Stage, thread: Thread) -> None:
    stage.budget.refund(len(thread.asking))
    replay.interrupt(thread, stage.progress, stage.recorder)
