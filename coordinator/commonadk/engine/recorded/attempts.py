"""The calls of work that an SDK begins anew. Its model is not shown the earlier attempt, and so makes them again."""

from collections import defaultdict

from commonadk.engine.state import effects, replay
from commonadk.engine.state.recorder import Outcome
from commonadk.engine.state.records import Step, ToolUse
from commonadk.engine.state.run_state import RunState, likeness
from commonadk.engine.state.secrets import Secrets
from commonadk_protocol import messages as m

from .steps import Steps


class Attempts:
    """Lasts for one execution. A replay goes through the same attempts, so they are not journalled."""

    def __init__(self, run_state: RunState, steps: Steps) -> None:
        self._run_state, self._steps = run_state, steps
        self._calls: dict[str, dict[int, list[Step]]] = defaultdict(lambda: defaultdict(list))  # by work and attempt
        self._given_up: set[tuple[str, int]] = set()

    def note(self, report: m.Invoke, step: Step) -> None:
        for attempt in report.attempts:
            self._calls[attempt.work][attempt.number].append(step)

    def must_wait(self, report: m.Invoke) -> bool:
        """Whether an earlier attempt's call that asked for the same is still running."""
        alike = (step for attempt in report.attempts for step in self._alike(report, attempt))
        return any(self._steps.use_of(step).state == "started" for step in alike)

    def recorded(self, use: ToolUse, report: m.Invoke, secrets: Secrets) -> Outcome | None:
        """What a new call gets if an earlier attempt has made it. Each result is given out once in an attempt.

        Anything that was done since may have outdated the result, or undone the call. The model is then told so.
        """
        unused = (step for attempt in reversed(report.attempts) for step in self._unused(report, attempt))
        if not (step := next(unused, None)):
            return None
        earlier = self._steps.use_of(step)
        self._run_state.change(use, replay_of=earlier.number)
        is_same_call = report.id and report.id == step.key[1]  # no model has been asked again
        since = [] if is_same_call else self._effects_since(earlier, use)
        told = replay.NOT_RUN_AGAIN + earlier.result + effects.report(since, secrets, "done since then")
        return Outcome(told if since else earlier.result, earlier.failed, value=earlier.value)

    def give_up_delegates(self, report: m.Invoke) -> None:
        """A delegate is asked again, as its answer may be what was rejected, but what it has done is not done again."""
        for attempt in (each for each in report.attempts if (each.work, each.number) not in self._given_up):
            self._given_up.add((attempt.work, attempt.number))
            for use in (use for use in map(self._steps.use_of, self._earlier(attempt)) if use.child):
                child = self._run_state.threads[use.child or 0]
                calls = [*effects.calls_within(self._run_state, child)]
                effects.give_up(self._run_state, calls + [use] * effects.may_have_acted(self._run_state, child))

    def _unused(self, report: m.Invoke, attempt: m.Attempt) -> list[Step]:
        """The earlier calls like this one that took effect, and whose results this attempt has not had."""
        alike = {step: self._steps.use_of(step) for step in self._alike(report, attempt)}
        done = {step: use for step, use in alike.items() if effects.took_effect(use) and not use.harmless}
        if not done:
            return []
        now = map(self._steps.use_of, self._with_inner(self._calls[attempt.work][attempt.number]))
        had = {number for use in now for number in (use.number, use.replay_of)}
        numbers = {use.number for use in done.values()}
        return [step for step, use in done.items() if use.number not in had and use.replay_of not in numbers]

    def _earlier(self, attempt: m.Attempt) -> list[Step]:
        attempts = self._calls[attempt.work].items()
        return self._with_inner([step for number, steps in attempts if number < attempt.number for step in steps])

    def _alike(self, report: m.Invoke, attempt: m.Attempt) -> list[Step]:
        """Code that calls a tool itself, and is written to be retried, means its call to run again."""
        if report.is_direct or report.pause or not (asked := report.asked) or not asked.own:
            return []
        named = [step for step in self._earlier(attempt) if step.key[0] == asked.name and not step.is_direct]
        wanted = named and likeness(asked.name, asked.arguments)
        return [step for step in named if likeness(asked.name, self._steps.use_of(step).as_asked) == wanted]

    def _with_inner(self, calls: list[Step]) -> list[Step]:
        """These calls and those within them, which a replay does not make again."""
        numbers, found = {step.use for step in calls}, []
        for step in self._steps.all if calls else ():
            if step.kind == "call" and (step.use in numbers or step.within in numbers):
                numbers.add(step.use)
                found.append(step)
        return found

    def _effects_since(self, earlier: ToolUse, use: ToolUse) -> list[ToolUse]:
        later = (each for each in self._steps.uses() if each.number > earlier.number and each.replay_of is None)
        others = (each for each in later if (each.tool, each.arguments) != (use.tool, use.arguments))
        return [each for each in others if effects.took_effect(each) and not (each.harmless or each.child)]
