"""Tracks the CrewAI agent that is running: its name, whether its text is streamed, and the edges among its tools."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from functools import cache
from typing import Any

import crewai
import wrapt
from pydantic import Field, create_model

from commonadk_workers.existing.acts import unwatched
from commonadk_workers.existing.calls import current_call
from commonadk_workers.existing.turn import Turn, current_turn, running_turn

from . import flows, hooks
from .gate import found, name_of

_JUDGES = (  # options of an agent, a task or a crew that may change the answer
    *("guardrail", "guardrails", "step_callback", "callback", "task_callback", "human_input"),
    *("planning", "planning_config", "reasoning", "output_pydantic", "output_json"),
)

_root: ContextVar[Any] = ContextVar("root", default=None)
_role: ContextVar[str | None] = ContextVar("role", default=None)
_is_shown = ContextVar("is_shown", default=False)


def install() -> None:
    surround(crewai.Agent, ("execute_task", "aexecute_task", "kickoff", "kickoff_async"), _working)
    # Only this private method has the future, which the crew would wait on for ever once the turn has ended.
    wrapt.wrap_function_wrapper(crewai.Task, "_execute_task_async", _in_own_thread)
    # The module of `Task` also runs callbacks, so it cannot be listed in HOUSEKEEPING.
    wrapt.wrap_function_wrapper(crewai.Task, "_save_file", _save_output)


def begin(turn: Turn, root: Any) -> None:
    _root.set(root)
    turn.shows = lambda part: _is_shown.get() and not current_call.get()


def position() -> tuple[str | None, str]:
    method, scope = flows.current_method.get()
    return "/".join(filter(None, (method, _role.get()))) or None, scope


def with_edges(turn: Turn, tools: list[Any]) -> list[Any]:
    if not turn.edges or turn.app.no_gate:
        return tools
    return [*(tool for tool in tools if not hasattr(tool, "is_edge")), *(_edge(edge.tool) for edge in turn.edges)]


def surround(kind: type, names: Iterable[str], around: Callable[[Any, dict[str, Any]], Any]) -> None:
    """Run each of these methods within `around(owner, arguments)`, a context manager that may change the arguments."""

    def run(method: Any, owner: Any, args: Any, kwargs: Any) -> Any:
        call = inspect.signature(method).bind(*args, **kwargs)
        with around(owner, call.arguments):
            return method(*call.args, **call.kwargs)

    async def arun(method: Any, owner: Any, args: Any, kwargs: Any) -> Any:
        call = inspect.signature(method).bind(*args, **kwargs)
        with around(owner, call.arguments):
            return await method(*call.args, **call.kwargs)

    for name in names:
        if method := getattr(kind, name, None):
            wrapt.wrap_function_wrapper(kind, name, arun if inspect.iscoroutinefunction(method) else run)


@contextlib.contextmanager
def _working(agent: Any, arguments: dict[str, Any]) -> Iterator[None]:
    root, is_shown = _root.get(), False
    if turn := running_turn():
        turn.is_guarded |= hooks.are_at(hooks.CHANGE_RESULTS)
        task, tasks = arguments.get("task"), root.tasks if isinstance(root, crewai.Crew) else []
        tools = arguments.get("tools") or agent.tools or []
        if turn.edges and any(task is each for each in tasks):
            tools = arguments["tools"] = with_edges(turn, tools)
        is_last = agent is root or bool(tasks and task is tasks[-1])
        is_shown = is_last and not turn.start.output and _speaks_plainly(agent, tools) and _is_final(agent, task, root)
    # The public role has the inputs filled in, and so may hold the whole prompt.
    role = getattr(agent, "_original_role", None) or agent.role
    tokens = _role.set(" ".join(role.replace("/", " ").split())), _is_shown.set(is_shown)
    try:
        yield
    finally:
        _role.reset(tokens[0])
        _is_shown.reset(tokens[1])


def _speaks_plainly(agent: Any, tools: list[Any]) -> bool:
    """Whether the agent uses native tool calls.

    If not, its answer is parsed out of "Thought: ... Final Answer: ...".
    """
    has_native_calls = found("utilities.agent_utils", "convert_tools_to_openai_schema")
    return bool(has_native_calls and tools and getattr(agent.llm, "supports_function_calling", bool)())


def _is_final(agent: Any, task: Any, root: Any) -> bool:
    is_judged = any(getattr(each, name, None) for each in (agent, task, root) for name in _JUDGES)
    return not (is_judged or getattr(root, "after_kickoff_callbacks", None) or hooks.are_at(hooks.CHANGE_TEXT))


def _in_own_thread(work: Any, _task: Any, args: Any, kwargs: Any) -> None:
    try:
        work(*args, **kwargs)
    except BaseException as error:
        if (future := inspect.signature(work).bind(*args, **kwargs).arguments["future"]).done():
            raise
        future.set_exception(error)


def _save_output(save: Any, _task: Any, args: Any, kwargs: Any) -> Any:
    """Write a task's `output_file` without counting an act, since writing the same answer again is harmless."""
    with unwatched():
        return save(*args, **kwargs)


def _edge(offer: Any) -> Any:
    def take(**arguments: Any) -> str:
        turn = current_turn()
        return turn.wait(turn.take_edge(offer.name, None, arguments))

    properties = offer.parameters.get("properties", {})
    fields: dict[str, Any] = {name: (str, Field(description=of.get("description"))) for name, of in properties.items()}
    schema = create_model("Arguments", **fields)
    return _edge_class()(name=name_of(offer.name), description=offer.description, args_schema=schema, take=take)


@cache
def _edge_class() -> Any:
    from crewai.tools import BaseTool

    class Edge(BaseTool):
        is_edge: bool = True
        take: Any = Field(exclude=True)
        cache_function: Any = Field(default=lambda *_: False, exclude=True)

        def _run(self, **arguments: Any) -> Any:
            return self.take(**arguments)

    return Edge
