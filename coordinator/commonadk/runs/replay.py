"""After an interruption, a model that asks again for what was already done gets the recorded result."""

from .builtins import Execute
from .progress import Progress
from .recorder import Outcome, Recorder
from .records import Thread, ToolUse
from .tools import Tool

UNKNOWN_OUTCOME = "UnknownOutcome"
"""The type of a failure after which an agent's work must not be done again."""


def interrupt(thread: Thread, progress: Progress, recorder: Recorder) -> None:
    """Note that the thread has lost its worker or its coordinator."""
    recorder.unanswered(thread)
    progress.change(thread, interrupted=True)
    _make_replayable(thread, progress)


def leave_unknown(use: ToolUse, cause: str, progress: Progress, recorder: Recorder) -> None:
    """Its agent may answer that it is not sure, and any caller above may then try again. So they are covered too."""
    cause, _, detail = recorder.mask(cause).partition("\n")  # a worker's last output may be of other people's runs
    said = f"Error: the outcome of {use.tool} is unknown, as {cause} while it ran"
    said += ". It may or may not have taken effect, and it will not be run again."
    recorder.finish(use, Outcome(said, failed=True, detail=detail, unknown=True))
    thread: Thread | None = progress.threads[use.thread]
    while thread:
        _make_replayable(thread, progress)
        progress.may_be_redone(thread)
        thread = None if thread.caller is None else progress.threads[thread.caller]


def original(use: ToolUse, progress: Progress, tool: Tool) -> ToolUse | None:
    """The earlier call that `use` asks for again."""
    alike = progress.alike(use) if progress.has_replayable else []
    found = next((e for e in reversed(alike) if _is_settled(e) and _is_within_reach(e, use, progress)), None)
    may_read = found and (tool.idempotent or (tool.builtin is Execute and found.state == "done"))
    return None if found and may_read and _is_stale(found, use, progress) else found


def _make_replayable(thread: Thread, progress: Progress) -> None:
    for use in progress.uses_of(thread):
        if not use.replayable and use.replay_of is None:
            progress.change(use, replayable=True)
            progress.has_replayable = True


def _is_within_reach(earlier: ToolUse, use: ToolUse, progress: Progress) -> bool:
    """Another delegate's calls are its own, unless its work may be being done again."""
    redone_from = progress.threads[earlier.thread].redone_from
    is_redone = redone_from is not None and use.thread >= redone_from
    return earlier.replayable and (earlier.thread == use.thread or earlier.reply is None or is_redone)


def _is_settled(earlier: ToolUse) -> bool:
    """A call that failed may be tried again, as it could have been without the interruption."""
    return earlier.state == "unknown" or (earlier.state == "done" and not earlier.failed)


def _is_stale(found: ToolUse, use: ToolUse, progress: Progress) -> bool:
    """The result of a call that may be one that reads is given once, and only until the model asks for more."""
    return any(
        since.replay_of == found.number or (since.replay_of is None and since.reply != use.reply)
        for since in progress.uses_of(progress.threads[use.thread])
        if since.number > found.number and not since.replayable
    )
