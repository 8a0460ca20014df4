"""Puts every ADK tool behind the gate, at `run_async`.

ADK calls that after the user's callbacks, with their changes.
"""

import asyncio
import contextlib
import functools
import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import wrapt
from google.adk.events import EventActions
from google.adk.tools import BaseTool, FunctionTool
from google.genai import types
from pydantic_core import to_jsonable_python

from commonadk_workers.existing import data
from commonadk_workers.existing.calls import Edited, Results, ToolCall, with_note
from commonadk_workers.existing.turn import Turn, running_turn

from .hooks import Edge
from .session import from_json, to_json
from .tree import runs_agent

_passed: ContextVar[tuple[str, Any] | None] = ContextVar("passed", default=None)
"""The call that has passed the gate. It arrives again if its tool calls `super()`, or a tool that it wraps."""
_one_at_a_time: ContextVar[asyncio.Lock] = ContextVar("one_at_a_time")
"""Runs sync tools one at a time. ADK runs them on its event loop, so they expect never to overlap."""


def install() -> None:
    # Only ADK 2 has a public way to run a sync tool in a thread.
    wrapt.wrap_function_wrapper(FunctionTool, "_invoke_callable", _in_thread)
    kinds = BaseTool.__subclasses__()
    for kind in kinds:
        kinds += kind.__subclasses__()
    for kind in dict.fromkeys(kinds):
        _guard(kind)
    BaseTool.__init_subclass__ = classmethod(_guard)


def begin_turn() -> None:
    _one_at_a_time.set(asyncio.Lock())


def unwrapped(result: Any) -> Any:
    return result["result"] if isinstance(result, dict) and list(result) == ["result"] else result


def _guard(kind: type[BaseTool], /, **_: Any) -> None:
    # A tool with no `run_async` of its own is run by the provider.
    if kind is Edge or (run := kind.run_async) is BaseTool.run_async:
        return

    @functools.wraps(run)
    async def run_async(tool: BaseTool, *more: Any, **given: Any) -> Any:
        given_all = dict(zip(("args", "tool_context"), more, strict=False)) | given
        context = given_all.get("tool_context")

        async def running(edited: Edited) -> Any:
            return await (run(tool, *more, **given) if edited is None else run(tool, **given_all | {"args": edited}))

        if not (turn := running_turn()) or _passed.get() == (tool.name, context):
            return await running(None)
        is_sync = isinstance(tool, FunctionTool) and _is_sync(tool.func)
        async with _one_at_a_time.get(asyncio.Lock()) if is_sync else contextlib.nullcontext():
            return await _call(turn, tool, given_all.get("args"), context, running)

    kind.run_async = run_async


async def _call(turn: Turn, tool: BaseTool, args: Any, context: Any, run: Callable[[Edited], Awaitable[Any]]) -> Any:
    effects = _Effects(tool, context)
    if context:
        turn.enter_part(context.agent_name)
    results = Results(
        instead=lambda text: {"error": text.removeprefix("Error: ")} if text.startswith("Error: ") else text,
        content=unwrapped,
        noted=functools.partial(_noted, tool),
        dump=effects.dump,
        load=effects.load,
        pauses=_interruptions(),
        is_pause=lambda _: effects.is_pause,
    )

    async def running(edited: Edited) -> Any:
        passed, lock = _passed.set((tool.name, context)), _one_at_a_time.set(asyncio.Lock())
        try:
            return await effects.of(functools.partial(run, edited))
        finally:
            _passed.reset(passed)
            _one_at_a_time.reset(lock)

    is_harmless = runs_agent(tool) or type(tool).__name__ == "TransferToAgentTool"
    asked = ToolCall(tool.name, context and context.function_call_id, args, is_harmless, _is_direct(tool, context))
    try:
        return await turn.call(asked, running, results)
    finally:
        await effects.put_back()


def _is_direct(tool: BaseTool, context: Any) -> bool:
    """Whether a workflow or the app's code makes the call. A model's call is in the session, which old ADKs hide."""
    if not (session := getattr(context, "session", None)):
        return not context
    calls = (call for event in reversed(session.events) for call in event.get_function_calls())
    return not any((call.id, call.name) == (context.function_call_id, tool.name) for call in calls)


def _noted(tool: BaseTool, result: Any, note: str) -> Any:
    if tool.is_long_running and not result:  # that is how it pauses
        return result
    if isinstance(result, dict) and isinstance(text := unwrapped(result), str):
        return {"result": text + note}
    return with_note(result, note)


class _Effects:
    """Records what a tool changes through its context, to apply it again when the call is answered from the journal."""

    def __init__(self, tool: BaseTool, context: Any) -> None:
        self._context = context
        self._runs_node = hasattr(tool, "agent") or hasattr(tool, "node")
        self._seen: dict[str, Any] = {}
        self._kept: dict[str, Any] = {}

    @property
    def is_pause(self) -> bool:
        actions = self._context and self._context.actions
        return bool(actions and (actions.requested_tool_confirmations or actions.requested_auth_configs))

    async def of(self, run: Callable[[], Awaitable[Any]]) -> Any:
        if not (context := self._context):
            return await run()
        objects = context.state.to_dict()
        before = data.dump_fields(objects)
        try:
            return await run()
        finally:
            await self._note(objects, before)

    async def _note(self, objects: dict[str, Any], before: dict[str, Any]) -> None:
        context = self._context
        now, delta = context.state.to_dict(), context.actions.state_delta
        # The delta lacks a change that was made in place, or by a node that ran in the same session.
        state = {
            key: value
            for key, value in data.dump_fields(now).items()
            if key in delta or (value != before.get(key) and (self._runs_node or now[key] is objects.get(key)))
        }
        artifacts = [
            [name, to_json(await context.load_artifact(name, version))]
            for name, version in context.actions.artifact_delta.items()
        ]
        actions = to_json(context.actions, exclude={"state_delta", "artifact_delta"}, exclude_defaults=True)
        self._seen = {"state": state, "artifacts": artifacts, "actions": actions}

    def dump(self, result: Any) -> Any:
        try:
            return [data.dump(result), self._seen]
        except data.NotData:
            return [to_jsonable_python(result, fallback=str), self._seen]  # as the model gets it

    def load(self, kept: Any) -> Any:
        result, self._kept = kept
        return data.load(result)

    async def put_back(self) -> None:
        if kept := self._kept:
            self._context.state.update(data.load(kept["state"]))
            actions = from_json(EventActions, kept["actions"])
            for name in kept["actions"]:
                setattr(self._context.actions, name, getattr(actions, name))
            for name, part in kept["artifacts"]:
                await self._context.save_artifact(name, from_json(types.Part, part))


@functools.cache
def _interruptions() -> tuple[type[BaseException], ...]:
    """The exception that a paused node raises out of the tool that runs it. ADK 2 keeps it private; ADK 1 has none."""
    try:
        from google.adk.workflow._errors import NodeInterruptedError
    except ImportError:
        return ()
    return (NodeInterruptedError,)


def _is_sync(function: Any) -> bool:
    return not any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def _in_thread(invoke: Any, _tool: FunctionTool, args: Any, kwargs: Any) -> Any:
    """Run a sync tool in a thread, since all turns share one event loop."""
    function, *rest = args

    @functools.wraps(function)
    async def threaded(*given: Any, **named: Any) -> Any:
        result = await asyncio.to_thread(functools.partial(function, *given, **named))
        return await result if inspect.isawaitable(result) else result

    return invoke(threaded if _is_sync(function) else function, *rest, **kwargs)
