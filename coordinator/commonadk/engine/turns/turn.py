"""One agent's turn, on however many workers it takes."""

from commonadk.engine.context import RunContext
from commonadk.engine.crew.builtins import WaitForTasks
from commonadk.engine.recorded.existing_agent import ExistingAgent
from commonadk.engine.recorded.island import island_for
from commonadk.engine.recorded.turn import take_recorded_turn
from commonadk.engine.services import WorkerLost
from commonadk.engine.state import replay
from commonadk.engine.state.records import Thread
from commonadk.engine.work import compaction, plans
from commonadk.engine.work.flow import Flow
from commonadk.errors import FleetError
from commonadk_protocol.codec import MessageTooLarge

from . import guarded
from .backoff import ProviderFault
from .calls import Calls
from .crash_policy import CrashPolicy
from .dispatch import Dispatch
from .failures import lost
from .remote import ask_remote
from .retries import Retries


async def take_turn(context: RunContext, thread: Thread) -> None:
    """Go on from wherever the thread is, until it has an answer or a handoff. Raises Waiting or RunFailed."""
    member = context.member(thread)
    if member.is_flow:
        return await Flow(context, thread).run()
    plans.show(context.run_state, context.recorder, thread)
    crashes = CrashPolicy(member)
    calls = Calls(context, thread, crashes)
    retries = Retries(context, thread)
    try:
        if member.is_existing:
            return await take_recorded_turn(ExistingAgent(context, thread, calls, crashes), retries)
        if thread.island and (island := await island_for(context, thread, calls, crashes)):
            await take_recorded_turn(island, retries)
        while True:
            await calls.settle()
            is_over = thread.handoff or context.run_state.answer_of(thread) is not None
            if tasks := [*context.background.untold(thread)] if is_over else context.background.news(thread):
                _report_tasks(context, thread, tasks)
                continue
            if not guarded.unchecked(context.run_state, thread):
                if is_over:
                    return None
                if compaction.begin(context, thread, member.compaction):
                    continue
            if member.remote:
                await ask_remote(context, thread, calls)
                continue
            if island := await island_for(context, thread, calls, crashes):
                await take_recorded_turn(island, retries)
                continue
            crashes.check()
            dispatch = Dispatch(context, thread, calls, crashes)
            try:
                await dispatch.run()
            except WorkerLost as error:
                crashes.lost(error, in_tool=bool(dispatch.running), alone=dispatch.alone)
                _interrupt(context, thread)
            except ProviderFault as fault:
                _interrupt(context, thread)
                if dispatch.has_progressed:
                    retries.reset()
                await retries.after(fault)
                continue
            if dispatch.has_progressed:
                retries.reset()
    except (FleetError, MessageTooLarge) as error:
        raise lost(error, member) from None
    finally:
        await calls.close()


def _report_tasks(context: RunContext, thread: Thread, tasks: list[str]) -> None:
    """Give the model its background tasks' results, as one more call of its latest reply. So it is asked again."""
    name, reply = WaitForTasks.name, context.run_state.last_message(thread).number
    is_guarded = any(use.guarded and use.agent == thread.agent for use in context.run_state.uses_of(thread))
    context.own_call(thread, name, {"tasks": tasks}, name=name, reply=reply, guarded=is_guarded)


def _interrupt(context: RunContext, thread: Thread) -> None:
    context.budget.refund(len(thread.asking))
    replay.interrupt(thread, context.run_state, context.recorder)
