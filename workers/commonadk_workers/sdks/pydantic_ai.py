"""Pydantic AI."""

from collections.abc import Iterator
from typing import Any

import pydantic_ai
from pydantic_ai import Agent, DeferredToolRequests, RunContext
from pydantic_ai import Tool as SdkTool
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import Model as SdkModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.usage import UsageLimits

from commonadk_protocol.messages import Model

from ..adjusted import BadOptions
from ..history import Message
from ..providers import anthropic_messages, gemini, openai_chat
from ..turn import Tool, Turn, current_turn

pydantic_ai.BANNER_ENABLED = False  # showing it also starts a check for new releases


def connect(model: Model) -> SdkModel:
    return _Relayed({"anthropic": _anthropic, "gemini": _gemini}.get(model.provider, _openai)(model))


def _openai(model: Model) -> SdkModel:
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    profile = {
        "thinking_tags": ("<\0>", "</\0>"),  # tags that no model writes, or <think> would be cut out of its text
        "openai_chat_function_tools_require_reasoning_off": False,  # it cannot see `model_params` turn reasoning off
    }
    client = _uncopied(openai_chat.client(model))
    return OpenAIChatModel(model.name, provider=OpenAIProvider(openai_client=client), profile=profile)


def _anthropic(model: Model) -> SdkModel:
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    client = _uncopied(anthropic_messages.client(model, beta=True))
    return AnthropicModel(model.name, provider=AnthropicProvider(anthropic_client=client))


def _gemini(model: Model) -> SdkModel:
    from google.genai import types
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    client = gemini.client(model)
    relayed = client.aio.models.generate_content_stream

    async def generate(*, contents: list[dict[str, Any]], **request: Any) -> Any:
        typed = [types.Content.model_validate(content) for content in contents]
        for result in (part.function_response for content in typed for part in content.parts or ()):
            if result and list(result.response or ()) == ["return_value"]:  # the other runtimes say `result`
                result.response = {"result": result.response["return_value"]}
        return await relayed(contents=typed, **request)

    client.aio.models.generate_content_stream = generate
    return GoogleModel(model.name, provider=GoogleProvider(client=client))


def _uncopied(client: Any) -> Any:
    """To apply `max_retries` the SDK copies the client, and a copy's calls would be neither counted nor limited."""

    def refuse(**_: Any) -> None:
        raise BadOptions("`max_retries` cannot be set in `model_settings`, since CommonADK does the retrying")

    client.with_options = refuse
    return client


class _Relayed(WrapperModel):
    async def request(self, *arguments: Any, **named: Any) -> ModelResponse:
        """Our clients only stream. Doing so here also serves any agent that a user's guardrail builds on the model."""
        async with self.wrapped.request_stream(*arguments, **named) as stream:
            async for _ in stream:
                pass
        return stream.get()

    def prepare_messages(self, messages: list[ModelMessage], *arguments: Any, **named: Any) -> list[ModelMessage]:
        """The SDK adds notes to text that looks like its own tags, and invisible characters to special tokens."""
        if current_turn.get().is_adjusted:
            messages = super().prepare_messages(messages, *arguments, **named)
        return messages


async def run(turn: Turn, model: SdkModel) -> Any:
    options = await turn.options(
        name=turn.agent,
        model=model,
        instructions=turn.instructions or None,
        tools=[_tool(turn, tool) for tool in turn.tools],
        capabilities=[],
        output_type=str | None,  # or it would ask again after an empty answer
    )
    history = [m for message in turn.history for m in _messages(message)]
    limits = UsageLimits(request_limit=None)  # the run's own limit applies
    result = await Agent(**options).run(message_history=history, usage_limits=limits)
    if isinstance(result.output, DeferredToolRequests):
        raise RuntimeError("a tool call was deferred, and cannot be resumed here; `approval:` waits for a person")
    return "" if result.output is None else result.output  # None would bring back text that a guardrail removed


def _tool(turn: Turn, tool: Tool) -> SdkTool:
    async def invoke(context: RunContext, /, **arguments: Any) -> str:
        return await turn.call(tool.name, context.tool_call_id, arguments)

    return SdkTool.from_schema(invoke, tool.name, tool.description, tool.parameters, takes_ctx=True)


def _messages(message: Message) -> Iterator[ModelMessage]:
    if message.role == "user":
        yield ModelRequest([UserPromptPart(message.text)])
        return
    text = [TextPart(message.text)] if message.text else []
    yield ModelResponse([*text, *(ToolCallPart(c.name, c.arguments_json, c.id) for c in message.calls)])
    if message.calls:  # none is marked as failed, since the SDK would wrap its text in JSON
        yield ModelRequest([ToolReturnPart(c.name, c.result, c.id) for c in message.calls])
