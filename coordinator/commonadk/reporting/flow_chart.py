"""A flow's steps as boxes and arrows, for Mermaid."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from commonadk.project.steps import FlowStep

Ends = list[tuple[int, str]]
"""The boxes that lead to whatever comes next, each with its arrow's label."""


class Box(NamedTuple):
    kind: Literal["step", "condition", "end"]
    label: str


@dataclass
class Chart:
    boxes: list[Box] = field(default_factory=list)
    arrows: list[tuple[int, int, str]] = field(default_factory=list)

    def add(self, box: Box, ends: Ends) -> int:
        self.boxes.append(box)
        self.arrows += ((source, len(self.boxes) - 1, label) for source, label in ends)
        return len(self.boxes) - 1


def chart_of(steps: list[FlowStep]) -> Chart:
    chart = Chart()
    start = chart.add(Box("end", "start"), [])
    chart.add(Box("end", "answer"), _sequence(chart, steps, [(start, "")]))
    return chart


def _sequence(chart: Chart, steps: list[FlowStep], ends: Ends) -> Ends:
    for step in steps:
        ends = _step(chart, step, ends)
    return ends


def _step(chart: Chart, step: FlowStep, ends: Ends) -> Ends:
    skipped: Ends = []
    if step.if_:
        asked = chart.add(Box("condition", step.if_), ends)
        ends, skipped = [(asked, "yes")], [(asked, "no")]
    if step.run:
        return [(chart.add(Box("step", step.run + f" as {step.as_}" * bool(step.as_)), ends), ""), *skipped]
    if step.parallel:
        return [*dict.fromkeys(end for branch in step.parallel for end in _step(chart, branch, ends)), *skipped]
    if step.steps:
        return [*_sequence(chart, step.steps, ends), *skipped]
    known = len(chart.arrows)
    last = _sequence(chart, step.loop, ends)
    first = dict.fromkeys(target for source, target, label in chart.arrows[known:] if (source, label) in ends)
    asked = chart.add(Box("condition", step.until or f"{step.max} rounds done"), last)
    chart.arrows += ((asked, target, f"no, {step.max} rounds at most" if step.until else "no") for target in first)
    return [(asked, "yes"), *skipped]
