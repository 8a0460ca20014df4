"""CrewAI: an `Agent`, and for `project.build()` a `Crew` with no tasks, whose first agent is the root.

Any graph can be built. CrewAI has no handoff, so one is built as a delegation, with a warning.
"""

from typing import Any

import crewai

from commonadk_workers.agent import Agent, GraphTurn
from commonadk_workers.failures import BadOptions
from commonadk_workers.turns.history import chat_messages

from . import hooks, models, older, tools
from .agents import Crew, Member
from .models import connect
from .tools import tool_object

__all__ = ["build", "connect", "run", "tool_object"]

_GOAL = "Do the task."  # CrewAI requires one
_CHANGE_THE_ANSWER = ("guardrail", "planning", "planning_config", "reasoning")
_WHOLE_CONTEXT = {"respect_context_window": False, "use_better_compaction": False}  # no summaries, no results in files


def build(root: Agent) -> Any:
    built = {agent: _member(agent) for agent in root.reachable()}
    for agent, native in built.items():
        for link in agent.handoffs:
            agent.warn(f"CrewAI has no handoff, so the handoff to {link.to.name} is a delegation, which returns")
        if agent.delegates or agent.handoffs:
            native.tools.append(tools.coworkers(agent, built))
    # A crew takes no conversation, and would write each of its answers to a database.
    return built[root] if root.is_in_run else Crew(agents=list(built.values()), tasks=[], cache=False)


async def run(turn: GraphTurn, native: Member) -> str:
    def kickoff() -> str:
        older.suppress_output(True)
        return native.answer(chat_messages(turn.history))

    # `kickoff_async` would run a guardrail on the worker's loop, where it cannot wait for a model.
    return await tools.in_own_thread(kickoff)


def _member(agent: Agent) -> Member:
    known = crewai.Agent.model_fields
    options = agent.options(
        role=agent.name,
        goal=agent.description or _GOAL,
        backstory=agent.instructions,
        llm=models.copy_for(agent),
        tools=tools.of(agent),
        max_iter=agent.max_model_calls,
        max_retry_limit=0,  # either kind of retry starts over, and so runs the tools again
        guardrail_max_retries=0,
        cache=False,
        executor_class=older.AgentExecutor,
        **{name: value for name, value in _WHOLE_CONTEXT.items() if name in known},
        hooks=hooks.empty(),  # not an argument of CrewAI's agent, whose hooks are global
    )
    own_hooks = hooks.checked(options.pop("hooks", {}))
    if unknown := sorted(options.keys() - known.keys()):  # CrewAI would ignore them
        raise BadOptions(f"CrewAI's Agent has no option {', '.join(f'`{name}`' for name in unknown)}")
    agent.is_guarded |= hooks.any_global() or any(map(options.get, _CHANGE_THE_ANSWER))
    return Member(**options).serving(agent, own_hooks)
