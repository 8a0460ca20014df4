"""Runs a recorded turn, and replays it after a lost worker or a provider's error."""

from commonadk.engine.context import Waiting
from commonadk.engine.services import WorkerLost
from commonadk.engine.turns.backoff import ProviderFault
from commonadk.engine.turns.retries import Retries
from commonadk.errors import RunFailed

from .dispatch import RecordedDispatch
from .program import Program


async def take_recorded_turn(program: Program, retries: Retries) -> None:
    """Run and replay the program until it is over. Raises Waiting or RunFailed."""
    context, crashes = program.context, program.crashes
    fault: ProviderFault | None = None
    try:
        await program.prepare()
        while not program.is_over:
            program.begin(fault or crashes.latest)
            if fault:
                await program.wait_out(fault, retries)
            crashes.check()
            dispatch, fault = RecordedDispatch(program), None
            try:
                await dispatch.run()
            except WorkerLost as error:
                crashes.lost(error, in_tool=False, alone=dispatch.alone)
            except ProviderFault as error:
                fault = error
            else:
                if dispatch.held and not program.is_over:
                    raise Waiting
            for thread in program.calls:
                context.budget.refund(len(thread.asking))
                context.recorder.unanswered(thread)
            if dispatch.has_progressed:
                retries.reset()
        await program.conclude()
        context.run_state.change(program.thread, first_step=len(context.run_state.steps))
    except RunFailed as error:
        program.failed(error)
        raise
    finally:
        for calls in list(program.calls.values()):
            await calls.close()
