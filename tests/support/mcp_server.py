"""An MCP server made with the official SDK, for the `mcp` environment's Python: `mcp_server.py [LISTENING_SOCKET]`."""

import asyncio
import json
import os
import socket
import sys
from pathlib import Path

import uvicorn
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

NAMES = ["echo", "refuse", "die", "die_once", "hang", "picture", "facts", "large", "unlisted", "odd.name/1"]
NAMES += ["count", "count_twice"]
OF_COUNT = {"type": "object", "properties": {"rows": {"type": "array"}}}
SCHEMA = {"type": "object", "properties": {"what": {"type": "string", "description": "Anything."}}}
PAGE = 3


def note(line):
    with (ledger := Path(os.environ["LEDGER"])).open("a") as file:
        file.write(f"{line}\n")
    return ledger.read_text().splitlines().count(line)


async def list_tools(context, params):
    first = int(params.cursor) if params and params.cursor else 0
    tools = [
        types.Tool(name=name, description=f"Does {name}.", input_schema=OF_COUNT if "count" in name else SCHEMA)
        for name in NAMES[first:][:PAGE]
    ]
    return types.ListToolsResult(tools=tools, next_cursor=str(first + PAGE) if NAMES[first + PAGE :] else None)


async def call_tool(context, params):
    name, text = params.name, (params.arguments or {}).get("what", "")
    if name == "die" or (name == "die_once" and note(name) == 1):
        note("died")
        os._exit(1)
    if name == "hang":
        try:
            note("hanging")
            await asyncio.Event().wait()
        finally:
            note("cancelled")
    if name == "picture":
        return types.CallToolResult(content=[types.ImageContent(data="AAAA", mime_type="image/png")])
    if "count" in name:
        text = "Counted." if name == "count" else json.dumps(params.arguments, separators=(",", ":"))
        return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=params.arguments)
    if name == "facts":
        headers = dict(context.request.headers) if context.request else {}
        text = json.dumps({"pid": os.getpid(), "variables": dict(os.environ), "headers": headers})
    text = "x" * 5_000_000 if name == "large" else text
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=name == "refuse")


async def guarded(scope, receive, send):
    if scope["type"] == "http" and (b"authorization", b"Bearer token-of-the-shop") not in scope["headers"]:
        await send({"type": "http.response.start", "status": 401})
        return await send({"type": "http.response.body"})
    return await app(scope, receive, send)


async def over_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


server = Server("shop", on_list_tools=list_tools, on_call_tool=call_tool)
if sys.argv[1:]:
    app = server.streamable_http_app()
    uvicorn.Server(uvicorn.Config(guarded, log_level="warning")).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    asyncio.run(over_stdio())
