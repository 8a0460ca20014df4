"""Deep Agents, through `create_deep_agent`, which builds a LangGraph agent with middleware of its own."""

from typing import Any

from deepagents import create_deep_agent
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from langchain.agents.middleware import AgentMiddleware, wrap_model_call
from langchain_core.runnables import RunnablePassthrough

from ..turn import Turn
from .langgraph import Connection, connect, run_graph

__all__ = ["connect", "run"]

_MEDDLING = (
    "FilesystemMiddleware",  # moves long prompts and results into files
    "SummarizationMiddleware",  # also shortens the arguments of earlier calls
    "SubAgentMiddleware",
    "AnthropicPromptCachingMiddleware",
    "TodoListMiddleware",  # for Codex models
)


async def run(turn: Turn, connection: Connection) -> Any:
    return await run_graph(turn, connection, _create_deep_agent if turn.is_adjusted else _create_plain_agent)


def _create_plain_agent(**options: Any) -> Any:
    # Middleware cannot be left out, but one of the same name takes its place.
    inert = [type(name, (AgentMiddleware,), {})() for name in _MEDDLING]
    # The default subagent too, whose graph would be compiled for nothing.
    unused = {"name": GENERAL_PURPOSE_SUBAGENT["name"], "description": "", "runnable": RunnablePassthrough()}
    return create_deep_agent(**options | {"middleware": inert, "subagents": [unused]})


def _create_deep_agent(**options: Any) -> Any:
    own = [tool for tool in options.get("tools") or () if getattr(tool, "name", None) == "execute"]

    async def offer_own_execute(request: Any, handler: Any) -> Any:
        """Without a sandbox, the SDK hides every tool of that name. This comes before the user's own filters."""
        is_offered = any(getattr(tool, "name", None) == "execute" for tool in request.tools)
        return await handler(request if is_offered else request.override(tools=[*request.tools, *own]))

    if own:
        options["middleware"] = [wrap_model_call(offer_own_execute), *options.get("middleware", ())]
    subagents = options.get("subagents") or ()
    if options.get("middleware") and all(s["name"] != GENERAL_PURPOSE_SUBAGENT["name"] for s in subagents):
        # The default subagent would get the agent's tools without its middleware: a way round any guardrail.
        inherited = {key: options[key] for key in ("middleware", "skills") if key in options}
        options["subagents"] = [GENERAL_PURPOSE_SUBAGENT | inherited, *subagents]
    return create_deep_agent(**options)
