"""AutoGen's AgentChat: an `AssistantAgent`, or a `Swarm` if the root hands off. Any graph can be built."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

from autogen_agentchat.messages import HandoffMessage
from autogen_core import CancellationToken, FunctionCall, models

from commonadk_protocol.messages import Model
from commonadk_workers.agent import Agent, GraphTurn
from commonadk_workers.providers import clients, params
from commonadk_workers.turns.history import Message

from .teams import Assistant, Team, team_of
from .tools import tool_object

__all__ = ["build", "connect", "run", "tool_object"]

# AutoGen refuses a model that its own table lacks, unless it is given this.
_MODEL_INFO = {
    "family": "unknown",
    "function_calling": True,
    "json_output": True,
    "multiple_system_messages": True,
    "structured_output": True,
    "vision": False,
}

# A swarm logs a traceback for each failure and cancellation, both of which a turn reports itself.
_is_in_turn = ContextVar("is_in_turn", default=False)
logging.getLogger("autogen_core").addFilter(lambda record: not (record.exc_info and _is_in_turn.get()))


def connect(model: Model) -> Callable[[], models.ChatCompletionClient]:
    """A factory for AutoGen's client. A client keeps its usage and its latest tools, so agents cannot share one."""
    settings = params.common(model) | {"model": model.name}
    if model.format == "anthropic":
        from anthropic import NOT_GIVEN
        from autogen_ext.models.anthropic import BaseAnthropicChatCompletionClient

        make = partial(BaseAnthropicChatCompletionClient, clients.anthropic_client(model))
        # Without NOT_GIVEN, AutoGen sends a temperature of 1.
        settings = {"temperature": NOT_GIVEN} | params.in_format(model, settings | model.params)
    else:  # also for Gemini, since AutoGen has no client for Gemini's format
        from .chat import ChatClient

        make = partial(ChatClient, clients.openai_client(model))
        settings.pop("top_k", None)  # OpenAI's client has no such argument
    return lambda: make(create_args=dict(settings), model_info=dict(_MODEL_INFO))


def build(root: Agent) -> Assistant | Team:
    root.expect_shared_calls()
    return team_of(root)


async def run(turn: GraphTurn, native: Assistant | Team) -> Any:
    for member in native.members if isinstance(native, Team) else [native]:
        for message in turn.history:
            for part in _messages(message, turn.root.identifier):
                await member.model_context.add_message(part)
    token = CancellationToken()
    _is_in_turn.set(True)
    try:
        if isinstance(native, Team):  # a swarm whose task is cancelled runs to its end, so only the token may stop it
            answer = (await asyncio.shield(native.run(cancellation_token=token))).messages[-1]
        else:
            answer = (await native.on_messages([], token)).chat_message
    finally:
        token.cancel()  # cancelling the task alone leaves AutoGen's own tasks running
    if isinstance(answer, HandoffMessage):
        raise RuntimeError(f"the agent handed off to {answer.target}, which is no edge of the project")
    return answer.content


def _messages(message: Message, source: str) -> Iterator[models.LLMMessage]:
    if message.role == "user":
        yield models.UserMessage(content=message.text, source="user")
    elif not message.calls:
        yield models.AssistantMessage(content=message.text, source=source)
    else:
        calls = [FunctionCall(id=c.id, name=c.name, arguments=c.arguments_json) for c in message.calls]
        yield models.AssistantMessage(content=calls, thought=message.text or None, source=source)
        yield models.FunctionExecutionResultMessage(
            content=[
                models.FunctionExecutionResult(call_id=c.id, name=c.name, content=c.result, is_error=c.failed)
                for c in message.calls
            ]
        )
