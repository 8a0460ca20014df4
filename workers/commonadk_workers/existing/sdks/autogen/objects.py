"""Finds the members, tools and memories of an agent or a team. AutoGen keeps all of them in private attributes."""

from collections.abc import Callable, Iterable
from typing import Any

from autogen_agentchat.agents import BaseChatAgent
from autogen_agentchat.teams import BaseGroupChat

from . import stores


def accepts(given: Any) -> bool:
    return isinstance(given, BaseChatAgent | BaseGroupChat)


def participants(holder: Any) -> list[Any]:
    wrapped = getattr(holder, "_wrapped_agent", None) if is_plain(holder) else None  # of a MessageFilterAgent
    return [wrapped] if wrapped else list(getattr(holder, "_participants", ()))


def parts(holder: Any) -> list[Any]:
    if not accepts(holder):
        return []
    runners = (getattr(tool, "_task_runner", None) for tool in own_tools(holder))
    values = (*participants(holder), *vars(holder).values(), *runners)
    return [*filter(accepts, values), *stores.among([*(getattr(holder, "_memory", None) or ()), *own_tools(holder)])]


def workbenches(agent: Any) -> list[Any]:
    benches = getattr(agent, "_workbench", [])
    return list(benches) if isinstance(benches, list | tuple) else [benches]


def own_tools(agent: Any) -> list[Any]:
    return [tool for bench in workbenches(agent) for tool in getattr(bench, "_tools", ())]


def runs_agent(tool: Any) -> bool:
    return hasattr(tool, "_task_runner") and type(tool).__module__.startswith("autogen_agentchat.")


def is_plain(holder: Any) -> bool:
    """Whether the agent and its client are AutoGen's own classes, which have no guardrails.

    A user's class may be one.
    """
    classes = type(holder), type(getattr(holder, "_model_client", holder))
    return all(kind.__module__.startswith(("autogen_agentchat.", "autogen_ext.")) for kind in classes)


def reachable(root: Any, next_to: Callable[[Any], Iterable[Any]]) -> list[Any]:
    found = [root]
    for holder in found:
        found += (each for each in next_to(holder) if all(each is not known for known in found))
    return found
