"""Results that a run's client gives in place of real ones, as `replay`, `eval` and `compare` do."""

import json
import time

from commonadk.engine.context import RunContext
from commonadk.engine.state import shared
from commonadk.engine.state.recorder import Outcome, speaker
from commonadk.engine.state.records import Thread, ToolUse
from commonadk_protocol.clients import StandIn
from commonadk_protocol.replies import Offer

from . import running
from .failures import blame


def is_due(context: RunContext, use: ToolUse) -> bool:
    """Whether the client must be asked before this call runs."""
    return context.run_state.start.has_stand_ins and use.stand_in is None and not use.is_inert


async def for_call(context: RunContext, use: ToolUse) -> ToolUse:
    """The call is still open afterwards if it is to run."""
    run_state, tool, began = context.run_state, context.tool_of(use), time.time()
    can_execute = any("execute" in agent.config.builtins for agent in context.crew.project.agents.values())
    # A command's stand-in writes no files, so then the workspace's tools need theirs too.
    is_harmless = (
        use.harmless
        if not (tool and tool.builtin)
        else not can_execute or use.tool in context.crew.project.agents[use.agent].config.idempotent
    )
    agent = speaker(use.agent, use.part)
    given = await context.offer(
        Offer("tool", agent, use.tool, use.arguments, number=use.number, is_harmless=is_harmless)
    )
    run_state.change(use, stand_in=bool(given and not given.call_id), call_id=given and given.call_id)
    if given and use.stand_in and use.is_open:
        run_state.change(use, started_at=began, value=given.value, state_changes=given.state)
        if state := shared.with_changes(run_state, given.state):
            shared.set_state(run_state, context.recorder, state)
        outcome = Outcome(given.text, given.failed, unknown=given.unknown)
        context.recorder.finish(use, running.with_files(run_state, use, outcome, given.files))
    return use


async def for_answer(context: RunContext, thread: Thread, asked: str) -> StandIn | None:
    """For a remote agent or a plain function, which is `asked` this JSON."""
    kind = "remote" if context.member(thread).remote else "function"
    return await context.offer(Offer("answer", thread.agent, kind, asked, number=thread.number))


async def for_act(context: RunContext, thread: Thread, what: str) -> None:
    """Raise unless an existing agent's code may act outside its tools."""
    if not context.crew.project.agents[thread.agent].config.repeatable and (
        given := await context.offer(Offer("act", thread.agent, "", json.dumps(what)))
    ):
        raise blame(context.member(thread), given.text, "NoStandIn")
