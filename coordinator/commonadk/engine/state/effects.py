"""What failed work has already done. Its caller and its session are told, and replay.py sees that it is done once."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any

from commonadk_protocol.conversation import RAN_BUT, Prompt, Reply, entries_from

from .records import STEP, Thread, ToolUse
from .run_state import RunState, likeness
from .secrets import Secrets

UNFINISHED = "unfinished/"
"""Followed by a run's id, the key of a note: that run's calls, which a later one may ask for again."""
SPEAKER = "speaker"
"""The note of who last had a conversation that its client keeps."""

_LAST_ANSWERED = UNFINISHED + "answered"
_MAX_LISTED = 50
_LISTED_CHARACTERS = 300
_KEPT_CHARACTERS = 10_000  # a result may be what made its run fail, and must not do that to the next


def took_effect(use: ToolUse) -> bool:
    """Whether the call did its work. One that raised did not, and so may be tried again."""
    return use.state == "done" and (not use.failed or use.real_result.startswith(RAN_BUT.format(use.tool)))


def may_have_acted(run_state: RunState, thread: Thread) -> bool:
    """Whether the thread may have had an effect that no call shows: by a remote agent, or by code outside tools."""
    acts = (step for step in run_state.steps if step.kind == "act" and step.within is None)
    return thread.sent is not None or any(step.thread == thread.number for step in acts)


def calls_within(run_state: RunState, thread: Thread) -> Iterator[ToolUse]:
    """The thread's calls and its delegates'. A call that got a recorded result stands for the one that ran."""
    return (within for use in run_state.uses_of(thread) for within in with_inner(run_state, use))


def with_inner(run_state: RunState, use: ToolUse) -> Iterator[ToolUse]:
    """The call that ran for this one, and the calls of its delegate."""
    yield (ran := use if use.replay_of is None else run_state.uses[use.replay_of])
    if ran.child:
        yield from calls_within(run_state, run_state.threads[ran.child])


def give_up(run_state: RunState, calls: Iterable[ToolUse]) -> None:
    """Note that the work of these calls may be begun again, by a model that has not seen them."""
    for use in calls:
        if use.redone_from is None and (_step_has_acted(run_state, use) if use.unasked else took_effect(use)):
            run_state.change(use, redone_from=len(run_state.threads))


def untold(run_state: RunState) -> Iterator[ToolUse]:
    """The calls that were made for the user's own thread, and that its history does not tell of."""
    for use in run_state.uses_of(run_state.threads[0]):
        if use.is_step:
            yield from with_inner(run_state, use)
        elif use.task_of is not None and not use.told and use.child:
            yield from calls_within(run_state, run_state.threads[use.child])
        elif use.reply is None and (use.unreported or use.redone_from is not None):
            yield use


def report(calls: Iterable[ToolUse], secrets: Secrets, when: str = "already done") -> str:
    """List what these calls have done, for a failed delegate's caller, or a model that repeats an earlier call."""
    made = [
        use
        for use in dict.fromkeys(calls)
        if (use.is_step and use.redone_from is not None) or not (use.unasked or use.harmless)
    ]
    done = [use for use in made if use.is_step or use.state == "unknown" or (took_effect(use) and not use.child)]
    if not done:
        return ""
    lines = [
        f"- {use.agent} called {use.tool}({_brief(use.arguments, secrets)}): {_brief(use.result, secrets)}"
        for use in done[-_MAX_LISTED:]
    ]
    earlier = [f"- {len(done) - _MAX_LISTED} earlier calls"] * (len(done) > _MAX_LISTED)
    return "\n".join([f"\n\nThis was {when}, and stays done:", *earlier, *lines])


def leave_notes(run_state: RunState, secrets: Secrets) -> None:
    """As a run ends, leave its session the calls that the next run's models may not see."""

    def noted(use: ToolUse, kind: str, **more: Any) -> dict[str, Any]:
        result = _clipped(use.result, _KEPT_CHARACTERS, secrets)
        return {
            "agent": use.agent,
            "tool": use.tool,
            "arguments": use.arguments,
            "result": result,
            "kind": kind,
            **({"value": use.value} if use.value and len(use.value) <= 10 * _KEPT_CHARACTERS else {}),
            **more,
        }

    if run_state.start.session is None:
        return
    mattering = [use for use in run_state.uses if not (use.harmless or use.unasked)]
    calls = [noted(use, "unknown") for use in mattering if use.state == "unknown" and use.replay_of is None]
    calls += [noted(use, "delegated") for use in mattering if use.redone_from is not None and not use.child]
    calls += [step for _, step in steps_given_up(run_state)]
    if (history := run_state.start.history) is not None and run_state.threads:
        run_state.set_note(SPEAKER, run_state.threads[0].next_speaker)
        # A client that keeps the conversation may have missed the end of it, or drop what has failed.
        shown = [noted(use, "shown", via=via) for use, via in _as_shown(run_state, entries_from(history))]
        if run_state.status != "finished":
            calls += shown
        elif shown or run_state.note(_LAST_ANSWERED):
            run_state.set_note(_LAST_ANSWERED, [call | {"asked": len(history)} for call in shown])
    if calls or UNFINISHED + run_state.run_id in run_state.notes:
        run_state.set_note(UNFINISHED + run_state.run_id, calls)


def steps_given_up(run_state: RunState) -> Iterator[tuple[ToolUse, dict[str, Any]]]:
    """The steps of failed flows that have acted outside tools, each as its session's note has it."""
    for use in (use for use in run_state.uses if use.is_step and use.redone_from is not None):
        child = run_state.threads[use.child or 0]
        result = use.result if took_effect(use) and len(use.result) <= 10 * _KEPT_CHARACTERS else None
        about = {
            "kind": STEP,
            "agent": child.path[len(run_state.threads[use.thread].path)],
            "tool": STEP,
            "arguments": use.arguments,
        }
        yield (
            use,
            about | {"input": digest_of(run_state.prompt_of(child)), "result": result, "is_json": child.structured},
        )


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:20]


def has_seen(history: Sequence[Prompt | Reply], call: dict[str, Any]) -> bool:
    """Whether a client's history tells of a call that was noted as `shown`, or of the answer that followed."""
    if "asked" in call:
        rest = history[call["asked"] :]
        replies = takewhile(lambda entry: entry.role == "assistant", rest[1:])
        if not rest or rest[0].role != "user" or any(isinstance(each, Reply) and not each.calls for each in replies):
            return True
    if not call["via"]:
        return False
    name, arguments, count = call["via"]
    return bool(_counts(history)[likeness(name, arguments)] >= count)


def added_to_session(run_state: RunState, secrets: Secrets) -> list[Prompt | Reply]:
    """What a run that has ended adds to its conversation: nothing, if it neither answered nor called anything."""
    if run_state.status == "finished":
        return run_state.entries(run_state.threads[0])
    entries = run_state.entries(run_state.threads[0]) if run_state.threads else []
    replies = [entry for entry in entries if isinstance(entry, Reply) and entry.calls]
    for call in (call for reply in replies for call in reply.calls):
        call.result = _clipped(call.result, _KEPT_CHARACTERS, secrets)
    apart = report(untold(run_state), secrets) if run_state.threads else ""
    if not (replies or apart):
        return []
    ending = "was cancelled" if run_state.status == "cancelled" else "failed"
    return [entries[0], *replies, Reply(text=f"(The run {ending} before it had an answer.){apart}")]


def _step_has_acted(run_state: RunState, use: ToolUse) -> bool:
    return use.is_step and use.child is not None and may_have_acted(run_state, run_state.threads[use.child])


def _as_shown(run_state: RunState, history: list[Prompt | Reply]) -> Iterator[tuple[ToolUse, list[Any] | None]]:
    """Each call that took effect, with the call that stands for it in the history, and how many such that then has."""
    counts = _counts(history)
    for top in run_state.uses_of(run_state.threads[0]):
        via = None
        if top.reply is not None and not top.failed:
            counts[key := likeness(top.name, top.as_asked)] += 1
            via = [top.name, top.as_asked, counts[key]]
        for use in with_inner(run_state, top):
            if took_effect(use) and use.redone_from is None and not (use.child or use.harmless or use.unasked):
                yield use, via


def _counts(history: Sequence[Prompt | Reply]) -> Counter[Hashable]:
    calls = (call for entry in history if isinstance(entry, Reply) for call in entry.calls if not call.failed)
    return Counter(likeness(call.name, call.arguments) for call in calls)


def _brief(text: str, secrets: Secrets) -> str:
    return " ".join(_clipped(text, _LISTED_CHARACTERS, secrets).split())


def _clipped(text: str, most: int, secrets: Secrets) -> str:
    return text if len(text) <= most else f"{secrets.beginning(text, most)} [the rest is left out]"
