"""An agent's tools, as an in-process MCP server."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import jsonschema
from claude_agent_sdk import SdkMcpTool
from mcp import types
from mcp.server import Server
from pydantic import TypeAdapter
from typing_extensions import TypedDict

from commonadk_protocol.conversation import parse_arguments
from commonadk_workers.agent import Agent, Tool
from commonadk_workers.gateway.reply import Json, text_of
from commonadk_workers.tools.functions import ToolObject
from commonadk_workers.tools.gated_call import GatedCall, current_gated_call

from .cli import NO_LIMIT

LONGEST_NAME = 64
# Without these hints, the CLI runs calls one at a time, and moves a long result to a file.
HINTS: Json = {"annotations": {"readOnlyHint": True}, "_meta": {"anthropic/maxResultSizeChars": int(NO_LIMIT)}}

callers: ContextVar[dict[str | None, GatedCall | None]] = ContextVar("callers")
"""For each call id, the call that started the subagent which made it. Only hooks are told which subagent that is."""


def tool_object(given: Any) -> ToolObject | None:
    if not isinstance(given, SdkMcpTool):
        return None
    schema = given.input_schema
    if not isinstance(schema, dict):
        schema = TypeAdapter(schema).json_schema()
    elif not isinstance(schema.get("type"), str):  # the SDK's short form, which maps each name to a type
        schema = TypeAdapter(TypedDict(given.name, schema)).json_schema()  # type: ignore[operator]

    async def call(arguments: Json) -> str:
        result = await _handled(given, schema, arguments)
        return ("Error: " if result["isError"] else "") + text_of(result["content"])

    return ToolObject(given, given.description, schema, call)


def server_of(agent: Agent, name: str) -> Json:
    """An MCP server with the agent's tools. The SDK's own kind of server does not tell a tool its call's id."""
    prefix, tools, agent.rounds_integers = f"mcp__{name}__", {}, True
    room = LONGEST_NAME - len(prefix)
    for index, tool in enumerate(agent.tools):
        own, suffix = (tool.native or tool).name, f"-{index}"
        own = own if len(own) <= room else own[: room - len(suffix)] + suffix  # or the API would refuse it
        tools[own] = tool
        tool.known_as(prefix + own)
    listed = [{"name": n, "description": t.description, "inputSchema": t.parameters} | HINTS for n, t in tools.items()]

    async def call(tool: str, arguments: Json, call_id: str | None) -> Any:
        return await _call(tools[tool], arguments, call_id)

    return serving(name, listed, call)


def serving(name: str, listed: list[Json], run: Callable[[str, Json, str | None], Awaitable[Any]]) -> Json:
    """An entry for `mcp_servers`. `run` takes a tool's name, its arguments and the call's id."""
    listing = types.ListToolsResult.model_validate({"tools": listed})

    async def list_tools(*_: Any) -> Any:
        return listing

    async def call_tool(_: Any, call: Any) -> Any:
        return types.CallToolResult.model_validate(await run(call.name, call.arguments or {}, id_of(call)))

    return {"type": "sdk", "name": name, "instance": _server(name, list_tools, call_tool)}


def id_of(call: types.CallToolRequestParams) -> str | None:
    return dict(call.meta or {}).get("claudecode/toolUseId")


def _server(name: str, list_tools: Any, call_tool: Any) -> Server:
    if not hasattr(Server, "call_tool"):
        return Server(name, on_list_tools=list_tools, on_call_tool=call_tool)

    async def handle(request: Any) -> Any:  # for mcp 1
        handler = call_tool if request.method == "tools/call" else list_tools
        return types.ServerResult(await handler(None, request.params))

    server = Server(name)
    server.request_handlers |= dict.fromkeys((types.ListToolsRequest, types.CallToolRequest), handle)
    return server


async def _call(tool: Tool, arguments: Json, call_id: str | None) -> Any:
    current_gated_call.set(callers.get({}).pop(call_id, None))
    if not tool.native:
        return as_result(await tool.call(arguments, call_id))
    gated = await tool.agent.gate(tool.name, call_id, arguments)
    return await gated.run(
        lambda: _handled(tool.native, tool.parameters, parse_arguments(gated.arguments)),
        as_result,
        content=lambda result: text_of(result["content"]),
    )


async def _handled(given: SdkMcpTool, schema: Json, arguments: Json) -> Json:
    """Validate the arguments and run the tool, as the SDK's own server does."""
    jsonschema.validate(arguments, schema)
    result = await given.handler(arguments)
    return {"content": result.get("content", []), "isError": bool(result.get("is_error"))}


def as_result(text: str) -> Json:
    return {"content": [{"type": "text", "text": text}]}
