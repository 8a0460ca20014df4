"""What can be known of an ADK app before it runs: its agents, their tools, and whose text is final."""

import gc
from collections.abc import Iterable, Iterator
from typing import Any

from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.tools import BaseTool

_STANDARD = (LlmAgent, LoopAgent, ParallelAgent, SequentialAgent)
_SEE_TEXT = ("after_model_callback", "after_agent_callback", "on_event_callback")


def accepts(given: Any) -> bool:
    return _is_node(given) or is_app(given)


def is_app(given: Any) -> bool:
    return _is_a(given, "App")


async def tools(given: Any) -> dict[str, bool]:
    nodes = _reachable(given)
    # A custom node may run any agent, and every agent in this worker is the app's.
    if any(type(node) not in _STANDARD for node in nodes):
        nodes += [each for each in gc.get_objects() if LlmAgent in type(each).__mro__]
    found = [tool for node in nodes if isinstance(tool := getattr(node, "tool", None), BaseTool)]
    for agent in {id(node): node for node in nodes if isinstance(node, LlmAgent)}.values():
        found += await agent.canonical_tools()
    transfer = {"transfer_to_agent": True} if any(isinstance(n, LlmAgent) and n.sub_agents for n in nodes) else {}
    return transfer | {tool.name: type(tool).run_async is not BaseTool.run_async for tool in found}


def speakers(given: Any) -> set[str]:
    """The agents whose text may be streamed.

    There are none if any of the app's own code sees replies, since it would get each piece of a stream as a whole
    reply.
    """
    nodes = _reachable(given)
    if any(type(node) not in _STANDARD for node in nodes) or has_hook([*nodes, *_plugins(given)], _SEE_TEXT):
        return set()

    def last_in(agent: Any) -> Iterator[str]:
        """The agents that speak last. An agent that comes later in a sequence or a loop may be a guardrail."""
        if isinstance(agent, LlmAgent):
            yield agent.name
        for each in {LlmAgent: agent.sub_agents, SequentialAgent: agent.sub_agents[-1:]}.get(type(agent), ()):
            yield from last_in(each)

    return set(last_in(nodes[0]))


def has_hook(owners: Iterable[Any], names: tuple[str, ...]) -> bool:
    """Whether any of these agents or plugins has one of these callbacks.

    Those inherited from `BasePlugin` do not count.
    """
    hooks = (getattr(owner, name, None) for owner in owners for name in names)
    return any(hook and not getattr(hook, "__qualname__", "").startswith("BasePlugin.") for hook in hooks)


def runs_agent(tool: BaseTool) -> bool:
    """Whether the tool only runs an agent. A user's subclass that overrides `run_async` may do more."""
    is_adks = type(tool).run_async.__module__.startswith("google.adk.")
    return is_adks and isinstance(getattr(tool, "agent", None), BaseAgent)


def _plugins(given: Any) -> list[Any]:
    return list(given.plugins) if is_app(given) else []


def _reachable(given: Any) -> list[Any]:
    found = [given.root_agent if is_app(given) else given]
    for node in found:
        held = [getattr(tool, name, None) for tool in getattr(node, "tools", None) or () for name in ("agent", "node")]
        held += [*getattr(node, "sub_agents", ()), *getattr(getattr(node, "graph", None), "nodes", ())]
        found += (each for each in held if _is_node(each) and all(each is not known for known in found))
    return found


def _is_node(given: Any) -> bool:
    return isinstance(given, BaseAgent) or _is_a(given, "BaseNode")


def _is_a(given: Any, name: str) -> bool:
    """An `isinstance` check by name, for a class of ADK that older versions lack."""
    return any(kind.__name__ == name and kind.__module__.startswith("google.adk.") for kind in type(given).__mro__)
