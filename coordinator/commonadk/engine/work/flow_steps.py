"""The journal's side of a flow: which call is which step, and whether a step may run.

A step is known by its result's name and by how often that has come up, so the flow can be edited while it waits. Steps
that share a name are told apart by how they are written.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable

from commonadk.engine.context import Place, RunContext, Waiting
from commonadk.engine.state import effects, replay
from commonadk.engine.state.recorder import Outcome
from commonadk.engine.state.records import STEP, Step, Thread, ToolUse
from commonadk.engine.turns.failures import blame
from commonadk.project.steps import FlowStep, runs_in
from commonadk_protocol.conversation import parse_arguments

Given = tuple[str, bool]
"""A step's input, and whether that is JSON."""


class FlowSteps:
    def __init__(self, context: RunContext, thread: Thread, steps: list[FlowStep]) -> None:
        self._context, self._thread, self._run_state = context, thread, context.run_state
        self._forms: defaultdict[str, set[str | None]] = defaultdict(set)
        for step in runs_in(steps):
            self._forms[step.name].add(_form_of(step))
        self._earlier: defaultdict[tuple[str, str | None], list[ToolUse]] = defaultdict(list)
        for use in (use for use in self._run_state.uses_of(thread) if use.is_step):
            if not (use.failed and use.child):  # that one was begun again
                self._earlier[self._key(parse_arguments(use.arguments)["name"], use.value)].append(use)
        self._rounds = Counter[str]()

    def check(self) -> None:
        """Raise if an edit has left a finished step that could be any of several."""
        for (name, form), uses in self._earlier.items():
            if form and form not in self._forms[name] and not all(use.is_open for use in uses):
                cause = f"a step `{name}` that has run was changed since, and others have that name too"
                raise blame(self._context.member(self._thread), f"{cause}; write it as it was", "FlowChanged")

    async def result_of(self, step: FlowStep, given: Callable[[], Given]) -> tuple[str, Thread]:
        """Run the step, or go on with it, unless it has finished. Raises Waiting or RunFailed."""
        context, earlier = self._context, self._earlier[self._key(step.name, _form_of(step))]
        self._rounds[step.name] += 1
        use = earlier.pop(0) if earlier else None
        if use and use.is_open and use.child and use.value != _form_of(step):  # its input has been put right
            context.recorder.abandon_call(use)
            effects.give_up(self._run_state, [use])
            use = None
        if not (use and use.child):
            use = self._begin(step, use, given)
        child = self._run_state.threads[use.child or 0]
        if use.is_open:
            context.recorder.finish(use, Outcome(await context.converse(child)))
        return use.result, child

    def _begin(self, step: FlowStep, use: ToolUse | None, given: Callable[[], Given]) -> ToolUse:
        """`use` is a step that has had to wait for a person."""
        assert step.run
        context, run_state, thread = self._context, self._run_state, self._thread
        if use and use.failed:
            raise blame(context.member(thread), f"the user denied running {step.name} again", "Denied")
        if use and use.state == "waiting":
            raise Waiting
        (text, is_json), arguments = given(), {"name": step.name, "round": self._rounds[step.name]}
        is_repeatable = context.crew.project.agents[step.run].config.repeatable
        earlier = None if is_repeatable else replay.take_earlier_step(run_state, step.run, text, is_approved=bool(use))
        use = use or context.own_call(thread, STEP, arguments, value=_form_of(step))
        if earlier and earlier["result"] is None:
            reason = f"{step.run} has acted in an earlier attempt that failed, and may now do the same again."
            context.hold_for_approval(use, reason)
            raise Waiting
        place = context.transfer(Place.of(thread), STEP, step.run, use.number)
        child = context.open_child(use, place, text, is_step=True, input=text if is_json else None)
        if earlier or context.crew.member(step.run).remote:  # should this attempt fail too, it counts as having acted
            run_state.add(Step(number=len(run_state.steps), thread=child.number, kind="act", is_spent=True))
        if earlier:
            run_state.change(child, structured=earlier["is_json"])
            run_state.say(child, "assistant", earlier["result"])
        return use

    def _key(self, name: str, form: str | None) -> tuple[str, str | None]:
        return name, form if len(self._forms[name]) > 1 else None


def _form_of(step: FlowStep) -> str:
    return effects.digest_of(json.dumps([step.run, step.input], sort_keys=True))
