"""Our tools and delegates in ADK's form, and ADK's own tools behind the gate."""

import asyncio
import inspect
from contextvars import ContextVar
from typing import Any

from google.adk.agents import InvocationContext, LlmAgent
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.plugins import BasePlugin
from google.adk.sessions import InMemorySessionService
from google.adk.tools import AgentTool, BaseTool, FunctionTool, ToolContext
from google.genai import types

from commonadk_workers.agent import Agent, Link, Tool
from commonadk_workers.failures import BadOptions
from commonadk_workers.tools.functions import ToolObject

TRANSFER = "transfer_to_agent"

_due: ContextVar[tuple[BaseTool, Agent] | None] = ContextVar("due", default=None)
"""The tool that ADK is about to run. Each call has a task of its own."""


def tool_object(given: Any) -> ToolObject | None:
    if not isinstance(given, BaseTool):
        return None

    async def call(arguments: dict[str, Any]) -> Any:
        sessions = InMemorySessionService()
        session = await sessions.create_session(app_name="app", user_id="user")
        invocation = InvocationContext(
            session_service=sessions, session=session, invocation_id="approved", agent=LlmAgent(name="agent")
        )
        running = given.run_async(args=arguments, tool_context=ToolContext(invocation, function_call_id="approved"))
        blocks = isinstance(given, FunctionTool) and not inspect.iscoroutinefunction(given.func)
        return unwrapped(await (asyncio.to_thread(asyncio.run, running) if blocks else running))

    # ADK documents `_get_declaration` as the way for a tool to declare itself. A hosted tool has no declaration.
    declared = given._get_declaration() or types.FunctionDeclaration()
    schema = declared.parameters_json_schema or (declared.parameters or types.Schema(type="OBJECT")).json_schema
    if isinstance(schema, types.JSONSchema):
        schema = schema.model_dump(mode="json", by_alias=True, exclude_none=True)
    return ToolObject(given, given.description, schema, call)


def as_tool(tool: Tool) -> BaseTool:
    if tool.native:
        tool.known_as(tool.native.name)
    return tool.native or _Tool(tool)


def _declaration(of: Tool | Link) -> types.FunctionDeclaration:
    return types.FunctionDeclaration(name=of.name, description=of.description, parameters_json_schema=of.parameters)


class _Tool(BaseTool):
    def __init__(self, tool: Tool) -> None:
        super().__init__(name=tool.name, description=tool.description)
        self._tool = tool

    def _get_declaration(self) -> types.FunctionDeclaration:
        return _declaration(self._tool)

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> dict[str, str]:
        return {"result": await self._tool.call(args, tool_context.function_call_id)}


class Delegate(AgentTool):
    def __init__(self, link: Link, destination: LlmAgent) -> None:
        super().__init__(destination)
        self.name, self.description, self._link = link.name, link.description, link

    def _get_declaration(self) -> types.FunctionDeclaration:
        return _declaration(self._link)

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> str:
        gated, message = await self._link.delegate(args, tool_context.function_call_id)
        run = super().run_async
        return str(await gated.run(lambda: run(args={"request": message}, tool_context=tool_context)))


class GatePlugin(BasePlugin):
    """Puts ADK's own tools behind the gate.

    As the first plugin it sees every call, also those of toolsets and sub-agents, but before the user's callbacks. So
    it only wraps the tool, which reaches the gate if the callbacks let it run, and with the arguments that they leave.
    """

    def __init__(self, root: Agent, agents: dict[str, Agent]) -> None:
        super().__init__("commonadk_gate")
        self._root, self._agents = root, agents

    async def before_agent_callback(self, *, agent: Any, callback_context: Any) -> None:
        if not isinstance(executor := getattr(agent, "code_executor", None), BuiltInCodeExecutor | None):
            raise BadOptions(f"a {type(executor).__name__} cannot be journalled; give the agent a tool that runs code")

    async def before_tool_callback(self, *, tool: BaseTool, tool_args: Any, tool_context: ToolContext) -> None:
        agent = self._agents.get(tool_context.agent_name, self._root)
        if not (isinstance(tool, _Tool | Delegate) or (tool.name == TRANSFER and agent.handoffs)):
            _due.set((tool, agent))
            if not isinstance(tool.run_async, _Gated):
                tool.run_async = _Gated(tool.run_async)


class _Gated:
    """Wraps a tool's `run_async` in the gate. A call that ADK did not make goes straight through.

    Turns may share a tool, so this holds no state of a turn.
    """

    def __init__(self, run: Any) -> None:
        self._run = run

    async def __call__(self, *, args: dict[str, Any], tool_context: ToolContext) -> Any:
        if not (due := _due.get()) or due[0].run_async is not self:
            return await self._run(args=args, tool_context=tool_context)
        _due.set(None)
        tool, agent = due
        gated = await agent.gate(tool.name, tool_context.function_call_id, args, harmless=tool.name == TRANSFER)
        return await gated.run(
            lambda: self._run(args=args, tool_context=tool_context),
            lambda result: {"result": result},
            content=unwrapped,
            passes=() if tool.name in agent.names else (Exception,),  # for `on_tool_error_callback`
        )


def unwrapped(result: Any) -> Any:
    return result["result"] if isinstance(result, dict) and list(result) == ["result"] else result
