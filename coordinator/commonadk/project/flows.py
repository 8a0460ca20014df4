"""Checks a project's flows: that their steps are members, and that their expressions name what will be there."""

from collections.abc import Iterable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from commonadk.errors import suggest

from .config import AgentConfig, InteractionEdge
from .expressions import CONTEXT_FIELDS, Expression, expression, expressions_in
from .files.document import Key
from .steps import FlowStep, members_of, runs_in

Problems = Iterator[tuple[Key, str]]
Known = dict[str, str]
"""The agent behind each result that there is so far."""

GIVEN = ("prompt", "input", "files", *CONTEXT_FIELDS)
"""What a flow's expressions can name beside results."""


def flow_problems(
    flow: AgentConfig, agents: Mapping[str, AgentConfig | None], edges: Iterable[InteractionEdge]
) -> Problems:
    """`agents` has None for one whose file is invalid."""
    for edge in (edge for edge in edges if edge.from_ == flow.name):
        yield ("steps",), f"a flow has no model to take its edge to `{edge.to}`; make that a step"
    order = TopologicalSorter({name: members_of(own.steps) for name, own in agents.items() if own})
    try:
        order.prepare()
    except CycleError as error:
        if flow.name == error.args[1][0]:
            yield ("steps",), f"the flow would never end, as it runs itself: {' -> '.join(error.args[1][::-1])}"
    checker, known = _Checker(flow, agents), Known()
    yield from checker.sequence(flow.steps, ("steps",), known)
    if flow.output:
        try:
            yield from checker.names([output_of(flow.output)], ("output",), known)
        except ValueError as error:
            yield ("output",), f"`output`: {error}"


def output_of(written: str) -> Expression:
    """A flow's `output:`, which may be written as a step's `input:` is."""
    return expression(written[2:-1] if written.startswith("${") and written.endswith("}") else written)


class _Checker:
    def __init__(self, flow: AgentConfig, agents: Mapping[str, AgentConfig | None]) -> None:
        self._agents = agents
        self._every = _results_of(flow.steps)

    def sequence(self, steps: list[FlowStep], place: Key, known: Known) -> Problems:
        """Adds their results to `known`."""
        for index, step in enumerate(steps):
            yield from self._step(step, (*place, index), known)

    def names(self, expressions: Iterable[Expression], place: Key, known: Known) -> Problems:
        for name, field in (reference for each in expressions for reference in each.references):
            if name in known:
                agent = self._agents.get(known[name])
                fields = agent.output_schema.get("properties") if agent and agent.output_schema else None
                if field and fields and field not in fields:
                    yield place, f"the `output_schema` of {known[name]} has no `{field}`{suggest(field, fields)}"
            elif name in self._every:
                yield place, f"`{name}` has not run by then: it comes later, or in another branch of `parallel`"
            elif name not in GIVEN:
                yield place, f"`{name}` is no step's result{suggest(name, [*known, *GIVEN])}"

    def _step(self, step: FlowStep, place: Key, known: Known) -> Problems:
        yield from self.names([expression(step.if_)] if step.if_ else (), (*place, "if"), known)
        if step.run:
            yield from self.names(expressions_in(step.input), (*place, "input"), known)
            if step.run not in self._agents:
                yield (*place, "run"), f"unknown agent `{step.run}`{suggest(step.run, self._agents)}"
            if step.name in (*GIVEN, "true", "false", "null"):
                yield place, f"`{step.name}` means something else in expressions; give this result a name with `as:`"
            known[step.name] = step.run
        elif step.parallel:
            before, taken = dict(known), set[str]()
            for index, branch in enumerate(step.parallel):
                yield from self._step(branch, (*place, "parallel", index), dict(before))
                for name in sorted(taken & (own := _results_of([branch])).keys()):
                    yield (*place, "parallel", index), f"two branches have a result `{name}`; rename one with `as:`"
                taken |= own.keys()
                known |= own
        else:
            known |= _results_of(step.loop)  # of the round before
            yield from self.sequence(step.inner, (*place, "loop" if step.loop else "steps"), known)
            yield from self.names([expression(step.until)] if step.until else (), (*place, "until"), known)


def _results_of(steps: list[FlowStep]) -> Known:
    return {step.name: step.run or "" for step in runs_in(steps)}
