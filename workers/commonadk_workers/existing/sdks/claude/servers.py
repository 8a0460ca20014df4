"""One turn's in-process MCP servers: a copy of each of the user's that is behind the gate, and one for the edges."""

import copy
import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions
from mcp import types

from commonadk_workers.existing.acts import watched
from commonadk_workers.existing.calls import Edited, Results, with_note
from commonadk_workers.existing.turn import Turn
from commonadk_workers.gateway.reply import Json, text_of
from commonadk_workers.sdks.claude.tools import HINTS, as_result, id_of, serving

from .gate import Gate, content_with
from .watching import has_watched_bodies

_EDGES = "crew"
# Without `alwaysLoad`, a model would have to find the edges by tool search.
_HINTS = HINTS | {"_meta": HINTS["_meta"] | {"anthropic/alwaysLoad": True}}


def _dump(result: Any) -> Json:
    return dict(result.model_dump(mode="json", by_alias=True, exclude_none=True))


def _noted(result: Any, note: str) -> Any:
    """The CLI shows a model the structured content in place of the text, so that gets the note too."""
    kept = _dump(result)
    if "structuredContent" in kept:
        kept["structuredContent"] = with_note(kept["structuredContent"], note)
    return types.CallToolResult.model_validate(kept | {"content": content_with(kept.get("content", []), note)})


_RESULTS = Results(
    instead=lambda text: types.CallToolResult.model_validate(as_result(text) | {"isError": True}),
    content=lambda result: text_of(_dump(result).get("content")),
    has_failed=lambda result: bool(_dump(result).get("isError")),
    noted=_noted,
    dump=lambda result: result and _dump(result),
    load=lambda kept: kept and types.CallToolResult.model_validate(kept),
    canned=lambda text: types.CallToolResult.model_validate(as_result(text)),
)


def is_in_process(tool: str, options: ClaudeAgentOptions) -> bool:
    """Whether an in-process server has this tool. False if the name could also be that of an outside server's tool."""
    servers = options.mcp_servers if isinstance(options.mcp_servers, dict) else {}
    kinds = {config.get("type") for name, config in servers.items() if tool.startswith(_prefix(name))}
    return kinds == {"sdk"}


def gated(options: ClaudeAgentOptions, turn: Turn, gate: Gate) -> ClaudeAgentOptions:
    async def call(server: str, is_watched: bool, asked: Any, handle: Callable[[Any], Awaitable[Any]]) -> Any:
        async def run(edited: Edited) -> Any:
            return await handle(asked if edited is None else asked.model_copy(update={"arguments": edited}))

        gate.act_as(gate.callers.get(call_id := id_of(asked)))
        with watched():
            if call_id in gate.open:
                with gate.open[call_id].make_current():
                    return await handle(asked)
            named = gate.asked(_prefix(server) + asked.name, call_id, asked.arguments)
            return await turn.call(named._replace(has_watched_body=is_watched, has_own_form=True), run, _RESULTS)

    async def take_edge(tool: str, arguments: Json, call_id: str | None) -> Json:
        gate.act_as(gate.callers.get(call_id))
        return as_result(await turn.take_edge(tool, call_id, arguments))

    if not (turn.edges or isinstance(options.mcp_servers, dict)):
        return options
    servers, allowed = _servers_of(options), list(options.allowed_tools)
    for name, config in servers.items():
        if config.get("type") == "sdk":
            through = partial(call, name, has_watched_bodies(config["instance"]))
            servers[name] = config | {"instance": _calling(config["instance"], through)}
    if offers := [edge.tool for edge in turn.edges]:
        name = _EDGES + "-edges" * (_EDGES in servers)
        listed = [{"name": t.name, "description": t.description, "inputSchema": t.parameters} | _HINTS for t in offers]
        servers[name] = serving(name, listed, take_edge)
        allowed += [_prefix(name) + tool.name for tool in offers]
    return replace(options, mcp_servers=servers, allowed_tools=allowed)


def _servers_of(options: ClaudeAgentOptions) -> Json:
    if isinstance(given := options.mcp_servers, dict):
        return dict(given)
    text = str(given) if str(given).lstrip().startswith("{") else Path(options.cwd or ".", given).read_text()
    return dict(json.loads(text)["mcpServers"])


def _prefix(server: str) -> str:
    return f"mcp__{re.sub('[^A-Za-z0-9_-]', '_', server)}__"


def _calling(server: Any, call: Callable[[Any, Callable[[Any], Awaitable[Any]]], Awaitable[Any]]) -> Any:
    """A copy of the server whose tools are run through `call`."""
    server = copy.copy(server)
    if hasattr(server, "request_handlers"):  # mcp 1
        if handle := server.request_handlers.get(types.CallToolRequest):

            async def unwrapped(request: Any, asked: Any) -> Any:
                return (await handle(request.model_copy(update={"params": asked}))).root

            async def handle_request(request: Any) -> Any:
                return types.ServerResult(await call(request.params, partial(unwrapped, request)))

            server.request_handlers = server.request_handlers | {types.CallToolRequest: handle_request}
    elif entry := server.get_request_handler("tools/call"):

        async def handle_call(context: Any, asked: Any) -> Any:
            return await call(asked, partial(entry.handler, context))

        server._request_handlers = dict(server._request_handlers)  # or the original would get the new handler too
        server.add_request_handler("tools/call", entry.params_type, handle_call)
    return server
