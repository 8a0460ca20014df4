"""`plan`: an agent's list of steps, which its session keeps."""

import json

from commonadk.engine.crew.builtins import Plan
from commonadk.engine.state.recorder import Outcome, Recorder
from commonadk.engine.state.records import Thread
from commonadk.engine.state.run_state import RunState


def keep(run_state: RunState, recorder: Recorder, thread: Thread, plan: Plan) -> Outcome:
    if plan.steps:
        run_state.set_note(f"plan/{thread.agent}", [step.model_dump() for step in plan.steps])
        show(run_state, recorder, thread)
    return Outcome(json.dumps(run_state.note(f"plan/{thread.agent}") or [], ensure_ascii=False))


def show(run_state: RunState, recorder: Recorder, thread: Thread) -> None:
    if not thread.brief and (steps := run_state.note(f"plan/{thread.agent}")):
        recorder.planned(thread, steps)
