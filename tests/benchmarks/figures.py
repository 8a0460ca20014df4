"""Taking turns to measure, and the ratios that come of it."""

import time
from dataclasses import dataclass
from statistics import median


@dataclass
class Row:
    """`ours` and `beside` have a figure for each round. `limit` is the greatest ratio that meets the target."""

    work: str
    unit: str
    ours: list[float]
    beside: list[float]
    limit: float | None = None

    def __str__(self):
        ratios = [ours / beside for ours, beside in zip(self.ours, self.beside, strict=True)]
        figures = f"{median(self.ours):9.4g} beside {median(self.beside):9.4g} {self.unit:3}"
        spread = f"({min(ratios):.3f} to {max(ratios):.3f})" if len(ratios) > 1 else ""
        verdict = f"{'meets' if median(ratios) <= self.limit else 'MISSES'} {self.limit:.3g}" if self.limit else ""
        return f"{self.work:58}{figures}{median(ratios):8.3f} {spread:19} {verdict}".rstrip()


def interleaved(rounds, *works):
    """What each work returns, in each round after a warm-up. The order turns round, so that none is always first."""
    figures = [[] for _ in works]
    for number in range(rounds + 1):
        for index in [*range(len(works))][:: 1 if number % 2 else -1]:
            figures[index].append(works[index]())
    return [taken[1:] for taken in figures]


def seconds(work, *arguments, **named):
    started = time.perf_counter()
    work(*arguments, **named)
    return time.perf_counter() - started
