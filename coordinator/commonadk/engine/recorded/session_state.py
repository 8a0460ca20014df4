"""What a session keeps of an existing agent: its SDK's state, and how many of the user's messages that has answered.

Replies are not compared, since a client that keeps the conversation has them in a form of its own.
"""

from typing import Any

from commonadk.engine.state.records import Thread
from commonadk.engine.state.run_state import RunState
from commonadk.engine.state.transcript import as_prompt
from commonadk.engine.work.compaction import digest

_NOTE = "state/"
_VERSION = 1


def recall(run_state: RunState, thread: Thread, entrypoint: str) -> tuple[dict[str, str], str]:
    """The agent's saved state, and as a prompt the part of the conversation that the state does not cover."""
    kept, history = _kept(run_state, thread, entrypoint), run_state.history(thread)
    starts = [index for index, entry in enumerate(history) if entry.role == "user"]
    return kept["parts"], as_prompt(history[starts[kept["covers"]] if kept["covers"] else 0 :])


def keep(run_state: RunState, thread: Thread, entrypoint: str, parts: dict[str, str], has_answered: bool) -> None:
    if thread.number == 0 and run_state.start.session is not None:
        prompts = _prompts(run_state, thread)
        covers = len(prompts) if has_answered else _kept(run_state, thread, entrypoint)["covers"]
        about = {"version": _VERSION, "of": entrypoint, "covers": covers, "digest": digest(prompts[:covers])}
        run_state.set_note(_NOTE + thread.agent, about | {"parts": parts})


def take_back(run_state: RunState, thread: Thread) -> None:
    """Restore the agent's earlier state: its answer was refused, and so will be no part of the session."""
    if thread.number == 0 and (key := _NOTE + thread.agent) in run_state.notes:
        run_state.set_note(key, run_state.earlier_notes.get(key))


def _kept(run_state: RunState, thread: Thread, entrypoint: str) -> dict[str, Any]:
    """The saved state. Empty for a delegate, and if the entrypoint has changed or the client edited the history."""
    kept, prompts = run_state.note(_NOTE + thread.agent) if thread.number == 0 else None, _prompts(run_state, thread)
    is_its = kept and kept["of"] == entrypoint and kept["covers"] < len(prompts)
    if kept and is_its and kept["digest"] == digest(prompts[: kept["covers"]]):
        return dict(kept)
    return {"parts": {}, "covers": 0}


def _prompts(run_state: RunState, thread: Thread) -> list[Any]:
    return [entry for entry in run_state.history(thread) if entry.role == "user"]
