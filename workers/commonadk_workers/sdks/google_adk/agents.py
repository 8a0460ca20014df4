"""Builds ADK's tree of agents, where an agent can transfer to its children, its parent, and all its peers or none.

So a shared destination is built once for each parent, and transfers to the parent or to peers are allowed only where
the project has those edges. In an ADK session, the user's next message stays with a destination only if it could hand
back all the way to the root.
"""

import copy
import itertools
from collections.abc import Callable
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.tools import BaseTool
from google.genai import types

from commonadk_workers.agent import Agent
from commonadk_workers.failures import BadOptions, Unsupported

from .tools import TRANSFER, Delegate, GatePlugin, as_tool

_MAX_TREE = 2000  # copies can grow exponentially with the depth of the graph


def build(root: Agent) -> LlmAgent | App:
    """Build the root agent. In a run, return the `App` around it."""
    agents = root.reachable()
    options = {agent: _options(agent) for agent in agents}
    apps = {agent: options[agent].pop("app", {}) for agent in agents}
    if any(apps[agent] for agent in agents[1:]):
        raise BadOptions(f"an island is one `App`, so only its root, {root.name}, can have `app`")
    copies: list[tuple[Agent, LlmAgent]] = []

    def make(agent: Agent) -> LlmAgent:
        copies.append((agent, native := LlmAgent(**options[agent])))
        return native

    delegates = (link.to for agent in agents for link in agent.delegates)
    trees = {agent: _tree(agent, make) for agent in dict.fromkeys([root, *delegates])}
    for agent, native in copies:  # last, since delegates may form a cycle
        native.tools += (Delegate(link, trees[link.to]) for link in agent.delegates)
    if not root.is_in_run:
        return trees[root]
    app = App(**{"name": "app"} | apps[root], root_agent=trees[root])
    if any(agent.is_configured or any(tool.native for tool in agent.tools) for agent in agents):
        app.plugins.insert(0, GatePlugin(root, {native.name: agent for agent, native in copies}))
    return app


def _options(agent: Agent) -> dict[str, Any]:
    llm, config = agent.client
    return agent.options(
        name=agent.identifier,
        description=agent.description,
        model=llm.model_copy(),
        # In a string, braces would be taken for a template.
        instruction=(lambda _: agent.instructions) if "{" in agent.instructions else agent.instructions,
        generate_content_config=types.GenerateContentConfig(**copy.deepcopy(config)),
        tools=[as_tool(tool) for tool in agent.tools],
        **({"before_tool_callback": _transfer_check(agent)} if agent.handoffs else {}),
        app={},  # plugins and context caching are the App's
    )


def _transfer_check(agent: Agent) -> Callable[..., Any]:
    if TRANSFER in agent.names:
        raise Unsupported(f"{agent.name} has a tool named {TRANSFER}, which google-adk needs for its handoffs")
    names = [link.to.identifier for link in agent.handoffs]

    def check_transfer(tool: BaseTool, args: dict[str, Any], tool_context: Any) -> dict[str, str] | None:
        """ADK would fail the run over a name that the model made up."""
        if tool.name == TRANSFER and args.get("agent_name") not in names:
            return {"result": f"Error: `agent_name` must be one of: {', '.join(names)}"}
        return None

    return check_transfer


def _tree(root: Agent, make: Callable[[Agent], LlmAgent]) -> LlmAgent:
    size = itertools.count(1)

    def grow(path: list[Agent], peers: set[Agent]) -> LlmAgent:
        if next(size) > _MAX_TREE:
            raise Unsupported(f"the handoffs from {root.name} need a tree of over {_MAX_TREE} agents on google-adk")
        native, children = make(path[-1]), [link.to for link in path[-1].handoffs]
        if len(path) > 1:
            to_peers = bool(peers) and peers.issubset(children)
            native.disallow_transfer_to_parent = path[-2] not in children
            native.disallow_transfer_to_peers = not to_peers
            children = [to for to in children if to is not path[-2] and not (to_peers and to in peers)]
        for to in children:
            if to in path:
                cycle = " -> ".join(agent.name for agent in [*path[path.index(to) :], to])
                raise Unsupported(
                    f"google-adk cannot close the handoff cycle {cycle}: "
                    "an agent can transfer back only to its parent, or to all of its peers"
                )
            # Not through the constructor, which would log each name that two branches share.
            child = grow([*path, to], set(children) - {to})
            child.parent_agent = native
            native.sub_agents.append(child)
        return native

    return grow([root], set())
