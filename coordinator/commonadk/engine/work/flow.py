"""A flow's turn: it runs its steps, and no model decides their order.

After a wait or a crash it goes through its steps from the start. Each step's result and each condition's value is in
the journal, so nothing is done or decided twice.
"""

import asyncio
import contextlib
import json
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from commonadk.engine.context import RunContext, Waiting, turn_numbers
from commonadk.engine.state import files, shared
from commonadk.engine.state.records import Choice, Thread
from commonadk.engine.state.transcript import as_prompt
from commonadk.engine.turns.failures import blame
from commonadk.engine.turns.structured_output import json_in
from commonadk.errors import RunFailed
from commonadk.project.expressions import Expression, Unevaluable, expression, filled
from commonadk.project.flows import output_of
from commonadk.project.steps import FlowStep, runs_in
from commonadk_protocol.files import links_in, with_links

from .flow_steps import FlowSteps, Given

T = TypeVar("T")


class _Result(NamedTuple):
    text: str
    is_json: bool = False
    links: tuple[str, ...] = ()
    """Of the files that the step has made."""

    @classmethod
    def of(cls, value: Any) -> "_Result":
        return cls(value) if isinstance(value, str) else cls(json.dumps(value, ensure_ascii=False), is_json=True)

    @property
    def value(self) -> Any:
        return json.loads(self.text) if self.is_json else self.text


Results = dict[str, _Result]
"""The latest result of each name, in the order in which they came."""


class Flow:
    def __init__(self, context: RunContext, thread: Thread) -> None:
        self._context, self._thread, self._run_state = context, thread, context.run_state
        self._config = context.crew.project.agents[thread.agent].config
        self._steps = FlowSteps(context, thread, self._config.steps)
        self._counts = Counter[str]()

    async def run(self) -> None:
        """Raises Waiting, or the RunFailed of a step. That step stays open, so resuming the run goes on within it."""
        run_state, thread, results = self._run_state, self._thread, Results()
        if run_state.answer_of(thread) is not None:
            return
        self._steps.check()
        run_state.change(thread, is_flow=True)
        answer = await self._sequence(self._config.steps, results) or _Result("")
        if written := self._config.output:
            answer = self._output(output_of(written), results)
        for use in run_state.open_uses(thread):  # of a step that was taken out while it waited
            self._context.recorder.abandon_call(use)
        self._context.recorder.delta(thread, thread.agent, next(turn_numbers), answer.text)
        run_state.change(thread, structured=answer.is_json)
        run_state.say(thread, "assistant", answer.text)

    async def _sequence(self, steps: list[FlowStep], results: Results) -> _Result | None:
        """Adds to `results`, and returns the last one, if any step ran."""
        last = None
        for step in steps:
            last = await self._step(step, results) or last
        return last

    async def _step(self, step: FlowStep, results: Results) -> _Result | None:
        if step.if_ and not self._holds("if", step.if_, step, results):
            return None
        if step.run:
            result = await self._member(step, results)
            results.pop(step.name, None)
            results[step.name] = result
            return None if result.value is None else result
        if step.parallel:
            return await self._parallel(step.parallel, results)
        return await (self._loop(step, results) if step.loop else self._sequence(step.steps, results))

    async def _member(self, step: FlowStep, results: Results) -> _Result:
        text, child = await self._steps.result_of(step, lambda: self._given(step, results))
        return _Result(text, child.structured, (*links_in(text), *files.made_within(self._run_state, child)))

    def _given(self, step: FlowStep, results: Results) -> Given:
        given = self._briefing(results) if step.input is None else self._input(step, results)
        if not given.text.strip():
            raise self._failure(f"the `input` of {step.name} is empty")
        return given.text, given.is_json

    async def _parallel(self, branches: list[FlowStep], results: Results) -> _Result | None:
        """A branch that waits or fails does not cut the others short, which could leave their effects unknown."""

        async def branch(step: FlowStep, own: Results) -> _Result | Exception | None:
            try:
                return await self._step(step, own)
            except (Waiting, RunFailed) as stop:
                return stop

        before, copies = dict(results), [dict(results) for _ in branches]
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(branch(*each)) for each in zip(branches, copies, strict=True)]
        except BaseExceptionGroup as errors:
            raise errors.exceptions[0] from None
        if stops := [end for task in tasks if isinstance(end := task.result(), Exception)]:
            raise min(stops, key=lambda stop: isinstance(stop, Waiting))
        new = {name: result for own in copies for name, result in own.items() if result is not before.get(name)}
        results |= new
        return _Result.of({name: result.value for name, result in new.items()}) if new else None

    async def _loop(self, step: FlowStep, results: Results) -> _Result | None:
        last = None
        for round in range(1, (step.max or 0) + 1):
            last = await self._sequence(step.loop, results) or last
            is_last_chance = round == step.max and step.on_max == "fail"
            if step.until and self._holds("until", step.until, step, results, keeps_false=not is_last_chance):
                return last
            await asyncio.sleep(0)  # a loop whose steps are all skipped must not stall the coordinator
        if step.on_max == "fail":
            cause = f"`{step.until}` is still false after the loop's `max` of {step.max}"
            raise self._failure(f"{cause}; raise that, or set `on_max: continue`", "LoopExhausted")
        return last

    def _holds(self, kind: str, condition: str, step: FlowStep, results: Results, keeps_false: bool = True) -> bool:
        """A value that fails the flow is not kept, so that a condition that is put right counts on resuming."""
        run_state, thread, name = self._run_state, self._thread.number, f"{kind} {step.name}"
        self._counts[name] += 1
        if choice := run_state.choices.get((thread, key := f"{name} {self._counts[name]}")):
            return choice.holds
        holds = self._evaluated(
            kind, parsed := expression(condition), results, partial(parsed.holds, absent_is_null=True)
        )
        if holds or keeps_false:
            run_state.add(Choice(number=len(run_state.choices), thread=thread, key=key, holds=holds))
        return holds

    def _briefing(self, results: Results) -> _Result:
        parts = (f"=== The result of {name} ===\n{result.text}" for name, result in results.items())
        text = "\n\n".join([as_prompt(self._run_state.history(self._thread)), *parts])
        return _Result(with_links(text, self._links(results)))

    def _input(self, step: FlowStep, results: Results) -> _Result:
        value = filled(step.input, lambda each: self._value("input", each, results))
        return _Result.of("" if value is None else value)

    def _output(self, wanted: Expression, results: Results) -> _Result:
        if (value := self._value("output", wanted, results)) is None:
            raise self._failure(f"its `output`, `{wanted.text}`, is null, as the result of a step that has not run is")
        return _Result.of(value)

    def _value(self, key: str, wanted: Expression, results: Results) -> Any:
        return self._evaluated(key, wanted, results, partial(wanted.value, absent_is_null=True))

    def _names(self, wanted: Expression, results: Results) -> dict[str, Any]:
        names: dict[str, Any] = {step.name: None for step in runs_in(self._config.steps)}
        names |= shared.names_of(self._run_state) | {"prompt": self._run_state.last_prompt(self._thread).text}
        names["input"] = names["prompt"] if self._thread.input is None else json.loads(self._thread.input)
        for name, field in wanted.references:
            if name in results:
                names[name] = results[name].value
                with contextlib.suppress(ValueError):  # an agent that has no `output_schema` may answer with JSON too
                    if field and not results[name].is_json:
                        names[name] = json.loads(json_in(results[name].text, {}))
            elif name == "files":
                names[name] = self._links(results)
        return names

    def _links(self, results: Results) -> list[str]:
        made = (link for result in results.values() for link in result.links)
        return links_in(*files.links_of(self._run_state, self._thread), *made)

    def _evaluated(self, key: str, wanted: Expression, results: Results, evaluate: Callable[[dict[str, Any]], T]) -> T:
        try:
            return evaluate(self._names(wanted, results))
        except Unevaluable as error:
            unrun = {step.name for step in runs_in(self._config.steps)} - results.keys()
            hint = next((f"; {name} has not run" for name, _ in wanted.references if name in unrun), "")
            raise self._failure(f"`{wanted.text}`, in its `{key}`, cannot be evaluated: {error}{hint}") from None

    def _failure(self, cause: str, error_type: str = "InvalidExpression") -> RunFailed:
        return blame(self._context.member(self._thread), cause, error_type)
