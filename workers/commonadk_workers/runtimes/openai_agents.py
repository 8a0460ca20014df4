"""The OpenAI Agents SDK."""

from collections.abc import Iterator
from typing import Any

from agents import Agent, FunctionTool, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner
from agents import Model as SdkModel

from commonadk_protocol.messages import Model

from ..history import Message
from ..providers import openai_chat, openai_responses
from ..turn import Tool, Turn


def connect(model: Model) -> SdkModel:
    if model.provider == "openai":
        return OpenAIResponsesModel(model.name, openai_responses.client(model))
    return OpenAIChatCompletionsModel(model.name, openai_chat.client(model, litellm=model.provider != "compatible"))


async def run(turn: Turn, model: SdkModel) -> Any:
    tools = [_tool(turn, tool) for tool in turn.tools]
    agent = Agent(
        **await turn.options(name=turn.agent, instructions=turn.instructions or None, model=model, tools=tools)
    )
    items = [item for message in turn.history for item in _items(message, chat=turn.model.provider != "openai")]
    result = Runner.run_streamed(agent, items, max_turns=None)
    try:
        async for _ in result.stream_events():
            pass
        return result.final_output
    finally:
        result.cancel()  # the loop runs in a task of its own


def _tool(turn: Turn, tool: Tool) -> FunctionTool:
    async def invoke(context: Any, arguments: str) -> str:
        return await turn.call(tool.name, context.tool_call_id, arguments)

    return FunctionTool(tool.name, tool.description, tool.parameters, invoke, strict_json_schema=False)


def _items(message: Message, chat: bool) -> Iterator[dict[str, Any]]:
    if message.text and message.calls and chat:  # only in this form is the text joined with its calls
        content = [{"type": "output_text", "text": message.text, "annotations": []}]
        yield {"type": "message", "id": message.calls[0].id, "role": "assistant", "content": content}
    elif message.text:
        yield {"role": message.role, "content": message.text}
    for call in message.calls:
        yield {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments_json}
    for call in message.calls:
        yield {"type": "function_call_output", "call_id": call.id, "output": call.result}
