"""An adjusted turn on CrewAI: its agent has the real instructions, history and tools, and frames them its own way."""

import importlib
from collections.abc import Coroutine, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from contextvars import ContextVar
from copy import copy, deepcopy
from functools import wraps
from inspect import iscoroutine
from typing import Any, TypeVar

import crewai
from crewai.hooks.dispatch import HookAborted, InterceptionPoint, scoped_hooks
from crewai.llms.base_llm import EmptyLLMResponseError
from crewai.utilities.agent_utils import convert_tools_to_openai_schema
from pydantic import BaseModel

from ..adjusted import BadOptions
from ..providers import openai_chat
from ..providers.chat_reply import tool_call
from ..turn import Tool, Turn, current_turn
from .crewai_shared import GOAL, WHOLE_CONTEXT, Executor, FunctionTool, NativeCalls, in_own_thread

T = TypeVar("T")

_NOTHING = " "  # given an empty reply, CrewAI would ask again
_translator: ContextVar["_Translator"] = ContextVar("translator")


async def run_adjusted(turn: Turn, llm: crewai.BaseLLM) -> str:
    _translator.set(translator := _Translator(turn))
    options = await turn.options(
        role=turn.agent,
        goal=GOAL,
        backstory=turn.instructions,
        # A copy, as `configure` may change its settings.
        llm=llm.model_copy(update={name: copy(value) for name, value in llm if isinstance(value, list | dict)}),
        tools=[_tool(turn, tool) for tool in turn.tools],
        max_iter=2**31,  # the run's own limit applies
        guardrail_max_retries=0,  # a retry starts the turn over, and so runs its tools again
        **WHOLE_CONTEXT,
        hooks={point.value: [] for point in InterceptionPoint},  # no argument of the agent: CrewAI's own are global
    )
    hooks = _hooks(options.pop("hooks", {}))
    if unknown := sorted(options.keys() - crewai.Agent.model_fields.keys()):  # it would ignore them
        raise BadOptions(f"CrewAI's Agent has no option {', '.join(f'`{name}`' for name in unknown)}")

    def kickoff() -> str:
        with scoped_hooks(hooks):
            agent = _Agent(**options)
            translator.learn_names(agent.tools or [])
            output = agent.kickoff(openai_chat.messages(turn.history))
        if output.pydantic:  # from a guardrail
            return str(output.pydantic.model_dump_json())
        return "" if output.raw == _NOTHING else str(output.raw)

    # `kickoff_async` runs a guardrail on the worker's loop, where it cannot wait for the model, and fails on a retry.
    return await in_own_thread(kickoff)


def _hooks(given: Any) -> dict[InterceptionPoint, list[Any]]:
    points = {point.value: point for point in InterceptionPoint}
    if not isinstance(given, dict):
        raise BadOptions(f"`hooks` must be a mapping with keys among {', '.join(points)}")
    for name, hooks in given.items():
        if name not in points:
            raise BadOptions(f"`hooks` has no `{name}`; its keys are {', '.join(points)}")
        if not isinstance(hooks, list) or not all(map(callable, hooks)):
            raise BadOptions(f"`{name}` of `hooks` must be a list of functions")
    return {points[name]: hooks for name, hooks in given.items()}


def _run_hook(point: InterceptionPoint, hook: Any, *args: Any, **kwargs: Any) -> Any:
    """Stands in for the function by which CrewAI runs every hook, also the global ones."""
    if (turn := current_turn.get(None)) is None:  # a native object's
        return _invoke_hook(point, hook, *args, **kwargs)
    if not turn.is_adjusted:  # another agent of the worker registered it, and here it would see only stand-ins
        return False

    @wraps(hook)
    def strict(context: Any) -> Any:
        try:
            if iscoroutine(result := hook(context)):
                result.close()
                raise BadOptions(f"a `{point.value}` hook is async, and CrewAI does not await hooks")
            return result
        except HookAborted:
            raise
        except Exception as error:  # CrewAI would go on in silence, as if the hook had agreed
            turn.submit(turn.stop(error))  # without waiting: some hooks run on the worker's loop
            raise _TurnOver(error) from error

    return _invoke_hook(point, strict, *args, **kwargs)


_dispatch: Any = importlib.import_module("crewai.hooks.dispatch")  # its package has a function of that name
_invoke_hook, _dispatch._invoke_hook = _dispatch._invoke_hook, _run_hook


class _Agent(crewai.Agent):
    def _prepare_kickoff(self, *args: Any, **kwargs: Any) -> Any:
        executor, *rest = super()._prepare_kickoff(*args, **kwargs)
        executor.__class__ = Executor  # `kickoff` takes no notice of `executor_class`
        return executor, *rest


class _TurnOver(BaseException):
    """Ends CrewAI's threads. It would show an `Exception` to the model or the hooks, and go on."""


def _wait(turn: Turn, coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        return turn.from_thread(coroutine)
    except CancelledError:
        raise _TurnOver from None


def _tool(turn: Turn, tool: Tool) -> FunctionTool:
    def invoke(arguments: dict[str, Any]) -> str:
        # CrewAI tells a tool no id, and a hook may have refused another call of the same tool.
        call_id = next((c.id for c in turn.calls if c.name == tool.name and c.parsed == arguments), None)
        return _wait(turn, turn.call(tool.name, call_id, arguments))

    return FunctionTool(name=tool.name, description=tool.description, parameters=tool.parameters, invoke=invoke)


async def ask_once(turn: Turn, llm: Any, messages: Any, *args: Any, **kwargs: Any) -> Any:
    """One model call by CrewAI's provider class. An error ends the turn."""
    try:
        with suppress(EmptyLLMResponseError):
            # Without CrewAI's wrapper, which would ask again after an empty reply.
            return await type(llm).acall.__wrapped__(llm, messages, *args, **kwargs)
    except Exception as error:  # CrewAI would retry, summarise, or fall back to tools in text
        await turn.stop(error)


class _Translator:
    """CrewAI knows `sendMail` as `send_mail`, and forgets text that comes with calls. The model is spared both."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.real_names: dict[str, str] = {}
        self._said: dict[str | None, tuple[str, str]] = {}  # by a call's id: its name, and its reply's text

    def learn_names(self, tools: list[Any]) -> None:
        *_, known = convert_tools_to_openai_schema(tools)
        self.real_names = {name: tool.name for name, tool in known.items() if isinstance(tool, FunctionTool)}

    async def ask(self, llm: Any, messages: Any, *args: Any, **kwargs: Any) -> Any:
        sent = [{"role": "user", "content": messages}] if isinstance(messages, str) else list(self._restored(messages))
        reply = await ask_once(self.turn, llm, sent, *args, **kwargs)
        text, calls = self.turn.text, self.turn.calls
        if isinstance(reply, BaseModel):  # an answer has to be text, or a guardrail's change to it would be lost
            return reply if kwargs.get("response_model") else reply.model_dump_json()
        if not calls:
            return reply or _NOTHING
        self._said |= {call.id: (call.name, text if text.strip() else "") for call in calls}
        names = {real: name for name, real in self.real_names.items()}
        return [tool_call(call.id, names.get(call.name, call.name), call.arguments) for call in calls]

    def _restored(self, messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        for message in map(deepcopy, messages):
            for call in message.get("tool_calls") or ():
                if call["id"] in self._said:
                    call["function"]["name"], text = self._said[call["id"]]
                    message["content"] = message["content"] or text
            if message.get("tool_call_id") in self._said:
                message["name"], _ = self._said[message["tool_call_id"]]
            yield message


class Relaying(NativeCalls):
    """Lets an agent use CrewAI's provider classes. No BaseLLM, whose subclasses get `call` wrapped in retries."""

    def call(self, *args: Any, **kwargs: Any) -> Any:
        translator = _translator.get()
        return _wait(translator.turn, translator.ask(self, *args, **kwargs))

    def _effective_stream(self) -> bool:
        return True  # the clients report only streams

    def _convert_tools_for_interference(self, tools: list[dict[str, Any]]) -> list[Any]:
        converted: list[Any] = super()._convert_tools_for_interference(tools)  # type: ignore[misc]
        for tool in converted:  # in OpenAI's, Anthropic's or Gemini's form
            declared = tool.get("function", tool) if isinstance(tool, dict) else vars(tool.function_declarations[0])
            declared["name"] = _translator.get().real_names.get(declared["name"], declared["name"])
        return converted
