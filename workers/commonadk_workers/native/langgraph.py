"""A compiled graph that takes `{"messages": [...]}`, for `invoke` and `ainvoke` alike.

Each agent is a `create_agent` graph. Agents that hand off are nodes of a parent graph, whose messages
they share; a delegate's graph is run by a tool. Any graph can be built and no edge is coarsened.
Models that need LiteLLM are refused.
"""

import contextlib
import uuid
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Annotated, Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, AgentState
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp, GraphRecursionError
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

from commonadk_protocol.conversation import DROPPED_FOR, NOW_WITH

from ..failures import describe
from ..providers import gemini
from . import langchain_models
from .graph import Agent, Link, Tool

_depth = ContextVar("delegation_depth", default=0)


def build(root: Agent) -> CompiledStateGraph:
    root.expect_shared_calls()
    graphs: dict[Agent, CompiledStateGraph] = {}  # looked up at each call, so delegations may form a cycle
    nodes = {agent: _node(agent, graphs) for agent in root.reachable()}
    # LangGraph's own limit is in effect none. A model call takes up to three steps.
    config = {"recursion_limit": 3 * (root.max_model_calls + 1)}
    nodes = {agent: node.with_config(config) for agent, node in nodes.items()}
    for entry in {root, *(link.to for agent in nodes for link in agent.delegates)}:
        graphs[entry] = _parent(entry, nodes).with_config(config) if entry.handoffs else nodes[entry]
    return graphs[root]


async def run(native: CompiledStateGraph, prompt: str) -> str:
    return _answer(await native.ainvoke({"messages": [HumanMessage(prompt)]}))


def _answer(state: dict[str, Any]) -> str:
    return str(state["messages"][-1].text)


def _parent(entry: Agent, nodes: dict[Agent, CompiledStateGraph]) -> CompiledStateGraph:
    graph = StateGraph(MessagesState)
    for agent in entry.reachable(lambda agent: agent.handoffs):
        destinations = tuple(link.to.identifier for link in agent.handoffs)
        graph.add_node(agent.identifier, nodes[agent], destinations=destinations)
    return graph.add_edge(START, entry.identifier).compile(name=entry.identifier)


def _node(agent: Agent, graphs: dict[Agent, CompiledStateGraph]) -> CompiledStateGraph:
    tools = [_function(agent, tool) for tool in agent.tools]
    tools += (_delegate(link, graphs) for link in agent.delegates)
    tools += (_Tool.of(link) for link in agent.handoffs)  # the middleware answers these
    return create_agent(
        langchain_models.connect(agent),
        tools,
        system_prompt=agent.instructions or None,
        middleware=[_Calls(agent), *([_Handoffs(agent)] if agent.handoffs else [])],
        name=agent.identifier,
    )


class _Tool(BaseTool):
    """`StructuredTool` would drop an argument named `config`."""

    call: Any
    acall: Any

    @classmethod
    def of(cls, offer: Tool | Link, call: Any = None, acall: Any = None) -> "_Tool":
        return cls(name=offer.name, description=offer.description, args_schema=offer.parameters, call=call, acall=acall)

    def _run(self, /, **arguments: Any) -> Any:
        return self.call(arguments)

    async def _arun(self, /, **arguments: Any) -> Any:
        return await self.acall(arguments)


def _function(agent: Agent, tool: Tool) -> _Tool:
    return _Tool.of(tool, lambda arguments: agent.wait(tool.call(arguments)), tool.call)


def _delegate(link: Link, graphs: dict[Agent, CompiledStateGraph]) -> _Tool:
    def call(arguments: dict[str, Any]) -> str:
        delegation = _Delegation(link, arguments.get("message"))
        with delegation.reported():
            delegation.result = _answer(graphs[link.to].invoke(delegation.begin()))
        return delegation.result

    async def acall(arguments: dict[str, Any]) -> str:
        delegation = _Delegation(link, arguments.get("message"))
        with delegation.reported():
            delegation.result = _answer(await graphs[link.to].ainvoke(delegation.begin()))
        return delegation.result

    return _Tool.of(link, call, acall)


class _Delegation:
    def __init__(self, link: Link, message: Any) -> None:
        self.result = ""
        self._link = link
        self._message = message if isinstance(message, str) else ""

    def begin(self) -> dict[str, Any]:
        if not self._message.strip():
            raise ValueError(f"invalid arguments for {self._link.name}: `message` must be text")
        if _depth.get() > (limit := self._link.to.max_model_calls):  # `recursion_limit` starts afresh in each graph
            raise GraphRecursionError(f"delegations to {self._link.to.name} went past `max_model_calls` ({limit})")
        self._link.taken()
        return {"messages": [HumanMessage(self._message)]}

    @contextlib.contextmanager
    def reported(self) -> Iterator[None]:
        """The delegate's failure is a result. Only a limit or an interrupt goes further."""
        outer, failed = _depth.set(_depth.get() + 1), False
        try:
            yield
        except (GraphBubbleUp, RecursionError):
            raise
        except Exception as error:
            self.result, failed = f"Error: {describe(error).message}", True
        finally:
            _depth.reset(outer)
        self._link.returned(self._message, self.result, failed)


class _Calls(AgentMiddleware):
    """Reports each model call, and sees to it that each tool call gets a result."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._tools = langchain_models.tools(agent)

    def wrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        self._agent.wait(self._agent.before_model())
        return self._replied(handler(self._prepared(request)))

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        await self._agent.before_model()
        return self._replied(await handler(self._prepared(request)))

    # With these two an agent without tools has a tool node too, which answers a call of an unknown name.
    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        return _hand_off(self._agent, request) or handler(request)

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        return _hand_off(self._agent, request) or await handler(request)

    def _prepared(self, request: Any) -> Any:
        return request.override(messages=[self._portable(message) for message in request.messages], **self._tools)

    def _portable(self, message: Any) -> Any:
        if isinstance(message, ToolMessage) and self._agent.model.provider == "gemini":
            return message.model_copy(update={"content": gemini.as_result(message.content)})
        if not isinstance(message, AIMessage):
            return message
        if message.name in (None, self._agent.identifier):
            return message.model_copy(update={"name": None})  # not every server takes one
        return AIMessage(str(message.text), tool_calls=message.tool_calls)  # without another model's blocks

    def _replied(self, response: Any) -> Any:
        [reply] = response.result
        self._agent.replied(str(reply.text), langchain_models.usage_of(reply))
        unreadable, reply.invalid_tool_calls = reply.invalid_tool_calls, []
        for call in (*reply.tool_calls, *unreadable):
            call["id"] = call["id"] or uuid.uuid4().hex
        for call in unreadable:  # LangChain would leave it unanswered, and end the run if it is the only one
            reply.tool_calls.append({"type": "tool_call", "id": call["id"], "name": call["name"] or "", "args": {}})
            response.result.append(_error(call, f"invalid arguments for {call['name']}: not a JSON object"))
            for block in reply.content:  # the Responses API's copy of the call is sent back too
                if isinstance(block, dict) and block.get("call_id") == call["id"]:
                    block["arguments"] = "{}"
        return response


def _hand_off(agent: Agent, request: Any) -> Any:
    """The outcome of a call, if it is a handoff. The first of a reply wins."""
    call, links = request.tool_call, {link.name: link for link in agent.handoffs}
    if call["name"] not in links:
        return None
    reply = next(message for message in reversed(request.state["messages"]) if isinstance(message, AIMessage))
    first = next(other for other in reply.tool_calls if other["name"] in links)
    to = links[first["name"]].to.name
    if first["id"] != call["id"]:
        return _error(call, DROPPED_FOR.format(to))
    result = ToolMessage(f"{NOW_WITH} {to}.", tool_call_id=call["id"], name=call["name"])
    return Command(update={"messages": [result], "handoff": call["name"]})


def _error(call: Any, cause: str) -> ToolMessage:
    return ToolMessage(f"Error: {cause}", tool_call_id=call["id"], name=call["name"], status="error")


class _State(AgentState):
    handoff: Annotated[str, PrivateStateAttr]


class _Handoffs(AgentMiddleware):
    """Leaves once all of a reply's calls have results. Leaving from the tool would lose the others'."""

    state_schema = _State

    def __init__(self, agent: Agent) -> None:
        self._links = {link.name: link for link in agent.handoffs}

    def before_model(self, state: Any, runtime: Any) -> Any:
        if not (link := self._links.get(state.get("handoff"))):
            return None
        link.taken()
        return Command(graph=Command.PARENT, goto=link.to.identifier, update={"messages": state["messages"]})
