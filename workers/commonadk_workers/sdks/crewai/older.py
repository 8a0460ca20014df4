"""Compatibility with older releases of CrewAI: finds each name wherever this release has it, or supplies a stand-in."""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from enum import Enum
from typing import Any

import crewai
from crewai.hooks import llm_hooks, tool_hooks
from crewai.utilities import agent_utils
from pydantic import BaseModel


def _found(name: str, *modules: str) -> Any:
    for module in modules:
        with contextlib.suppress(ImportError, AttributeError):
            return getattr(importlib.import_module(f"crewai.{module}"), name)
    return None


def _silence(is_silent: bool) -> None:
    _found("event_listener", "events.event_listener").formatter.verbose = not is_silent


AgentExecutor = _found("AgentExecutor", "agents.agent_executor", "experimental.agent_executor")
ToolFailure = _found("ToolFailure", "tools.tool_failure")
suppress_output = _found("set_suppress_console_output", "events.utils.console_formatter") or _silence
HAS_HISTORY = hasattr(AgentExecutor, "_append_history")
HAS_PLAIN_LLMS = not issubclass(crewai.BaseLLM, BaseModel)
"""Whether LLM classes are plain classes, not pydantic models. Plain ones keep their clients under public names."""

_history: ContextVar[tuple[list[Any], list[Any]] | None] = ContextVar("history")


class _FourHooks:
    """Stands in for `crewai.hooks.dispatch`. CrewAI runs a `copy()` of one of four private lists."""

    InterceptionPoint: Any = Enum(  # type: ignore[misc]
        "InterceptionPoint", {n: n for n in ("pre_model_call", "post_model_call", "pre_tool_call", "post_tool_call")}
    )
    HookAborted = ()

    def __init__(self) -> None:
        self._scoped: ContextVar[dict[Any, list[Any]]] = ContextVar("scoped")
        self._invoke_hook: Callable[..., Any] = lambda point, hook, context: hook(context)
        self._global: dict[Any, list[Any]] = {}
        modules = llm_hooks, llm_hooks, tool_hooks, tool_hooks
        names = "before_llm", "after_llm", "before_tool", "after_tool"
        for point, module, name in zip(self.InterceptionPoint, modules, names, strict=True):
            kind = type("Hooks", (list,), {"copy": lambda _, point=point: self._to_run(point)})
            self._global[point] = vars(module)[f"_{name}_call_hooks"] = kind(vars(module)[f"_{name}_call_hooks"])

    def get_hooks(self, point: Any) -> list[Any]:
        return list(self._global[point])

    @contextlib.contextmanager
    def scoped_hooks(self, hooks: dict[Any, list[Any]]) -> Iterator[None]:
        token = self._scoped.set(hooks)
        try:
            yield
        finally:
            self._scoped.reset(token)

    def _to_run(self, point: Any) -> list[Any]:
        hooks = *self._global[point], *self._scoped.get({}).get(point, ())
        return [lambda context, hook=hook: self._invoke_hook(point, hook, context) for hook in hooks]


has_dispatch = _found("scoped_hooks", "hooks.dispatch")
dispatch: Any = importlib.import_module("crewai.hooks.dispatch") if has_dispatch else _FourHooks()


def _after_model(context: Any, answer: Any, *args: Any, **kwargs: Any) -> Any:
    """Skip the hooks for a reply with calls. Older releases give hooks the calls as text, and make that the answer."""
    return answer if isinstance(answer, list) else _run_after_model(context, answer, *args, **kwargs)


_run_after_model = _found("_setup_after_llm_call_hooks", "utilities.agent_utils")
agent_utils._setup_after_llm_call_hooks = _after_model


def with_steps(executor: Any) -> Any:
    """Copy the steps of `AgentExecutor` to a subclass, since a subclass of a flow does not inherit its steps."""
    if hasattr(AgentExecutor, "flow_definition"):
        executor.flow_definition = AgentExecutor.flow_definition
    else:
        for name in "_start_methods", "_listeners", "_routers", "_router_paths":
            setattr(executor, name, getattr(AgentExecutor, name))
    return executor


def set_history_aside(messages: Any) -> Any:
    """Return what to give `kickoff`, and keep the rest of the history for `put_history_back`.

    In older releases, `kickoff` would join the messages' texts into one prompt, and refuse their tool calls.
    """
    _history.set(None)
    if HAS_HISTORY or isinstance(messages, str):
        return messages
    last = max((index for index, message in enumerate(messages) if message["role"] == "user"), default=0)
    _history.set((messages[:last], messages[last + 1 :]))
    return messages[last]["content"]


def put_history_back(messages: list[Any]) -> None:
    if around := _history.get(None):
        messages[-1:] = *around[0], messages[-1], *around[1]


def responses_input(messages: list[Any]) -> Iterator[Any]:
    """Convert messages for the Responses API. CrewAI would send calls and results in the form of Chat Completions."""
    for message in messages:
        if message["role"] == "tool":
            yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
        elif message.get("content") or not message.get("tool_calls"):
            yield {"role": message["role"], "content": message["content"]}
        for call in message.get("tool_calls") or ():
            yield {"type": "function_call", "call_id": call["id"], **call["function"]}
