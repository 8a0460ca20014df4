"""The OpenAI Agents SDK."""

import dataclasses
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
)
from agents import Model as SdkModel

from commonadk_protocol.messages import Model

from ..history import UNSIGNED, Message
from ..providers import lite, openai_chat
from ..turn import ModelCall, Tool, Turn

_SETTINGS = {field.name for field in dataclasses.fields(ModelSettings)}


def connect(model: Model) -> tuple[SdkModel, ModelSettings]:
    if model.provider == "openai":
        # OpenAI keeps responses unless told not to. Reasoning then has to travel with each request.
        settings = _settings({**model.params, "store": False, "response_include": ["reasoning.encrypted_content"]})
        return OpenAIResponsesModel(model.name, openai_chat.client(model)), settings
    if model.provider == "compatible":
        return OpenAIChatCompletionsModel(model.name, openai_chat.client(model)), _settings(openai_chat.params(model))
    name, arguments = lite.prepare(model)
    from agents.extensions.models.litellm_model import LitellmModel

    client = LitellmModel(name, base_url=arguments.pop("base_url", None), api_key=arguments.pop("api_key", None))
    return client, _settings(arguments)


def _settings(values: dict[str, Any]) -> ModelSettings:
    known = {name: value for name, value in values.items() if name in _SETTINGS}
    others = {name: value for name, value in values.items() if name not in _SETTINGS}
    return ModelSettings(**known, extra_args=others or None, include_usage=True)


async def run(turn: Turn, client: tuple[SdkModel, ModelSettings]) -> None:
    model, settings = client
    agent = Agent(
        name=turn.agent,
        instructions=turn.instructions or None,
        model=_ReportingModel(model, turn),
        model_settings=settings,
        tools=[_tool(turn, tool) for tool in turn.tools],
    )
    items = [item for message in turn.history for item in _items(message, turn.model)]
    result = Runner.run_streamed(agent, items, max_turns=None, run_config=RunConfig())
    try:
        async for _ in result.stream_events():
            pass
    finally:
        result.cancel()  # the loop runs in a task of its own


class _ReportingModel(SdkModel):
    """Reports from inside the model's stream. The SDK's hooks can overtake its queue of deltas."""

    def __init__(self, model: SdkModel, turn: Turn) -> None:
        self._model = model
        self._turn = turn

    async def get_response(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("turns always stream")

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        await self._turn.before_model()
        async with aclosing(self._model.stream_response(*args, **kwargs)) as events:
            async for event in events:
                if event.type in ("response.output_text.delta", "response.refusal.delta"):
                    self._turn.stream(event.delta)
                elif event.type in ("response.completed", "response.incomplete"):
                    await self._replied(event.response, cut_short=event.type == "response.incomplete")
                yield event

    async def _replied(self, response: Any, cut_short: bool) -> None:
        calls = [ModelCall(i.call_id, i.name, i.arguments) for i in response.output if i.type == "function_call"]
        usage, reason = response.usage, response.incomplete_details and response.incomplete_details.reason
        self._turn.replied(calls, usage and usage.input_tokens, usage and usage.output_tokens, reason)
        await self._turn.stop_unless_runnable()
        if cut_short:  # by max_tokens. The SDK would raise; on the others the text so far is the answer.
            await self._turn.stop()


def _tool(turn: Turn, tool: Tool) -> FunctionTool:
    async def invoke(context: Any, _arguments: str) -> str:
        return await turn.call(tool.name, context.tool_call_id)

    # A strict schema would make optional parameters required, and refuse maps.
    return FunctionTool(tool.name, tool.description, tool.parameters, invoke, strict_json_schema=False)


def _items(message: Message, model: Model) -> list[dict[str, Any]]:
    items: list[dict[str, Any]] = [{"role": message.role, "content": message.text}] if message.text else []
    signed = {"provider_data": {"thought_signature": UNSIGNED}} if model.provider == "gemini" else {}
    items += (
        {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments_json, **signed}
        for c in message.calls
    )
    items += ({"type": "function_call_output", "call_id": c.id, "output": c.result} for c in message.calls)
    return items
