"""An agent's functions and edges as LangChain's tools, and LangChain's tools in a tools.py."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.errors import GraphBubbleUp, GraphRecursionError
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

from commonadk_workers.agent import Agent, Link, Tool
from commonadk_workers.tools.functions import ToolObject
from commonadk_workers.tools.gated_call import GatedCall, current_gated_call

call_id: ContextVar[str | None] = ContextVar("call_id", default=None)
"""LangChain tells a tool its call's id only if the schema is a pydantic model."""

_depth = ContextVar("delegation_depth", default=0)


class ProjectTool(BaseTool):
    """A tool that takes its own calls to the gate. Not a `StructuredTool`, which drops an argument named `config`."""

    call: Any
    acall: Any

    @classmethod
    def of(cls, offer: Tool | Link, call: Any = None, acall: Any = None) -> "ProjectTool":
        return cls(name=offer.name, description=offer.description, args_schema=offer.parameters, call=call, acall=acall)

    # LangChain requires a subclass to define these two private methods.
    def _run(self, /, **arguments: Any) -> Any:
        return self.call(arguments)

    async def _arun(self, /, **arguments: Any) -> Any:
        return await self.acall(arguments)


def tool_object(given: Any) -> ToolObject | None:
    if not isinstance(given, BaseTool):
        return None

    async def call(arguments: dict[str, Any]) -> Any:
        made = {"type": "tool_call", "id": "approved", "name": given.name, "args": arguments}
        return content_of(await given.ainvoke(made))

    return ToolObject(given, given.description, convert_to_openai_function(given)["parameters"], call)


def function(tool: Tool) -> BaseTool:
    if tool.native:
        tool.known_as(tool.native.name)
        return _with_gate(tool) if tool.agent.is_in_run else tool.native.model_copy()
    return ProjectTool.of(
        tool,
        lambda arguments: tool.agent.wait(tool.call(arguments)),
        lambda arguments: tool.call(arguments, call_id.get()),
    )


def _with_gate(tool: Tool) -> BaseTool:
    """A copy that passes the gate even if `configure` gives it to another agent, which lacks our middleware."""

    async def ainvoke(input: Any, *args: Any, **kwargs: Any) -> Any:
        run = partial(tool.native.ainvoke, input, *args, **kwargs)
        if (within := current_gated_call.get()) and within.name == tool.name:
            return await run()
        made = input.get("id") if isinstance(input, dict) and input.get("type") == "tool_call" else None
        gated = await tool.agent.gate(tool.name, made, input["args"] if made else input)
        if not made:
            return await gated.run(run)
        return await gated.run(run, partial(ToolMessage, tool_call_id=made), content=content_of)

    wrapped: BaseTool = tool.native.model_copy()
    vars(wrapped).update(ainvoke=ainvoke, invoke=lambda *args, **kwargs: tool.agent.wait(ainvoke(*args, **kwargs)))
    return wrapped


def handoff(link: Link) -> BaseTool:
    """Only declares the handoff's tool. The `_Handoffs` middleware answers its calls."""
    return ProjectTool.of(link)


def delegate(link: Link, graphs: dict[Agent, CompiledStateGraph]) -> BaseTool:
    def call(arguments: dict[str, Any]) -> str | None:
        gated, message = link.source.wait(link.delegate(arguments))
        if gated.result is None:
            with _running(link, gated):
                gated.returned(last_text(graphs[link.to].invoke({"messages": [HumanMessage(message)]})))
        return gated.result

    async def acall(arguments: dict[str, Any]) -> str | None:
        gated, message = await link.delegate(arguments, call_id.get())
        if gated.result is None:
            with _running(link, gated):
                gated.returned(last_text(await graphs[link.to].ainvoke({"messages": [HumanMessage(message)]})))
        return gated.result

    return ProjectTool.of(link, call, acall)


@contextlib.contextmanager
def _running(link: Link, gated: GatedCall) -> Iterator[None]:
    """Turn a delegate's failure into the call's result. Only a recursion limit or an interrupt is raised further."""
    if _depth.get() >= (limit := link.to.max_model_calls):  # `recursion_limit` starts afresh in each graph
        raise GraphRecursionError(f"delegations to {link.to.name} went past `max_model_calls` ({limit})")
    outer = _depth.set(_depth.get() + 1)
    try:
        with gated.running(passes=(GraphBubbleUp, RecursionError)):
            yield
    finally:
        _depth.reset(outer)


def last_text(state: dict[str, Any]) -> str:
    return str(state["messages"][-1].text)


def content_of(output: Any) -> Any:
    """What the model gets of a tool's output, which may be an update of the graph's state."""
    if isinstance(output, Command):
        output = output.update.get("messages", []) if isinstance(output.update, dict) else []
    if isinstance(output, list):
        return next(filter(None, map(content_of, reversed(output))), "")
    return (str(output.text) or output.content) if isinstance(output, ToolMessage) else ""
