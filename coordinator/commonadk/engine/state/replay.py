"""Which calls do not run, because they may already have.

A call whose earlier result the model can see is a new call, and runs. Two kinds do not: one whose outcome is
unknown, and one that is part of failed work which a model begins again without having seen it.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from commonadk.engine.crew.crew import Crew
from commonadk.engine.crew.tools import CrewTool
from commonadk.engine.work import deliverables

from . import effects
from .recorder import Outcome, Recorder
from .records import STEP, Thread, ToolUse
from .run_state import RunState, likeness

_NOT_RUN = (
    "This call did not run, as an earlier attempt at the work had already made it. "
    "Make it again only if it has to happen once more."
)
_BEFORE_RESULT = f"{_NOT_RUN} Its result then was:\n"


def interrupt(thread: Thread, run_state: RunState, recorder: Recorder) -> None:
    """Note that the thread's turn has left its SDK, and goes on from its history."""
    recorder.unanswered(thread)
    for use in (use for use in run_state.uses_of(thread) if use.unreported):
        run_state.change(use, unreported=False, redone_from=len(run_state.threads))


def unknown(use: ToolUse, cause: str, shown: str = "", detail: str = "") -> Outcome:
    """The result of a call whose outcome is unknown. The model is told `shown` too; only the trace has `detail`."""
    said = f"Error: the outcome of {use.tool} is unknown, as {cause}. "
    said += "It may or may not have taken effect, and it will not be run again."
    return Outcome(f"{said}\n{shown}".strip(), failed=True, detail=detail, unknown=True)


def cut_short(use: ToolUse, cause: str) -> Outcome:
    cause, _, detail = cause.partition("\n")  # a worker's last output may be of other people's runs
    return unknown(use, f"{cause} while it ran", detail=detail)


def timed_out(use: ToolUse, result: str) -> Outcome:
    if use.harmless:
        return Outcome(result, failed=True)
    cause, _, printed = result.removeprefix("Error: ").partition("\n")
    return unknown(use, cause, "" if use.guarded else printed)  # no guardrail sees this result


def recorded(use: ToolUse, tool: CrewTool, run_state: RunState, crew: Crew) -> Outcome | None:
    """What a new call gets instead of running, if anything. A result is given out once."""
    if not tool.is_replayed:
        return None
    retried = _of_earlier_attempts(use, run_state) if (same := run_state.alike(use)) else set()
    unsettled = (each for each in same if each.state == "unknown" or each.redone_from is not None or each in retried)
    alike = [each for each in unsettled if crew.share_tool(use.tool, use.agent, each.agent)]
    if not use.harmless and (cut := next((each for each in alike if each.state == "unknown"), None)):
        run_state.change(use, replay_of=cut.number)
        return Outcome(cut.result, failed=True, unknown=True)
    if tool.edge and tool.edge.background:  # nobody could wait for another thread's task
        return None
    for earlier in (each for each in alike if _is_redone(each, use, run_state, each in retried)):
        is_in_step = _is_in_step(earlier, use, run_state)
        if use.harmless and not is_in_step:
            return None
        inner = effects.calls_within(run_state, run_state.threads[earlier.child]) if earlier.child else ()
        for spent in earlier, *inner:
            run_state.change(spent, redone_from=None)
        run_state.change(use, replay_of=earlier.number)
        if is_in_step:
            return Outcome(earlier.result, earlier.failed, value=earlier.value)
        return not_run_again(earlier.result, earlier.value, failed=earlier.failed)
    return None if use.harmless else _from_earlier_runs(use, run_state, crew)


def not_run_again(result: str, value: str | None, more: str = "", failed: bool = False) -> Outcome:
    """An earlier call's result, for a model that may mean the call anew. It is told `more` too."""
    told = _BEFORE_RESULT + result.removeprefix(_BEFORE_RESULT) + more
    return Outcome(told, failed, value=value, notice=f"\n\n{_NOT_RUN} That was its result then.{more}")


def allow_again(use: ToolUse, run_state: RunState) -> None:
    """A person has approved a call that `was_unknown`."""
    for key, call in [*_unfinished(run_state, use)]:
        if call["kind"] == "unknown":
            _forget(run_state, key, call)


def take_earlier_step(run_state: RunState, agent: str, given: str, is_approved: bool) -> dict[str, Any] | None:
    """What a failed flow of this run or session has left of a step that ran this agent, and acted.

    One that finished on the same input has a `result`, and is given out once. Any other stays until `is_approved`.
    """
    left: list[tuple[dict[str, Any], Callable[[], None]]] = [
        *((step, partial(run_state.change, use, redone_from=None)) for use, step in effects.steps_given_up(run_state)),
        *(
            (call, partial(_forget, run_state, key, call))
            for key, call in _unfinished(run_state)
            if call["kind"] == STEP
        ),
    ]
    own = [(step, forget) for step, forget in left if step["agent"] == agent]
    same = [
        (step, forget)
        for step, forget in own
        if step["input"] == effects.digest_of(given) and step["result"] is not None
    ]
    for step, forget in (same or own)[:1]:
        if same or is_approved:
            forget()
        return step if same else None if is_approved else step | {"result": None}
    return None


def _from_earlier_runs(use: ToolUse, run_state: RunState, crew: Crew) -> Outcome | None:
    is_the_caller = not use.thread and use.reply is not None  # it was told what its failed delegates did
    for key, call in _unfinished(run_state, use):
        if call["kind"] == STEP or not crew.share_tool(use.tool, use.agent, call["agent"]):
            continue
        if call["kind"] == "unknown":
            run_state.change(use, was_unknown=True)
            return None
        if not (effects.has_seen(run_state.earlier.entries, call) if call["kind"] == "shown" else is_the_caller):
            _forget(run_state, key, call)
            run_state.change(use, replay_of=use.number)
            return not_run_again(call["result"], call.get("value"))
    return None


def _of_earlier_attempts(use: ToolUse, run_state: RunState) -> set[ToolUse]:
    """What earlier attempts' delegates have done, and the attempt that this call is part of has yet to ask for."""
    found = set[ToolUse]()
    for delegation in (each for each in _with_callers(use, run_state) if each.redoes):
        beside, redoes = run_state.uses_of(run_state.threads[delegation.thread]), set(delegation.redoes)
        then = {each for number in redoes for each in effects.with_inner(run_state, run_state.uses[number])}
        now = (each for each in beside if each.number not in redoes and redoes & {*each.redoes})
        found |= then - {each for made in now for each in effects.with_inner(run_state, made)}
        # Its answer may be what was rejected, so a delegate is asked again unless it may have acted unseen.
        asked = {each: run_state.threads[each.child] for each in then if each.number in redoes and each.child}
        found -= {each for each, child in asked.items() if not effects.may_have_acted(run_state, child)}
    return found


def _with_callers(use: ToolUse, run_state: RunState) -> Iterator[ToolUse]:
    """The call, and the delegations that it is made within, innermost first."""
    yield use
    if (caller := run_state.threads[use.thread].caller) is not None:
        above = (each for each in run_state.uses_of(run_state.threads[caller]) if each.child == use.thread)
        if delegation := next(above, None):
            yield from _with_callers(delegation, run_state)


def _is_redone(earlier: ToolUse, use: ToolUse, run_state: RunState, is_retried: bool) -> bool:
    """Whether `use` repeats `earlier` as part of failed work that is begun again.

    It does not in a thread that was already at work, which has a task of its own, nor in the caller, which has been
    told what was done.
    """
    if not effects.took_effect(earlier):
        return False
    child = run_state.threads[earlier.child] if earlier.child else None
    is_stale = child and child.delivers and not deliverables.is_current(run_state, child)
    is_given_up = earlier.redone_from is not None and (use.reply is None or use.thread >= earlier.redone_from)
    return not is_stale and (is_retried or is_given_up)


def _is_in_step(earlier: ToolUse, use: ToolUse, run_state: RunState) -> bool:
    """Whether it is the same task, and nothing new has been done since, so that the old result is the right one."""
    then, now = run_state.threads[earlier.thread], run_state.threads[use.thread]
    is_same_task = earlier.reply is None or run_state.prompt_of(then) == run_state.prompt_of(now)
    before = (each for each in run_state.uses_of(now) if each.reply != use.reply and each.agent == use.agent)
    has_moved_on = any(each.replay_of is None and not (each.failed or each.harmless or each.unasked) for each in before)
    if earlier.agent != use.agent or not is_same_task or has_moved_on:
        return False
    redone = {each.replay_of for each in run_state.uses}
    since = (
        each for each in run_state.uses[earlier.number : use.number] if each.thread not in (then.number, now.number)
    )
    ran = (each for each in since if each.replay_of is None and not (each.child or each.unasked) and each.started_at)
    return all(each.redone_from is not None or each.number in redone for each in ran)


def _unfinished(run_state: RunState, like: ToolUse | None = None) -> Iterator[tuple[str, dict[str, Any]]]:
    """The calls that the session's other runs have left, each with the key of its note."""
    for key in run_state.earlier_notes:
        if key.startswith(effects.UNFINISHED) and key != effects.UNFINISHED + run_state.run_id:
            for call in run_state.note(key):
                if not like or (
                    call["tool"] == like.tool
                    and likeness(like.tool, call["arguments"]) == likeness(like.tool, like.arguments)
                ):
                    yield key, call


def _forget(run_state: RunState, key: str, call: dict[str, Any]) -> None:
    run_state.set_note(key, [other for other in run_state.note(key) if other is not call])
