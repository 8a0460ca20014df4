"""AutoGen's AgentChat."""

from collections.abc import Iterator, Mapping
from typing import Any

from autogen_agentchat.agents import AssistantAgent
from autogen_core import CancellationToken, FunctionCall
from autogen_core.model_context import UnboundedChatCompletionContext
from autogen_core.models import (
    AssistantMessage,
    ChatCompletionClient,
    FunctionExecutionResult,
    FunctionExecutionResultMessage,
    LLMMessage,
    UserMessage,
)
from autogen_core.tools import BaseTool
from pydantic import BaseModel

from commonadk_protocol.messages import Model

from ..history import Message
from ..providers import anthropic_messages, openai_chat
from ..turn import Tool, Turn

_NAME = "agent"  # it has to be an identifier, and no model sees it
# AutoGen refuses a model that its own table lacks, unless it is given this.
MODEL_INFO = {
    "family": "unknown",
    "function_calling": True,
    "json_output": True,
    "multiple_system_messages": True,
    "structured_output": True,
    "vision": False,
}


def connect(model: Model) -> ChatCompletionClient:
    settings: dict[str, Any] = {"create_args": {"model": model.name}, "model_info": MODEL_INFO}
    if model.provider == "anthropic":
        from autogen_ext.models.anthropic import BaseAnthropicChatCompletionClient

        return BaseAnthropicChatCompletionClient(anthropic_messages.client(model), **settings)
    from autogen_ext.models.openai import BaseOpenAIChatCompletionClient

    # AutoGen has no client for Gemini's own format, so that too goes by chat completions.
    return BaseOpenAIChatCompletionClient(openai_chat.client(model), include_name_in_message=False, **settings)


async def run(turn: Turn, client: ChatCompletionClient) -> Any:
    options = await turn.options(
        name=_NAME,
        model_client=client,
        system_message=turn.instructions or None,
        tools=[_Tool(turn, tool) for tool in turn.tools],
        model_context=UnboundedChatCompletionContext([m for message in turn.history for m in _messages(message)]),
        model_client_stream=True,
        max_tool_iterations=2**31,  # at its limit, 1 by default, a tool's result would become the answer
    )
    token = CancellationToken()
    try:
        # It holds the conversation, so turns cannot share one.
        return (await AssistantAgent(**options).on_messages([], token)).chat_message.content
    finally:
        token.cancel()  # cancelling the task alone leaves AutoGen's own tasks running


class _Tool(BaseTool):
    def __init__(self, turn: Turn, tool: Tool) -> None:
        super().__init__(BaseModel, str, tool.name, tool.description)
        self._turn = turn
        self._tool = tool

    @property
    def schema(self) -> dict[str, Any]:
        return vars(self._tool)

    async def run_json(
        self, args: Mapping[str, Any], cancellation_token: CancellationToken, call_id: str | None = None
    ) -> str:
        return await self._turn.call(self.name, call_id, args)

    async def run(self, args: BaseModel, cancellation_token: CancellationToken) -> str:
        return await self._turn.call(self.name, None)


def _messages(message: Message) -> Iterator[LLMMessage]:
    if message.role == "user":
        yield UserMessage(content=message.text, source="user")
    elif not message.calls:
        yield AssistantMessage(content=message.text, source=_NAME)
    else:
        calls = [FunctionCall(id=c.id, name=c.name, arguments=c.arguments_json) for c in message.calls]
        yield AssistantMessage(content=calls, thought=message.text or None, source=_NAME)
        yield FunctionExecutionResultMessage(
            content=[
                FunctionExecutionResult(call_id=c.id, name=c.name, content=c.result, is_error=c.failed)
                for c in message.calls
            ]
        )
