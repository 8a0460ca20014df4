"""The results of `eval`."""

import statistics
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from commonadk.reporting.junit import TestCase
from commonadk.units import dollars, duration

from .checks import Check
from .outcome import Outcome


@dataclass
class Try:
    """One go at a case. It has an outcome for each turn that was run."""

    outcomes: list[Outcome] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def problems(self) -> list[str]:
        return [f"{check.name}: {check.problem}" for check in self.checks if check.problem is not None]

    @property
    def passed(self) -> bool:
        return not self.problems

    @property
    def seconds(self) -> float:
        return sum(outcome.seconds for outcome in self.outcomes)

    @property
    def cost_usd(self) -> float | None:
        costs = [outcome.cost_usd for outcome in self.outcomes]
        return None if None in costs else sum(filter(None, costs))

    def to_dict(self) -> dict[str, Any]:
        turns = [vars(each) | {"calls": [*map(asdict, each.calls)]} for each in self.outcomes]
        return {
            "passed": self.passed,
            "seconds": round(self.seconds, 3),
            "cost_usd": self.cost_usd,
            "checks": [{"name": name, "passed": problem is None, "problem": problem} for name, problem in self.checks],
            "turns": [
                {name: value for name, value in turn.items() if name not in ("result", "_whole")} for turn in turns
            ],
            "notes": self.notes,
        }


@dataclass
class CaseResult:
    name: str
    tries: list[Try]
    min_pass_rate: float

    @property
    def passes(self) -> int:
        return sum(each.passed for each in self.tries)

    @property
    def pass_rate(self) -> float:
        return self.passes / len(self.tries)

    @property
    def passed(self) -> bool:
        return self.pass_rate >= self.min_pass_rate

    @property
    def row(self) -> list[str]:
        """The time and the cost are the means of its tries."""
        costs = [each.cost_usd for each in self.tries if each.cost_usd is not None]
        cost = dollars(statistics.fmean(costs)) if len(costs) == len(self.tries) else "-"
        rate = f"{self.passes}/{len(self.tries)}" + f" ({self.pass_rate:.0%})" * bool(self.tries[1:])
        took = duration(statistics.fmean(each.seconds for each in self.tries))
        return [self.name, "passed" if self.passed else "FAILED", rate, took, cost]

    @property
    def problems(self) -> list[str]:
        """Each once, with the run in which it first came up."""
        found: dict[str, list[Try]] = {}
        for each in self.tries:
            for problem in dict.fromkeys(each.problems):
                found.setdefault(problem, []).append(each)
        return [problem + _where(tries) for problem, tries in found.items()]


@dataclass
class Evaluation:
    project: str
    cases: list[CaseResult]

    @property
    def passed(self) -> bool:
        return all(case.passed for case in self.cases)

    @property
    def summary(self) -> str:
        tries = [each for case in self.cases for each in case.tries]
        said = f"{sum(case.passed for case in self.cases)} of {len(self.cases)} case{'s' * bool(self.cases[1:])} passed"
        return (
            said
            + f", and {sum(each.passed for each in tries)} of {len(tries)} tries" * (len(tries) > len(self.cases))
            + "."
        )

    @property
    def details(self) -> str:
        """What has failed, and what else a reader should know."""
        lines = []
        for case in self.cases:
            notes = dict.fromkeys(f"note: {note}" for each in case.tries for note in each.notes)
            if said := [*case.problems, *notes]:
                lines += [f"{case.name}:", *("  " + each.replace("\n", "\n    ") for each in said)]
        return "\n".join(lines)

    def raise_for_failures(self) -> Self:
        """Raise AssertionError, with what has failed as its message, unless every case has passed."""
        __tracebackhide__ = True  # for pytest
        if not self.passed:
            raise AssertionError(f"{self.summary}\n{self.details}")
        return self

    def to_dict(self) -> dict[str, Any]:
        cases = [
            {
                "name": c.name,
                "passed": c.passed,
                "pass_rate": c.pass_rate,
                "tries": [each.to_dict() for each in c.tries],
            }
            for c in self.cases
        ]
        return {"format_version": 1, "passed": self.passed, "cases": cases}

    def test_cases(self) -> list[TestCase]:
        return [
            TestCase(
                self.project,
                c.name,
                sum(each.seconds for each in c.tries),
                None if c.passed else "failure",
                "\n".join(c.problems),
            )
            for c in self.cases
        ]


def _where(tries: list[Try]) -> str:
    run = [f"run {each.run_id[:12]}" for each in tries[0].outcomes[-1:] if each.run_id]
    said = ", first in ".join([f"{len(tries)} tries"] * bool(tries[1:]) + run)
    return f" ({said})" if said else ""
