"""A recorded turn, on however many workers it takes."""

from ..backoff import Backoff, ProviderFault
from ..stage import Waiting
from ..workers import WorkerLost
from .dispatch import RecordedDispatch
from .program import Program


async def take_recorded_turn(program: Program, backoff: Backoff) -> None:
    """Until the program is over. Raises Waiting or RunFailed."""
    stage, tries = program.stage, program.tries
    fault: ProviderFault | None = None
    try:
        while not program.is_over:
            program.begin(fault or tries.latest)
            if fault:
                await program.wait_out(fault, backoff)
            tries.check()
            dispatch, fault = RecordedDispatch(program), None
            try:
                await dispatch.play()
            except WorkerLost as error:
                tries.lost(error, in_tool=False, alone=dispatch.alone)
            except ProviderFault as error:
                fault = error
            else:
                if dispatch.held and not program.is_over:
                    raise Waiting
            for thread in program.calls:
                stage.budget.refund(len(thread.asking))
                stage.recorder.unanswered(thread)
            if dispatch.has_progressed:
                backoff.reset()
        await program.conclude()
        stage.progress.change(program.thread, first_step=len(stage.progress.steps))
    finally:
        for calls in list(program.calls.values()):
            await calls.close()
