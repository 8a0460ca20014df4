"""`plan`: an agent's list of steps, which its session keeps."""

import json

from .builtins import Plan
from .progress import Progress
from .recorder import Outcome, Recorder
from .records import Thread


def keep(progress: Progress, recorder: Recorder, thread: Thread, plan: Plan) -> Outcome:
    if plan.steps:
        progress.set_note(f"plan/{thread.agent}", [step.model_dump() for step in plan.steps])
        show(progress, recorder, thread)
    return Outcome(json.dumps(progress.note(f"plan/{thread.agent}") or [], ensure_ascii=False))


def show(progress: Progress, recorder: Recorder, thread: Thread) -> None:
    if not thread.brief and (steps := progress.note(f"plan/{thread.agent}")):
        recorder.planned(thread, steps)
