"""Puts tools behind the gate by wrapping their own methods. CrewAI's hooks would let a tool run if the gate raised."""

import importlib
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import wrapt

from commonadk_workers.existing.calls import Call, Edited, Results, ToolCall, current_call, with_note
from commonadk_workers.existing.turn import Turn, running_turn

from . import flows

DELEGATION = ("delegate_work_to_coworker", "ask_question_to_coworker")

_CAMEL = re.compile("(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_entered: ContextVar[tuple[Any, Call | None] | None] = ContextVar("entered", default=None)


@cache
def found(module: str, name: str) -> Any:
    """Import a name from a module of CrewAI. Returns None if this version does not have it."""
    try:
        return getattr(importlib.import_module(f"crewai.{module}"), name, None)
    except ImportError:
        return None


def install() -> None:
    from crewai.tools import BaseTool
    from crewai.tools.structured_tool import CrewStructuredTool

    def gate_each(kind: Any) -> None:
        _gate(kind, "run", "arun")
        for subclass in kind.__subclasses__():
            gate_each(subclass)

    _gate(CrewStructuredTool, "invoke", "ainvoke")  # for a call that the model wrote as text
    gate_each(BaseTool)
    BaseTool.__pydantic_init_subclass__ = classmethod(lambda kind, **_: _gate(kind, "run", "arun"))


def name_of(name: str) -> str:
    """A tool's name in snake case.

    Older versions show the model the raw name, but `approval:` must not vary by version.
    """
    sanitize = found("utilities.string_utils", "sanitize_tool_name")
    return str(sanitize(name)) if sanitize else "_".join(re.findall("[a-z0-9]+", _CAMEL.sub("_", name).lower()))


def label_of(tool: Any) -> str:
    """A tool's name for the gate.

    An MCP tool goes by the name that its server gives it. CrewAI's name holds the server's path, which differs by
    machine.
    """
    return getattr(_original(tool), "original_tool_name", None) or name_of(tool.name)


def names_of_all(objects: Iterable[Any]) -> Iterator[str]:
    """The names of all tools and tool classes among `objects`, since a flow's methods may make tools as they run."""
    base = found("tools", "BaseTool")
    for each in objects:
        if base in type(each).__mro__:
            yield label_of(each)
        elif type(each) is type(base) and base in each.__mro__ and not each.model_fields["name"].is_required():
            yield name_of(str(each.model_fields["name"].default))


def _gate(kind: type, *names: str) -> None:
    for name in names:
        method = inspect.getattr_static(kind, name, None)  # it may be inherited from a mixin
        if method and not isinstance(method, wrapt.FunctionWrapper):
            setattr(kind, name, wrapt.FunctionWrapper(method, _arun if inspect.iscoroutinefunction(method) else _run))


def _run(run: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    def entering(edited: Edited) -> Any:
        token = _entered.set((_original(tool), current_call.get()))
        try:
            return _with(edited, run, tool, args, kwargs)
        finally:
            _entered.reset(token)

    if not (turn := _turn_for(tool)):
        return run(*args, **kwargs)
    return turn.call_blocking(_asked(tool, args, kwargs), entering, _results(tool))


async def _arun(run: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    async def entering(edited: Edited) -> Any:
        token = _entered.set((_original(tool), current_call.get()))
        try:
            return await _with(edited, run, tool, args, kwargs)
        finally:
            _entered.reset(token)

    if not (turn := _turn_for(tool)):
        return await run(*args, **kwargs)
    return await turn.call(_asked(tool, args, kwargs), entering, _results(tool))


def _with(edited: Edited, run: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    if edited is None:
        return run(*args, **kwargs)
    if _is_structured(tool):
        return run(edited, *args[1:], **{name: value for name, value in kwargs.items() if name != "input"})
    return run(**edited)  # CrewAI validates only keywords


def _is_structured(tool: Any) -> bool:
    return isinstance(tool, found("tools.structured_tool", "CrewStructuredTool"))


def _is_direct() -> bool:
    """Whether the tool's caller is other than CrewAI, which calls the same methods for a model."""
    frame: Any = sys._getframe()
    while frame and (module := frame.f_globals.get("__name__", "")).startswith((__name__, "wrapt")):
        frame = frame.f_back
    return not f"{module}.".startswith("crewai.")


def _turn_for(tool: Any) -> Turn | None:
    """The turn whose gate the call must pass.

    None for an edge, which the coordinator runs, and for a tool that only calls its own `super().run`.
    """
    entered, original = _entered.get(), _original(tool)
    is_within = entered and entered[0] is original and entered[1] is current_call.get()
    return None if is_within or getattr(original, "is_edge", False) else running_turn()


def _original(tool: Any) -> Any:
    """The tool that a `CrewStructuredTool` was made of."""
    return getattr(getattr(tool, "func", None), "__self__", tool) if hasattr(tool, "invoke") else tool


def _asked(tool: Any, args: Any, kwargs: Any) -> ToolCall:
    if _is_structured(tool):
        arguments = args[0] if args else kwargs.get("input")
        if isinstance(arguments, dict):  # old versions add ids that are new in each process
            arguments = {name: value for name, value in arguments.items() if name != "security_context"}
    else:
        names = [*getattr(tool.args_schema, "model_fields", ()), *map(str, range(len(args)))]
        arguments = dict(zip(names, args, strict=False)) | kwargs
    runs_agent = isinstance(_original(tool), found("tools.agent_tools.base_agent_tools", "BaseAgentTool") or ())
    schema = getattr(tool.args_schema, "model_json_schema", dict)
    is_fixed = not _is_structured(tool) and len(args) > len(getattr(tool.args_schema, "model_fields", ()))
    asked = ToolCall(label_of(tool), None, arguments, runs_agent, _is_direct(), name_of(tool.name), is_fixed, schema)
    return asked._replace(is_answer=tool.result_as_answer)


def _results(tool: Any) -> Results:
    failure, changes = found("tools.tool_failure", "ToolFailure"), flows.Changes()

    def has_failed(result: Any) -> bool:
        return isinstance(result, failure or ())

    def noted(result: Any, note: str) -> Any:
        if has_failed(result):
            return result.model_copy(update={"message": result.message + note})
        is_typed = getattr(tool, "result_schema", None)  # which would drop the note
        return with_note(tool.format_output_for_agent(result) if is_typed else result, note)

    def load(kept: Any) -> Any:
        if hasattr(tool, "current_usage_count"):
            tool.current_usage_count += 1
        return changes.load(kept)

    def instead(kind: Any, text: str) -> Any:
        """Wrap a refusal as a failure, so that a tool with `result_as_answer` does not make it the answer."""
        return kind(message=text) if kind and tool.result_as_answer else text

    return Results(
        instead=partial(instead, failure),
        content=lambda result: result.as_agent_message() if has_failed(result) else result,
        has_failed=has_failed,
        noted=noted,
        dump=changes.dump,
        load=load,
    )
