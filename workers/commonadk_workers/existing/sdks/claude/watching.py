"""Watches the handlers of the tools that `create_sdk_mcp_server` is given. See bodies.py."""

import copy
import inspect
from typing import Any
from weakref import WeakSet

import claude_agent_sdk
import wrapt
from mcp import types

from commonadk_workers.existing import bodies

_watched: WeakSet[Any] = WeakSet()  # handlers of `tools/call`, and not servers, since a server may be given another


def install() -> None:
    wrapt.wrap_function_wrapper(claude_agent_sdk, "create_sdk_mcp_server", _create)


def has_watched_bodies(server: Any) -> bool:
    return _call_handler(server) in _watched


def _create(create: Any, _: Any, args: Any, kwargs: Any) -> Any:
    given = inspect.signature(create).bind(*args, **kwargs)
    tools = given.arguments.get("tools")
    if not (tools and isinstance(tools, list | tuple) and all(map(_can_watch, tools))):
        return create(*args, **kwargs)
    given.arguments["tools"] = [*map(_with_watched_handler, tools)]
    config = create(*given.args, **given.kwargs)
    if handler := _call_handler(config["instance"]):
        _watched.add(handler)
    return config


def _can_watch(tool: Any) -> bool:
    return type(tool) is claude_agent_sdk.SdkMcpTool and "handler" in getattr(tool, "__dict__", ())


def _with_watched_handler(tool: Any) -> Any:
    async def handle(*args: Any, **kwargs: Any) -> Any:
        return await tool.handler(*args, **kwargs)  # which may be any callable that returns an awaitable

    copied = copy.copy(tool)
    vars(copied)["handler"] = bodies.watched(handle)
    return copied


def _call_handler(server: Any) -> Any:
    if hasattr(server, "request_handlers"):  # mcp 1
        return server.request_handlers.get(types.CallToolRequest)
    return (entry := server.get_request_handler("tools/call")) and entry.handler
