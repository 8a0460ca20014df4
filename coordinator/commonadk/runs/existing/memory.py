"""What a session keeps of an existing agent: its SDK's state, and how much of the conversation that covers."""

from typing import Any

from ..compaction import digest
from ..progress import Progress
from ..records import Thread
from ..transcript import as_prompt

_NOTE = "state/"
_VERSION = 1


def recall(progress: Progress, thread: Thread, entrypoint: str) -> tuple[dict[str, str], str]:
    """Its state, and as a prompt the rest of the conversation."""
    kept = _kept(progress, thread, entrypoint)
    return kept["parts"], as_prompt(progress.history(thread)[kept["covers"] :])


def keep(progress: Progress, thread: Thread, entrypoint: str, parts: dict[str, str], has_answered: bool) -> None:
    history = progress.history(thread)
    covers = len(history) if has_answered else _kept(progress, thread, entrypoint)["covers"]
    note = {"version": _VERSION, "of": entrypoint, "covers": covers, "digest": digest(history[:covers]), "parts": parts}
    if thread.number == 0 and progress.start.session is not None:
        progress.set_note(_NOTE + thread.agent, note)


def _kept(progress: Progress, thread: Thread, entrypoint: str) -> dict[str, Any]:
    """A delegate starts afresh. So does an agent whose code is now another's, or whose client has edited the past."""
    kept, history = progress.note(_NOTE + thread.agent) if thread.number == 0 else None, progress.history(thread)
    is_its = kept and kept["of"] == entrypoint and kept["covers"] < len(history)
    if kept and is_its and kept["digest"] == digest(history[: kept["covers"]]):
        return dict(kept)
    return {"parts": {}, "covers": 0}
