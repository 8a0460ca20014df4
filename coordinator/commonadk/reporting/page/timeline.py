"""Lays out a run's model calls and tool calls on one axis, in a lane for each worker."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from commonadk.engine.state.run_state import RunState
from commonadk.reporting.outline import OutlineNode

_MOST_ROWS = 16  # per lane; further concurrent calls overlap
_LONG_PAUSE_SECONDS = 10
_PAUSE_SHARE = 0.06
_TICKS = 8


class Span(NamedTuple):
    start: float
    end: float
    lane: str
    kind: str
    step: OutlineNode


class Bar(NamedTuple):
    """`left` and `width` are percentages."""

    left: float
    width: float
    row: int
    span: Span


@dataclass
class Lane:
    bars: list[Bar] = field(default_factory=list)
    ends: list[float] = field(default_factory=list)
    """The time at which each row's last bar ends."""


class Timeline:
    """A run's time axis and lanes. Long idle stretches are shortened, or a night's wait would crowd out the rest."""

    def __init__(self, run: OutlineNode, run_state: RunState, now: float | None) -> None:
        """`now` is for a run that is going. What is in flight then reaches up to it."""
        spans = sorted(
            [*_spans(run, run_state), *(_in_flight(run, run_state, now) if now else ())], key=lambda span: span.start
        )
        work = [span for span in spans if span.kind != "wait"]
        self._start = reached = min([run.started, *(span.start for span in spans)])
        end = max([run.ended or run.started, *(span.end for span in spans)])
        self._pauses: list[tuple[float, float]] = []
        for start, stop in [*(span[:2] for span in work), (end, end)]:
            if start - reached > _LONG_PAUSE_SECONDS:
                self._pauses.append((reached, start))
            reached = max(reached, stop)
        busy = max(end - self._start - sum(stop - start for start, stop in self._pauses), 1e-3)
        self._short = busy * min(_PAUSE_SHARE, 0.5 / max(len(self._pauses), 1))
        self._length = busy + self._short * len(self._pauses)
        self._times, self._places = [self._start], [0.0]
        for start, stop in self._pauses:
            self._places += [(place := self._places[-1] + start - self._times[-1]), place + self._short]
            self._times += [start, stop]
        self._times.append(max(end, self._times[-1] + 1e-6))
        self._places.append(self._length)
        self.lanes: dict[str, Lane] = {}
        for span in spans:
            self._add(span)

    @property
    def pauses(self) -> list[tuple[float, float, float]]:
        """Each shortened pause: its left edge and width as percentages, and its real length in seconds."""
        return [(self._at(start), self._at(stop) - self._at(start), stop - start) for start, stop in self._pauses]

    def ticks(self, zoom: int) -> list[tuple[float, float]]:
        """Each tick: its position as a percentage, and its seconds since the start."""
        shares = (number / (_TICKS * zoom) for number in range(_TICKS * zoom))
        return [
            (100 * share, _between(share * self._length, self._places, self._times) - self._start) for share in shares
        ]

    def _add(self, span: Span) -> None:
        ends = (lane := self.lanes.setdefault(span.lane, Lane())).ends
        row = next((row for row, end in enumerate(ends) if end <= span.start + 1e-3), len(ends))
        row = ends.index(min(ends)) if row >= _MOST_ROWS else row
        ends[row : row + 1] = [span.end]
        lane.bars.append(Bar(self._at(span.start), self._at(span.end) - self._at(span.start), row, span))

    def _at(self, time: float) -> float:
        return 100 * _between(time, self._times, self._places) / self._length


def _between(value: float, known: list[float], wanted: list[float]) -> float:
    index = min(max(bisect_right(known, value), 1), len(known) - 1)
    share = (value - known[index - 1]) / ((known[index] - known[index - 1]) or 1)
    return wanted[index - 1] + share * (wanted[index] - wanted[index - 1])


def _spans(run: OutlineNode, run_state: RunState) -> list[Span]:
    spans = []
    for agent in (step for step in run.walk() if step.kind == "agent"):
        asked = agent.started
        for step in agent.steps:
            use = None if step.call is None else run_state.uses[step.call]
            if step.kind == "model":
                asked = step.ended or asked
            if use and use.decided_at:
                spans.append(Span(min(asked, use.decided_at), use.decided_at, "a person", "wait", step))
            is_work = step.kind == "model" or (step.kind == "call" and not step.steps and step.ended != step.started)
            if is_work and step.ended:
                spans.append(Span(step.started, step.ended, step.worker or step.runtime or "", step.kind, step))
    return spans


def _in_flight(run: OutlineNode, run_state: RunState, now: float) -> Iterator[Span]:
    """A model call has no step until it ends, so its agent's stands for it."""
    for step in (step for step in run.walk() if not step.ended):
        if step.kind == "agent" and step.name in (agent for agent, _ in run_state.threads[step.thread].asking):
            began = max([step.started, *(each.ended or 0 for each in step.steps)])
            yield Span(began, max(began, now), step.worker or step.runtime or "", "model", step)
        elif step.parent and step.call is not None and not step.steps and run_state.uses[step.call].state == "started":
            yield Span(step.started, max(step.started, now), step.parent.worker or step.runtime or "", "call", step)
