"""Deep Agents: a LangGraph agent with file tools and subagents. Its moving and summarising of text are turned off."""

import inspect
from collections.abc import Collection
from typing import Any

import deepagents
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from langchain.agents.middleware import AgentMiddleware

from commonadk_workers.agent import Agent
from commonadk_workers.failures import BadOptions

from .langgraph import SHARED, connect, middleware, options_of, run, tool_object

__all__ = ["SHARED", "build", "connect", "run", "tool_object"]

IMPORTED_LATE = ["langchain_aws.middleware"]

_HARMLESS = {"task", "write_todos", "ls", "read_file", "glob", "grep"}  # a subagent's calls come to the gate themselves
_HARMLESS_IN_MEMORY = {"write_file", "edit_file", "delete"}


def build(agent: Agent) -> Any:
    options = options_of(agent, [])
    subagents = list(options.get("subagents") or ())
    if all(each["name"] != GENERAL_PURPOSE_SUBAGENT["name"] for each in subagents):
        # The SDK's default subagent would get the agent's tools without its middleware, bypassing guardrails and the
        # gate.
        inherited = {key: options[key] for key in ("middleware", "skills") if key in options}
        subagents.insert(0, GENERAL_PURPOSE_SUBAGENT | inherited)
    options["subagents"] = [each if "graph_id" in each else _equipped(each, options, agent) for each in subagents]
    return deepagents.create_deep_agent(**_equipped(options, options, agent)).with_config(recursion_limit=2**31)


def _equipped(spec: dict[str, Any], options: dict[str, Any], agent: Agent) -> dict[str, Any]:
    """The agent's options, or a subagent's, with our middleware."""
    given = list(spec.get("middleware") or ())
    if "runnable" in spec or any(isinstance(each, deepagents.SubAgentMiddleware) for each in given):
        cause = "the tools of a compiled subagent, or of your own SubAgentMiddleware, cannot be journalled"
        raise BadOptions(f"{cause}; declare it under `subagents`, with its `system_prompt` and `tools`")
    if given and spec.get("mode") == "fork":  # the SDK would put it after the agent's, and so after the gate
        raise BadOptions("a forked subagent cannot have `middleware` of its own; give that to the agent")
    tools = [*(spec.get("tools", options.get("tools")) or ()), *(t for m in given for t in getattr(m, "tools", ()))]
    own = {getattr(tool, "name", None) or getattr(tool, "__name__", "") for tool in tools}
    harmless = _HARMLESS if options.get("backend") else _HARMLESS | _HARMLESS_IN_MEMORY
    files = FilesystemMiddleware(
        agent, own, options.get("backend"), spec.get("permissions", options.get("permissions"))
    )
    # Summarising also truncates earlier calls' arguments.
    ours: list[AgentMiddleware] = [files, _Inert("SummarizationMiddleware")]
    if "cache_control" in agent.model.params:  # or the SDK's caching would override the user's
        ours.append(_Inert("AnthropicPromptCachingMiddleware"))
    ahead = [each for each in ours if each.name not in {other.name for other in given}]
    return spec | {"middleware": middleware.after(spec | {"middleware": [*ahead, *given]}, agent, harmless - own)}


class _Inert(AgentMiddleware):
    """Middleware that does nothing. The SDK's cannot be left out, but is replaced by middleware of the same name."""

    name = ""

    def __init__(self, name: str) -> None:
        self.name = name


class FilesystemMiddleware(deepagents.FilesystemMiddleware):
    """Moves no prompt or result into a file, and leaves alone an agent's tool that shares a name with a file tool."""

    def __init__(self, agent: Agent, own: Collection[str], backend: Any, permissions: Any) -> None:
        # Before 0.7.31 the argument is private, and the SDK does not pass the agent's permissions to this replacement.
        is_public = "permissions" in inspect.signature(super().__init__).parameters
        super().__init__(
            backend=backend,
            tool_token_limit_before_evict=None,
            human_message_token_limit_before_evict=None,
            **{"permissions" if is_public else "_permissions": permissions},
        )
        self._agent, self._own = agent, own

    async def awrap_model_call(self, request: Any, handler: middleware.Handler) -> Any:
        """Keep the agent's own tools in the request. Without a sandbox, the SDK hides every tool named `execute`."""
        own = {tool.name: tool for tool in request.tools if getattr(tool, "name", None) in self._own}

        def with_own(filtered: Any) -> Any:
            others = [tool for tool in filtered.tools if getattr(tool, "name", None) not in own]
            return handler(filtered.override(tools=[*others, *own.values()]))

        return await super().awrap_model_call(request, with_own)

    async def awrap_tool_call(self, request: Any, handler: middleware.Handler) -> Any:
        """Report to the gate a call that the SDK refuses, or the turn would restart.

        The SDK refuses a reply's second change to the same file.
        """
        call, was_let_through = request.tool_call, False
        if call["name"] in self._own:
            return await handler(request)

        def let_through(request: Any) -> Any:
            nonlocal was_let_through
            was_let_through = True
            return handler(request)

        output = await super().awrap_tool_call(request, let_through)
        if not was_let_through:
            gated = await self._agent.gate(call["name"], call["id"], call["args"], harmless=True)
            gated.returned(output.content, failed=True)
        return output
