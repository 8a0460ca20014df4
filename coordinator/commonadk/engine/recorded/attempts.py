"""The calls of work that an SDK begins anew. Its model is not shown the earlier attempt, and so makes them again.

Each step has the path of the attempts that it was made in, outermost first: `WORK.NUMBER/WORK.NUMBER/`.
"""

from collections.abc import Iterator
from typing import NamedTuple

from commonadk.engine.state import effects, replay
from commonadk.engine.state.recorder import Outcome
from commonadk.engine.state.records import Step, ToolUse
from commonadk.engine.state.run_state import RunState, likeness
from commonadk.engine.state.secrets import Secrets
from commonadk_protocol import messages as m

from .steps import Steps


class _Level(NamedTuple):
    work: str
    """The path up to the number."""
    number: int

    def number_of(self, step: Step) -> int | None:
        """The attempt at this work that the step was made in, if any."""
        return int(step.attempt[len(self.work) :].partition("/")[0]) if step.attempt.startswith(self.work) else None

    def follows(self, step: Step) -> bool:
        return (number := self.number_of(step)) is not None and number < self.number


class Attempts:
    """Lasts for one execution.

    An error may not come again, so a replay leaves out the attempts that ended in one: the SDK's first is the journal's
    last. A guardrail's verdicts are recorded, so a replay goes through the attempts that it has rejected.
    """

    def __init__(self, run_state: RunState, steps: Steps) -> None:
        self._run_state, self._steps = run_state, steps
        self._latest = dict([*_levels(step.attempt)][-1] for step in steps.all if step.kind == "retry")
        self._first: dict[str, int] = {}  # by work: the journal's number for the SDK's first attempt
        self._names: dict[str, str] = {}  # the journal's name for each work that has had a step, by the worker's
        self._taken: set[str] = set()

    @property
    def retries(self) -> dict[str, int]:
        """By the name of a work: how many attempts a replay leaves out."""
        return {work.rpartition("/")[2].removesuffix("."): number for work, number in self._latest.items()}

    def place(self, step: Step, at: m.Position) -> None:
        """Put a step in the attempts that have asked for it. A replayed one tells which of the journal's those are."""
        recorded = [part.partition(".")[0] for part in step.attempt.split("/")[:-1]]
        is_replayed = step.scope == at.scope and len(recorded) == len(at.attempts)
        for index, attempt in enumerate(at.attempts):
            name = recorded[index] if is_replayed and recorded[index] not in self._taken else attempt.work
            self._taken.add(self._names.setdefault(attempt.work, name))
        if step.attempt != (path := self.enter(at.attempts)):
            self._run_state.change(step, attempt=path)

    def enter(self, attempts: list[m.Attempt]) -> str:
        """Returns their path. One that begins after an error is journalled, and takes the place of the one before."""
        path = ""
        for attempt in attempts:
            work, number = f"{path}{self._names.get(attempt.work, attempt.work)}.", attempt.number
            if attempt.follows_errors:
                has_begun, latest = work in self._first, self._latest.get(work, 0)
                number += self._first.setdefault(work, latest)
                if number > latest:
                    self._latest[work] = number
                    if has_begun:  # else the error came before any step, and they may all be replayed yet
                        self._steps.supersede(_Level(work, number).follows)
                    self._steps.add("retry", attempt=f"{work}{number}/")
            path = f"{work}{number}/"
        return path

    def open_alike(self, report: m.Invoke) -> list[Step]:
        """The earlier attempts' calls that asked for the same, and have no result yet."""
        return [step for step in self._alike(report, *self._retries(report)) if self._steps.use_of(step).is_open]

    def delegations(self, report: m.Invoke) -> list[ToolUse]:
        return [use for use in map(self._steps.use_of, self._earlier(*self._retries(report))) if use.child]

    def recorded(self, use: ToolUse, report: m.Invoke, secrets: Secrets) -> Outcome | None:
        """What a new call gets if an earlier attempt has made it. Each result is given out once in an attempt.

        Anything that was done since may have outdated the result, or undone the call. The model is then told so.
        """
        if report.is_direct or report.pause:  # code that calls a tool itself, and is retried, means it to run again
            return None
        unused = (step for level in reversed(self._retries(report)) for step in self._unused(report, level))
        if not (step := next(unused, None)):
            return None
        earlier = self._steps.use_of(step)
        self._run_state.change(use, replay_of=earlier.number)
        is_same_call = report.id and report.id == step.key[1]  # no model has been asked again
        if not is_same_call and (since := effects.report(self._done_since(earlier, use), secrets, "done since then")):
            return replay.not_run_again(earlier.result, earlier.value, since, earlier.failed)
        return Outcome(earlier.result, earlier.failed, value=earlier.value)

    def _retries(self, report: m.Invoke) -> list[_Level]:
        assert report.at
        return [level for level in _levels(self.enter(report.at.attempts)) if level.number]

    def _unused(self, report: m.Invoke, level: _Level) -> list[Step]:
        """The earlier calls like this one that took effect, and whose results this attempt has not had."""
        alike = {step: self._steps.use_of(step) for step in self._alike(report, level) if not step.is_direct}
        done = {step: use for step, use in alike.items() if effects.took_effect(use) and not use.harmless}
        if not done:
            return []
        now = (step for step in self._steps.all if step.kind == "call" and level.number_of(step) == level.number)
        had, numbers = {self._steps.use_of(step).replay_of for step in now}, {use.number for use in done.values()}
        return [step for step, use in done.items() if use.number not in had and use.replay_of not in numbers]

    def _earlier(self, *levels: _Level) -> list[Step]:
        calls = (step for step in self._steps.all if step.kind == "call") if levels else ()
        return [step for step in calls if any(level.follows(step) for level in levels)]

    def _alike(self, report: m.Invoke, *levels: _Level) -> list[Step]:
        asked = report.asked
        assert asked
        named = [step for step in self._earlier(*levels) if step.key[0] == asked.name]
        wanted = named and likeness(asked.name, asked.arguments)
        return [step for step in named if likeness(asked.name, self._steps.use_of(step).as_asked) == wanted]

    def _done_since(self, earlier: ToolUse, use: ToolUse) -> list[ToolUse]:
        ran = (each for made in self._steps.uses() for each in effects.with_inner(self._run_state, made))
        later = (each for each in ran if each.number > earlier.number and each.replay_of is None)
        others = (each for each in later if (each.tool, each.arguments) != (use.tool, use.arguments))
        return [each for each in others if effects.took_effect(each)]


def _levels(path: str) -> Iterator[_Level]:
    above = ""
    for part in path.split("/")[:-1]:
        work, _, number = part.partition(".")
        yield _Level(f"{above}{work}.", int(number))
        above += f"{part}/"
