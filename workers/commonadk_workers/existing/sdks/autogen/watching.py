"""Watches the body of the tool that a call will reach. See bodies.py."""

import inspect
from typing import Any

from autogen_core.tools import BaseTool, StaticStreamWorkbench, StaticWorkbench, StreamTool

from commonadk_workers.existing import bodies
from commonadk_workers.existing.calls import ToolCall


def with_watched_body(asked: ToolCall, benches: Any) -> ToolCall:
    """The body is `run`, the documented way to write a tool.

    A `FunctionTool`'s own function would not do, as AutoGen runs it in a thread without the call's context.
    """
    tool = _tool_named(asked.name, benches if isinstance(benches, list | tuple) else [benches])
    if not isinstance(tool, BaseTool) or isinstance(tool, StreamTool):
        return asked
    if not _inherits(tool, "run_json") or "run" in vars(tool) or not inspect.iscoroutinefunction(tool.run):
        return asked
    if not tool.return_value_as_string.__module__.startswith(("autogen_core.", "autogen_ext.")):
        return asked  # the user's own wording may read what `run` has left in the tool
    bodies.watch_methods(type(tool), "run")
    return asked._replace(has_watched_body=True, has_own_form=not _inherits(tool, "return_value_as_string"))


def _tool_named(name: str, benches: Any) -> Any:
    """The first workbench with that name gets the call. None if it may be one whose tools are hidden or renamed."""
    for bench in benches:
        is_static = type(bench) in (StaticWorkbench, StaticStreamWorkbench) and hasattr(bench, "_tools")
        if not is_static or getattr(bench, "_tool_overrides", True):
            return None
        for tool in bench._tools:
            if tool.name == name:
                return tool
    return None


def _inherits(tool: Any, method: str) -> bool:
    return inspect.getattr_static(tool, method) is inspect.getattr_static(BaseTool, method)
