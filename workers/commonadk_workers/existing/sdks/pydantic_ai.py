"""Pydantic AI: an `Agent`, with those that its tools run. Its state is its messages, and the data in `deps`."""

import asyncio
import contextlib
import inspect
import json
from collections.abc import AsyncIterable, AsyncIterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import pydantic_ai
import wrapt
from pydantic import ValidationError
from pydantic_ai import RunContext, exceptions
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.messages import ModelMessagesTypeAdapter, ToolReturn
from pydantic_ai.models import Model
from pydantic_ai.models.test import TestModel
from pydantic_ai.toolsets import CombinedToolset, FunctionToolset
from pydantic_ai.usage import RunUsage, UsageLimits
from pydantic_core import PydanticCustomError, to_jsonable_python

from commonadk_workers.existing import bodies
from commonadk_workers.existing.calls import Edited, Results, ToolCall, current_call, with_note
from commonadk_workers.existing.context import Context
from commonadk_workers.existing.turn import Refused, Turn, running_turn

IMPORTED_LATE = ("pydantic_ai.models.openai", "openai.resources.chat")
MODEL_CLIENTS = ("pydantic_ai.models",)
HOUSEKEEPING = ("mcp.client", "mcp.os")

_ToolFailed = getattr(exceptions, "ToolFailed", exceptions.ModelRetry)  # since version 2
_PAUSES = (exceptions.ApprovalRequired, exceptions.CallDeferred)
# The SDK's capabilities that change neither a reply nor a tool's result.
_PLAIN = ("Instrumentation", "MCP", "NativeTool", "PendingMessageDrainCapability", "PrepareTools", "Thinking")
_PLAIN_TOOLS = ("ToolSearch", "Toolset", "WebFetch", "WebSearch")

_contexts: dict[Turn, Context] = {}
_part: ContextVar[str | None] = ContextVar("part", default=None)
_passing: ContextVar[str | None] = ContextVar("passing", default=None)
"""The id of the call that has passed the gate. Toolsets nest, so the same call reaches `_call_tool` again."""

setattr(pydantic_ai, "BANNER_ENABLED", False)  # noqa: B010  # showing it also starts a check for new releases


def accepts(given: Any) -> bool:
    return isinstance(given, AbstractAgent)


def install_gate() -> None:
    wrapt.wrap_function_wrapper(CombinedToolset, "call_tool", _call_tool)  # each run combines its agent's toolsets
    wrapt.wrap_function_wrapper(pydantic_ai.Agent, "iter", _iter)  # each way to run an agent uses it


def position() -> tuple[str | None, str]:
    return _part.get(), ""


async def tools(agent: AbstractAgent) -> dict[str, bool]:
    found: dict[str, bool] = {}
    for each in _reachable(agent):
        # Nothing public lists the tools that the provider runs. Version 1 calls them `_builtin_tools`.
        hosted = [*getattr(each, "_cap_native_tools", ()), *getattr(each, "_builtin_tools", ())]
        found |= {tool.kind: False for tool in hosted if hasattr(tool, "kind")}
        for toolset in each.toolsets:
            found |= await _tools_in(toolset)
    return found


async def run(turn: Turn, agent: AbstractAgent) -> Any:
    state = turn.state or {}
    turn.fill_context(agent.deps_type)
    context = _contexts[turn] = Context(turn, state, lambda result: to_jsonable_python(_content(result), fallback=str))
    streams = _may_stream(agent)
    turn.shows = lambda part: streams and part == agent.name and not current_call.get()
    turn.at_handoff = lambda: {"messages": state.get("messages", []), "context": context.kept}
    prompt = turn.prompt if turn.input is None else turn.input
    options = {
        "deps": turn.context,
        "toolsets": [_Edges(turn, context)],
        "usage_limits": UsageLimits(request_limit=None),
        "event_stream_handler": agent.event_stream_handler or (_drain if streams else None),
        "infer_name": False,  # or the SDK would name the agent after our variable
    }
    paused = state.get("paused")
    _part.set(agent.name)
    try:
        while True:
            history = ModelMessagesTypeAdapter.validate_json(json.dumps((paused or state).get("messages", [])))
            if paused:
                given = {"deferred_tool_results": await _decided(turn, paused)}
            else:
                given = {"user_prompt": prompt if isinstance(prompt, str) else json.dumps(prompt)}
            result = await agent.run(message_history=history, **given, **options)
            messages = json.loads(result.all_messages_json())
            if not isinstance(result.output, pydantic_ai.DeferredToolRequests):
                break
            await context.save_pause(paused := {"messages": messages, **_requests(result.output)})
    finally:
        del _contexts[turn]
    turn.keep({"messages": messages, "context": context.kept})
    return turn.pick(result.output) if turn.start.output else result.output


def _requests(deferred: Any) -> dict[str, Any]:
    for call in deferred.calls:
        if not hasattr(deferred, "kind") or deferred.kind(call.tool_call_id) != "question":
            raise RuntimeError(f"its call of {call.tool_name} is deferred to code outside the agent, and there is none")
    return {
        kind: [[call.tool_name, call.tool_call_id, call.args_as_dict()] for call in calls]
        for kind, calls in {"approvals": deferred.approvals, "questions": deferred.calls}.items()
    }


async def _decided(turn: Turn, paused: dict[str, Any]) -> Any:
    results = pydantic_ai.DeferredToolResults()

    async def decide(name: str, call_id: str, arguments: dict[str, Any]) -> None:
        verdict = await turn.approval(ToolCall(name, call_id, arguments))
        results.approvals[call_id] = verdict.is_approved or pydantic_ai.ToolDenied(verdict.reason)

    async def ask(_name: str, call_id: str, arguments: dict[str, Any]) -> None:
        try:
            results.calls[call_id] = await turn.question(str(arguments.get("question", json.dumps(arguments))), call_id)
        except Refused as refusal:
            results.calls[call_id] = str(refusal)

    await asyncio.gather(*(decide(*each) for each in paused["approvals"]), *(ask(*q) for q in paused["questions"]))
    return results


async def _drain(_context: RunContext, events: AsyncIterable[Any]) -> None:
    """Discard the events. The SDK streams only if it has a handler, and the gateway reads the text."""
    async for _ in events:
        pass


class _Edges(FunctionToolset):
    def __init__(self, turn: Turn, context: Context) -> None:
        super().__init__([_edge(turn, edge.tool) for edge in turn.edges])
        self._context = context

    async def get_tools(self, ctx: RunContext) -> Any:
        """Snapshot or restore the context here, since the SDK calls this before each model call."""
        await self._context.before_model_call()
        return await super().get_tools(ctx)


def _edge(turn: Turn, tool: Any) -> pydantic_ai.Tool:
    async def take(ctx: RunContext, /, **arguments: Any) -> str:
        return await turn.take_edge(tool.name, ctx.tool_call_id, arguments)

    return pydantic_ai.Tool.from_schema(take, tool.name, tool.description, tool.parameters, takes_ctx=True)


@dataclass
class _Complaint:
    """An error that a tool raised for the model to read, as data. A replayed exception would lack its attributes."""

    message: str
    is_retry: bool
    details: list[Any] | None = None
    """A `ValidationError`'s. The SDK shows a model these, and not the message."""


async def _call_tool(call_tool: Any, _toolset: Any, args: Any, kwargs: Any) -> Any:
    name, arguments, ctx, tool = _bound(*args, **kwargs)
    is_exempt = tool.tool_def.kind == "output" or isinstance(tool.toolset, _Edges) or _passing.get() == ctx.tool_call_id
    if is_exempt or not (turn := running_turn()) or not (context := _contexts.get(turn)):
        return await call_tool(*args, **kwargs)
    raised: list[Exception] = []

    async def body(edited: Edited) -> Any:
        token = _passing.set(ctx.tool_call_id)
        try:
            return await call_tool(
                name, arguments if edited is None else await _validated(edited, ctx, tool), ctx, tool
            )
        except (exceptions.ModelRetry, ValidationError, _ToolFailed) as error:
            raised.append(error)
            return _Complaint(str(error), isinstance(error, exceptions.ModelRetry | ValidationError), _details(error))
        finally:
            _passing.reset(token)

    async def attempt(edited: Edited) -> Any:
        result = await bodies.watched(body)(edited)
        if bodies.is_replayed() and isinstance(result, _Complaint) and result.details:
            raise _invalid(name, result.details)
        return result

    results = Results(str, _content, lambda _: bool(raised), _noted, context.dump, context.load, pauses=_PAUSES)
    may_differ = turn.is_guarded and not ctx.tool_call_approved  # a hook may have changed the arguments
    asked = ToolCall(name, ctx.tool_call_id, arguments if may_differ else _as_written(ctx, name, arguments))
    if not isinstance(result := await turn.call(asked._replace(has_watched_body=True), attempt, results), _Complaint):
        return result
    if raised and str(raised[0]) == result.message:  # it has no note of an edit
        raise raised[0]
    raise (exceptions.ModelRetry if result.is_retry else _ToolFailed)(result.message)


def _details(error: Exception) -> list[Any] | None:
    if isinstance(error, ValidationError):
        with contextlib.suppress(ValueError):  # its input may be bytes that are no text
            return list(json.loads(error.json(include_url=False, include_context=False)))
    return None


def _invalid(title: str, details: list[Any]) -> ValidationError:
    lines: Any = [
        {"type": PydanticCustomError(each["type"], each["msg"]), "loc": tuple(each["loc"]), "input": each["input"]}
        for each in details
    ]
    return ValidationError.from_exception_data(title, lines)


async def _validated(edited: dict[str, Any], ctx: RunContext, tool: Any) -> Any:
    """Check and convert a person's arguments, as the SDK has the model's before the gate."""
    arguments = tool.args_validator.validate_python(edited, context=getattr(ctx, "validation_context", None))
    if (check := getattr(tool, "args_validator_func", None)) and inspect.isawaitable(done := check(ctx, **arguments)):
        await done
    return arguments


def _noted(result: Any, note: str) -> Any:
    if isinstance(result, _Complaint):
        return replace(result, message=result.message + note)
    if isinstance(result, ToolReturn):
        return replace(result, return_value=_noted(result.return_value, note))
    return with_note(result if isinstance(result, str | dict | list) else [result], note)  # it may be an image


def _bound(name: str, tool_args: dict[str, Any], ctx: RunContext, tool: Any) -> tuple[Any, ...]:
    return name, tool_args, ctx, tool


def _as_written(ctx: RunContext, name: str, validated: Any) -> Any:
    """The arguments as the model wrote them, without the defaults that validation has filled in.

    The call must match the one in the SDK's request for approval.
    """
    parts = (part for message in reversed(ctx.messages) for part in message.parts if part.part_kind == "tool-call")
    same = (part for part in parts if (part.tool_name, part.tool_call_id) == (name, ctx.tool_call_id))
    return next((part.args_as_dict() for part in same), validated)


def _content(result: Any) -> Any:
    if isinstance(result, _Complaint):
        return f"Error: {result.message}"
    return result.return_value if isinstance(result, ToolReturn) else result


def _iter(iterate: Any, agent: pydantic_ai.Agent, args: Any, kwargs: Any) -> Any:
    if turn := running_turn():
        turn.is_guarded |= _has_hooks(agent) or bool(kwargs.get("capabilities"))
    return _as_part(agent.name, iterate(*args, **kwargs))


@contextlib.asynccontextmanager
async def _as_part(name: str | None, running: Any) -> AsyncIterator[Any]:
    outer = _part.get(), _passing.get()
    _part.set(name)
    _passing.set(None)
    try:
        async with running as agent_run:
            yield agent_run
    finally:  # a stream may be closed in another context, where `reset(token)` would fail
        _part.set(outer[0])
        _passing.set(outer[1])


def _has_hooks(agent: AbstractAgent) -> bool:
    found: list[Any] = [*getattr(agent, "history_processors", ())]  # only version 1 has these
    if root := getattr(agent, "root_capability", None):
        root.apply(found.append)
    kinds = map(type, found)
    return not all(k.__module__.startswith("pydantic_ai.") and k.__name__ in _PLAIN + _PLAIN_TOOLS for k in kinds)


def _may_stream(agent: AbstractAgent) -> bool:
    outputs = agent.output_type if isinstance(agent.output_type, list | tuple) else [agent.output_type]
    is_text = all(
        each in (str, pydantic_ai.DeferredToolRequests, str | pydantic_ai.DeferredToolRequests) for each in outputs
    )
    is_checked = getattr(agent, "_output_validators", True) or _has_hooks(agent)  # nothing public lists the validators
    model = type(agent.model)
    can_stream = getattr(model, "request_stream", None) is not Model.request_stream
    return is_text and not is_checked and can_stream and model.__name__ not in ("FallbackModel", "FunctionModel")


async def _tools_in(toolset: Any) -> dict[str, bool]:
    """The tools of a toolset. A function's tool counts even if its `prepare` would hide it now."""
    if isinstance(toolset, FunctionToolset):
        return dict.fromkeys(toolset.tools, True)
    found = {}
    with contextlib.suppress(AttributeError, TypeError):  # a toolset that needs `deps` cannot be listed
        async with toolset:
            found = await toolset.get_tools(RunContext(deps=None, model=TestModel(), usage=RunUsage()))
    return {name: tool.tool_def.kind != "external" for name, tool in found.items()}


def _reachable(root: AbstractAgent) -> list[AbstractAgent]:
    """The root, and the agents that its tools' code refers to, alone or in a collection.

    Nothing else says which agents a tool runs.
    """
    found = [root]
    for agent in found:
        leaves: list[Any] = []
        CombinedToolset(agent.toolsets).apply(leaves.append)
        plain = (leaf for leaf in leaves if isinstance(leaf, FunctionToolset))
        functions = (tool.function for leaf in plain for tool in leaf.tools.values())
        for value in (value for function in functions for value in _named_by(function)):
            within = (
                value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
            )
            found += (each for each in within if accepts(each) and all(each is not known for known in found))
    return found


def _named_by(function: Any) -> list[Any]:
    try:
        variables = inspect.getclosurevars(inspect.unwrap(function))
    except (TypeError, ValueError):  # it is no plain function
        return []
    return [*variables.nonlocals.values(), *variables.globals.values()]
