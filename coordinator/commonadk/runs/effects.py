"""What failed work has already done. Its caller and its session are told, and replay.py sees that it is done once."""

from collections.abc import Iterable, Iterator
from typing import Any

from commonadk_protocol.conversation import RAN_BUT, Prompt, Reply

from .progress import Progress
from .records import Thread, ToolUse

UNFINISHED = "unfinished/"
"""With a run's id, the note of its calls that a later run of the session may ask for again."""
SPEAKER = "speaker"
"""The note of who last had a conversation that its client keeps."""

_MAX_LISTED = 50
_LISTED_CHARACTERS = 300
_KEPT_CHARACTERS = 10_000  # a result may be what made its run fail, and must not do that to the next


def took_effect(use: ToolUse) -> bool:
    """A call that failed may be tried again."""
    return use.state == "done" and (not use.failed or use.result.startswith(RAN_BUT.format(use.tool)))


def calls_within(progress: Progress, thread: Thread) -> Iterator[ToolUse]:
    """Its own and its delegates'. A call that got a recorded result stands for the one that ran."""
    for use in progress.uses_of(thread):
        yield (ran := use if use.replay_of is None else progress.uses[use.replay_of])
        if ran.child:
            yield from calls_within(progress, progress.threads[ran.child])


def give_up(progress: Progress, calls: Iterable[ToolUse]) -> None:
    """Note that the work of these calls may be begun again, by a model that has not seen them."""
    for use in calls:
        if use.redone_from is None and took_effect(use) and not use.unasked:
            progress.change(use, redone_from=len(progress.threads))


def report(calls: Iterable[ToolUse]) -> str:
    """For the end of the error that a caller gets."""
    made = [use for use in dict.fromkeys(calls) if not (use.unasked or use.harmless)]
    done = [use for use in made if use.state == "unknown" or (took_effect(use) and not use.child)]
    if not done:
        return ""
    lines = [
        f"- {use.agent} called {use.tool}({_brief(use.arguments)}): {_brief(use.result)}" for use in done[-_MAX_LISTED:]
    ]
    earlier = [f"- {len(done) - _MAX_LISTED} earlier calls"] * (len(done) > _MAX_LISTED)
    return "\n".join(["\n\nThis was already done, and stays done:", *earlier, *lines])


def leave_notes(progress: Progress) -> None:
    """As a run ends, leave its session the calls that the next run's models may not see."""
    if progress.start.session is None:
        return
    if progress.start.history is not None and progress.threads:
        progress.set_note(SPEAKER, progress.threads[0].agent)
    # A client that keeps the conversation may have missed the end of it, or drop what has failed.
    may_be_lost = progress.start.history is not None and progress.status != "finished"
    calls: list[dict[str, Any]] = []
    for use in progress.uses:
        is_own = may_be_lost and use.thread == 0 and use.reply is not None and took_effect(use) and not use.child
        is_unknown = use.state == "unknown" and use.replay_of is None
        is_given_up = use.redone_from is not None and not use.child
        if (is_own or is_unknown or is_given_up) and not (use.harmless or use.unasked):
            kind = "unknown" if is_unknown else "own" if is_own else "delegated"
            result = _clipped(use.result, _KEPT_CHARACTERS)
            calls.append({"tool": use.tool, "arguments": use.arguments, "result": result, "kind": kind})
    if calls or UNFINISHED + progress.run_id in progress.notes:
        progress.set_note(UNFINISHED + progress.run_id, calls)


def added_to_session(progress: Progress) -> list[Prompt | Reply]:
    """What a run that has ended adds to its conversation: nothing, if it neither answered nor called anything."""
    if progress.status == "finished":
        return progress.entries(progress.threads[0])
    entries = progress.entries(progress.threads[0]) if progress.threads else []
    replies = [entry for entry in entries if isinstance(entry, Reply) and entry.calls]
    for call in (call for reply in replies for call in reply.calls):
        call.result = _clipped(call.result, _KEPT_CHARACTERS)
    apart = report(
        use for use in progress.uses if use.thread == 0 and use.reply is None and use.redone_from is not None
    )
    if not (replies or apart):
        return []
    ending = "was cancelled" if progress.status == "cancelled" else "failed"
    return [entries[0], *replies, Reply(text=f"(The run {ending} before it had an answer.){apart}")]


def _brief(text: str) -> str:
    return _clipped(" ".join(text[: 4 * _LISTED_CHARACTERS].split()), _LISTED_CHARACTERS)


def _clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]} [the rest is left out]"
