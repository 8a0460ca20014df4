"""LangGraph, through LangChain's `create_agent`: a compiled graph that takes `{"messages": [...]}`.

Agents that hand off are nodes of a parent graph, whose messages they share. A delegate's graph is run by a tool.
Any graph can be built, for `invoke` and `ainvoke` alike.
"""

from collections.abc import Iterator
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph

from commonadk_workers.agent import Agent, GraphTurn
from commonadk_workers.failures import BadOptions
from commonadk_workers.turns.history import Message

from . import middleware, models, tools
from .models import connect
from .tools import tool_object

__all__ = ["SHARED", "build", "connect", "run", "tool_object"]

SHARED = True


def build(root: Agent) -> CompiledStateGraph:
    root.expect_shared_calls()
    graphs: dict[Agent, CompiledStateGraph] = {}  # looked up at each call, so delegations may form a cycle
    # LangGraph's default limit is in effect none, and only a run has its own limits. A model call takes up to three
    # steps.
    config = {"recursion_limit": 2**31 if root.is_in_run else 3 * (root.max_model_calls + 1)}
    nodes = {agent: _node(agent, graphs).with_config(config) for agent in root.reachable()}
    for entry in {root, *(link.to for agent in nodes for link in agent.delegates)}:
        graphs[entry] = _parent(entry, nodes).with_config(config) if entry.handoffs else nodes[entry]
    return graphs[root]


async def run(turn: GraphTurn, graph: CompiledStateGraph) -> Any:
    state = await graph.ainvoke({"messages": [each for message in turn.history for each in _messages(message)]})
    if "__interrupt__" in state:
        raise RuntimeError("the graph was interrupted, and cannot be resumed here; `approval:` waits for a person")
    structured = state.get("structured_response")
    return tools.last_text(state) if structured is None else structured


def options_of(agent: Agent, edges: list[Any], **more: Any) -> dict[str, Any]:
    """The arguments of `create_agent`, with the user's options applied and without our middleware."""
    options = agent.options(
        model=models.copy_for(agent),
        tools=[*map(tools.function, agent.tools), *edges],
        system_prompt=agent.instructions or None,
        middleware=[],
        **more,
    )
    if agent.is_in_run and (options.get("interrupt_before") or options.get("interrupt_after")):
        raise BadOptions("a graph that `interrupt_before` or `interrupt_after` stops cannot be resumed here")
    # With these the SDK holds or answers a call itself.
    agent.is_guarded |= bool(options.get("interrupt_on") or options.get("response_format"))
    return options


def _node(agent: Agent, graphs: dict[Agent, CompiledStateGraph]) -> CompiledStateGraph:
    edges = [*(tools.delegate(link, graphs) for link in agent.delegates), *map(tools.handoff, agent.handoffs)]
    options = options_of(agent, edges, name=agent.identifier)
    return create_agent(**options | {"middleware": middleware.after(options, agent)})


def _parent(entry: Agent, nodes: dict[Agent, CompiledStateGraph]) -> CompiledStateGraph:
    graph = StateGraph(MessagesState)
    for agent in entry.reachable(lambda agent: agent.handoffs):
        destinations = tuple(link.to.identifier for link in agent.handoffs)
        graph.add_node(agent.identifier, nodes[agent], destinations=destinations)
    return graph.add_edge(START, entry.identifier).compile(name=entry.identifier)


def _messages(message: Message) -> Iterator[BaseMessage]:
    if message.role == "user":
        yield HumanMessage(message.text)
        return
    yield AIMessage(message.text, tool_calls=[{"id": c.id, "name": c.name, "args": c.arguments} for c in message.calls])
    for call in message.calls:
        yield ToolMessage(call.result, tool_call_id=call.id, name=call.name)
