"""The calls of work that an SDK begins anew. Its model is not shown the earlier attempt, and so makes them again."""

from collections import defaultdict
from collections.abc import Iterator

from commonadk.engine.state import effects
from commonadk.engine.state.records import Step, ToolUse
from commonadk.engine.state.run_state import RunState, likeness
from commonadk_protocol import messages as m

from .steps import Steps, has_run


class Attempts:
    """Lasts for one execution. A replay goes through the same attempts, so none of this is journalled."""

    def __init__(self, run_state: RunState, steps: Steps) -> None:
        self._run_state, self._steps = run_state, steps
        self._calls: dict[str, dict[int, list[Step]]] = defaultdict(lambda: defaultdict(list))  # by work and attempt

    def note(self, report: m.Invoke, step: Step) -> None:
        if report.attempt:
            self._calls[report.attempt.work][report.attempt.number].append(step)

    def repeated_by(self, report: m.Invoke) -> Step | None:
        """An earlier attempt's call that asked for the same and had an effect. Each counts once in an attempt."""
        if not (report.attempt and report.asked) or report.is_direct or report.pause:
            return None
        attempts, now = self._calls[report.attempt.work], report.attempt.number
        earlier = [step for number, steps in attempts.items() if number < now for step in steps]
        if not earlier:
            return None
        name, wanted = report.asked.name, likeness(report.asked.name, report.asked.arguments)
        named = (step for step in self._with_inner(earlier) if step.key[0] == name and not step.is_direct)
        unused = ((step, self._steps.use_of(step)) for step in named if step not in attempts[now])
        return next((step for step, use in unused if likeness(name, use.as_asked) == wanted and self._acted(use)), None)

    def _with_inner(self, calls: list[Step]) -> Iterator[Step]:
        """These calls and those within them, which a replay does not make again."""
        numbers = {step.use for step in calls}
        for step in self._steps.all:
            if step.kind == "call" and (step.use in numbers or step.within in numbers):
                numbers.add(step.use)
                yield step

    def _acted(self, use: ToolUse) -> bool:
        """A delegate that has only answered is asked again, as its answer may be what was rejected."""
        if use.is_open or not use.child:
            return not use.is_open and has_run(use)
        thread = self._run_state.threads[use.child]
        inner = effects.calls_within(self._run_state, thread)
        return effects.may_have_acted(self._run_state, thread) or any(
            self._acted(each) if each.child else has_run(each) for each in inner
        )
