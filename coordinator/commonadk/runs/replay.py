"""After an interruption, a model that asks again for what was already done gets the recorded result."""

from commonadk_protocol.conversation import parse_arguments

from .progress import Progress
from .recorder import Outcome, Recorder
from .records import Thread, ToolUse


def interrupt(thread: Thread, progress: Progress, recorder: Recorder) -> None:
    """Note that the thread has lost its worker or its coordinator."""
    recorder.unanswered(thread)
    progress.change(thread, interrupted=True)
    for use in progress.uses_of(thread):
        if not use.replayable and use.replay_of is None:
            progress.change(use, replayable=True)


def unknown(use: ToolUse, cause: str) -> Outcome:
    cause, _, detail = cause.partition("\n")  # a worker's last output may be of other people's runs
    said = f"Error: the outcome of {use.tool} is unknown, as {cause} while it ran"
    return Outcome(f"{said}. It may or may not have taken effect, and it will not be run again.", True, detail, True)


def original(use: ToolUse, progress: Progress, idempotent: bool) -> ToolUse | None:
    """The earlier call that `use` asks for again.

    An idempotent tool may be one that reads, and must not go stale. Its result is given once, and only
    while the model has asked for nothing new.
    """
    found = None
    for earlier in progress.uses:
        if earlier is use:
            break
        if earlier.replayable and _is_same(earlier, use) and _is_within_reach(earlier, use, progress):
            found = earlier if _is_settled(earlier) else found
        elif idempotent and earlier.thread == use.thread and not earlier.replayable:
            is_news = earlier.replay_of is None and earlier.reply != use.reply
            found = None if is_news or (found and earlier.replay_of == found.number) else found
    return found


def _is_same(earlier: ToolUse, use: ToolUse) -> bool:
    same_tool = (earlier.agent, earlier.name) == (use.agent, use.name)
    return same_tool and _typed(parse_arguments(earlier.arguments)) == _typed(parse_arguments(use.arguments))


def _typed(value: object) -> object:
    """Comparable as JSON is: 1 equals 1.0, and not true."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    return (value,) if isinstance(value, bool) else value


def _is_within_reach(earlier: ToolUse, use: ToolUse, progress: Progress) -> bool:
    """Another delegate's calls are its own, unless its work was cut short and is being done again."""
    return earlier.thread == use.thread or earlier.reply is None or progress.threads[earlier.thread].failed


def _is_settled(earlier: ToolUse) -> bool:
    """A call that failed may be tried again, as it could have been without the interruption."""
    return earlier.state == "unknown" or (earlier.state == "done" and not earlier.failed)
