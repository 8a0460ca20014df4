"""Turns CrewAI's requests for a person's feedback into questions. A declined question means no feedback."""

import asyncio
import contextlib
from typing import Any

import wrapt
from pydantic_core import to_json

from commonadk_workers.existing.turn import Refused, current_turn

from .gate import found

_FIRST_TRACE = "events.listeners.tracing.first_time_trace_handler"
_REVIEW = "What should be changed? Decline to accept it as it is."


def install() -> None:
    if config := found("flow.flow_config", "flow_config"):  # the app may still set its own
        config.hitl_provider = _FlowProvider()
        if hasattr(config, "input_provider"):
            config.input_provider = _FlowProvider()
    for name in "ToolCallHookContext", "LLMCallHookContext":
        if kind := found("hooks", name):  # if `input()` raised in a hook, CrewAI would let the tool run
            kind.request_human_input = lambda _, prompt, default_message="": _ask(prompt, default_message) or ""
    if found(_FIRST_TRACE, "prompt_user_for_trace_viewing"):  # it offers an upload, even with tracing turned off
        wrapt.wrap_function_wrapper(f"crewai.{_FIRST_TRACE}", "prompt_user_for_trace_viewing", lambda *_: False)
    mixin = found("agents.agent_builder.base_agent_executor_mixin", "CrewAgentExecutorMixin")
    if hasattr(mixin, "_ask_human_input"):  # older versions have no provider for `human_input=True`
        wrapt.wrap_function_wrapper(mixin, "_ask_human_input", lambda _, __, args, ___: _ask(args[0], _REVIEW) or "")


def begin() -> None:
    if set_provider := found("core.providers.human_input", "set_provider"):
        set_provider(_TaskProvider())


class _TaskProvider:
    """Asks for feedback on a task. The private methods that it calls are part of CrewAI's protocol for providers."""

    def setup_messages(self, context: Any) -> bool:
        return False

    def post_setup_messages(self, context: Any) -> None:
        pass

    def handle_feedback(self, answer: Any, context: Any) -> Any:
        while self._has_feedback(answer, context):
            answer = context._invoke_loop()
        return answer

    async def handle_feedback_async(self, answer: Any, context: Any) -> Any:
        while await asyncio.to_thread(self._has_feedback, answer, context):
            answer = await context._ainvoke_loop()
        return answer

    def _has_feedback(self, answer: Any, context: Any) -> bool:
        if feedback := _ask(answer.output, _REVIEW):
            context.messages.append(context._format_feedback_message(feedback))
        context.ask_for_human_input = bool(feedback)
        return bool(feedback)


class _FlowProvider:
    def request_feedback(self, context: Any, flow: Any) -> str:
        outcome = context.emit and (context.default_outcome or context.emit[0])
        return _ask(context.method_output, context.message, outcome and f"With no feedback it is: {outcome}") or ""

    def request_input(self, message: str, flow: Any, metadata: Any = None) -> str | None:
        return _ask(message)


def _ask(*shown: Any) -> str | None:
    turn = current_turn()
    with contextlib.suppress(Refused):
        return turn.wait(turn.question("\n\n".join(_text(each) for each in shown if each))).strip()
    return None


def _text(value: Any) -> str:
    value = getattr(value, "raw", value)  # a crew's output
    return value if isinstance(value, str) else to_json(value, fallback=str).decode()
