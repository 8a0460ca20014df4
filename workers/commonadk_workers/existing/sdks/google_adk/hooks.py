"""Names the inner agents and gives them the edges, by patching `PluginManager`.

A plugin would miss an `AgentTool` that takes no plugins, and a runner that the app makes itself. Both have a manager.
"""

from contextlib import aclosing
from typing import Any

import wrapt
from google.adk.agents import ParallelAgent
from google.adk.tools import BaseTool
from google.genai import types

from commonadk_workers.existing.acts import unwatched
from commonadk_workers.existing.calls import current_call
from commonadk_workers.existing.turn import Turn, running_turn

from .tree import has_hook

_SEE_RESULTS = ("after_tool_callback", "on_tool_error_callback", "before_model_callback", "on_event_callback")


class Edge(BaseTool):
    def __init__(self, turn: Turn, offer: Any) -> None:
        super().__init__(name=offer.name, description=offer.description)
        self._turn, self._schema = turn, offer.parameters

    def _get_declaration(self) -> types.FunctionDeclaration:  # as ADK documents it
        return types.FunctionDeclaration(
            name=self.name, description=self.description, parameters_json_schema=self._schema
        )

    async def run_async(self, *, args: dict[str, Any], tool_context: Any) -> dict[str, str]:
        return {"result": await self._turn.take_edge(self.name, tool_context.function_call_id, args)}


def install() -> None:
    manager = "google.adk.plugins.plugin_manager"
    wrapt.wrap_function_wrapper(manager, "PluginManager.run_before_agent_callback", _before_agent)
    wrapt.wrap_function_wrapper(manager, "PluginManager.run_before_model_callback", _before_model)
    wrapt.wrap_function_wrapper(ParallelAgent, "_run_async_impl", _in_order)  # what ADK has every agent override
    wrapt.register_post_import_hook(_excuse_listing, "google.adk.tools.mcp_tool.mcp_toolset")


def _before_agent(callbacks: Any, manager: Any, args: Any, kwargs: Any) -> Any:
    if turn := running_turn():
        turn.is_guarded |= has_hook([kwargs["agent"], *manager.plugins], _SEE_RESULTS)
        turn.enter_part(kwargs["agent"].name)
    return callbacks(*args, **kwargs)


def _before_model(callbacks: Any, _manager: Any, args: Any, kwargs: Any) -> Any:
    if turn := running_turn():
        turn.enter_part(kwargs["callback_context"].agent_name)
        request = kwargs["llm_request"]
        if not (current_call.get() or request.config.response_schema):  # Gemini refuses tools beside a schema
            request.append_tools([Edge(turn, edge.tool) for edge in turn.edges])
    return callbacks(*args, **kwargs)


async def _in_order(run: Any, agent: ParallelAgent, args: Any, kwargs: Any) -> Any:
    """Reorder the session's events, as if the parallel branches had finished in the order in which they are listed.

    The order goes into later prompts, which must be the same when the turn is replayed.
    """
    context = args[0] if args else kwargs["ctx"]
    events, start = context.session.events, len(context.session.events)
    async with aclosing(run(*args, **kwargs)) as stream:
        async for event in stream:
            yield event
    prefix = f"{context.branch}." * bool(context.branch) + agent.name
    ranks = {f"{prefix}.{each.name}.": rank for rank, each in enumerate(agent.sub_agents)}
    ranked = [
        (rank, place, event)
        for place, event in enumerate(events[start:], start)
        for branch, rank in ranks.items()
        if f"{event.branch}.".startswith(branch)
    ]
    for (_, place, _), (_, _, event) in zip(ranked, sorted(ranked), strict=True):
        events[place] = event


def _excuse_listing(module: Any) -> None:
    """Do not count starting an MCP server and listing its tools as an act. Calls of those tools pass the gate."""

    async def listing(get_tools: Any, _toolset: Any, args: Any, kwargs: Any) -> Any:
        with unwatched():
            return await get_tools(*args, **kwargs)

    if toolset := getattr(module, "McpToolset", None):
        wrapt.wrap_function_wrapper(toolset, "get_tools", listing)
