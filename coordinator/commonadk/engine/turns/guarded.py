"""Results that an agent's guardrails have yet to see. Until they have, no model, client or trace gets them.

A call may get its result while no SDK waits for it: after an approval, or a crash. The SDK is then played a reply that
makes the call again, so that its hooks run around it, and the call is answered from the journal. That turn ends before
its next model call.
"""

from commonadk.engine.state.records import Thread, ToolUse
from commonadk.engine.state.run_state import RunState
from commonadk.engine.work.compaction import History
from commonadk_protocol.conversation import Call, Reply


def unchecked(run_state: RunState, thread: Thread) -> list[ToolUse]:
    """The calls whose results no guardrail has seen. Only the thread's latest reply can have any."""
    return [use for use in _latest_calls(run_state, thread) if use.unchecked]


def split(history: History, run_state: RunState, thread: Thread) -> tuple[History, list[Call]]:
    """The history without the unchecked calls, and those calls."""
    *earlier, latest = history
    assert isinstance(latest, Reply)
    checked: list[Call] = []
    again: list[Call] = []
    for call, use in zip(latest.calls, _latest_calls(run_state, thread), strict=True):
        (again if use.unchecked else checked).append(call)
    return [*earlier, *[Reply(text=latest.text, calls=checked)] * bool(checked)], again


def _latest_calls(run_state: RunState, thread: Thread) -> list[ToolUse]:
    reply = run_state.last_message(thread).number
    return [use for use in run_state.uses_of(thread) if use.reply == reply]
