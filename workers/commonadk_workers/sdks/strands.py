"""Strands Agents."""

import copy
from collections.abc import Iterator
from typing import Any, NoReturn

from strands import Agent
from strands.agent import AgentResult
from strands.agent.conversation_manager import NullConversationManager
from strands.models import BedrockModel
from strands.models import Model as SdkModel
from strands.tools import PythonAgentTool
from strands.types.exceptions import MaxTokensReachedException

from commonadk_protocol.messages import Model

from ..adjusted import BadOptions
from ..history import Message
from ..providers import anthropic_messages, gemini, openai_chat
from ..turn import Tool, Turn

Json = dict[str, Any]

# The loop recurses for each model call, and would overflow Python's stack. So it is entered anew after this many.
_CALLS_AT_A_TIME = 200


def _refuse_bedrock(*_: Any, **__: Any) -> NoReturn:
    raise BadOptions(
        "Strands would use Amazon Bedrock, as it does for any `model` or `aux_model` that is a name or is missing; "
        'set `model:` in agent-config.yaml, and in `configure` pass on `options["model"]`'
    )


# Merely making one looks for AWS credentials, at last in the cloud's metadata service. A check of the
# options would miss the agents and classifiers that `configure` or a plugin makes.
BedrockModel.__init__ = _refuse_bedrock


def connect(model: Model) -> SdkModel:
    return {"anthropic": _anthropic, "gemini": _gemini}.get(model.provider, _openai)(model)


def _openai(model: Model) -> SdkModel:
    from strands.models.openai import OpenAIModel

    return OpenAIModel(client=openai_chat.client(model, repair=_unwrap_text), model_id=model.name)


def _anthropic(model: Model) -> SdkModel:
    from anthropic.lib.streaming import AsyncMessageStreamManager
    from strands.models.anthropic import AnthropicModel

    client = anthropic_messages.client(model)

    def stream(**request: Any) -> AsyncMessageStreamManager:
        for message in request["messages"]:
            for block in message["content"]:
                if isinstance(block, dict) and block["type"] == "tool_result":
                    _unwrap_text(block)
        return AsyncMessageStreamManager(client.messages.create(**request))

    client.messages.stream = stream  # its own goes round `create`
    return AnthropicModel(client=client, model_id=model.name, max_tokens=anthropic_messages.DEFAULT_MAX_TOKENS)


def _gemini(model: Model) -> SdkModel:
    from google.genai import types
    from strands.models.gemini import GeminiModel

    client = gemini.client(model)
    generate = client.aio.models.generate_content_stream

    async def stream(contents: list[Json], **request: Any) -> Any:
        typed = [types.Content.model_validate(content) for content in contents]
        for part in (part for content in typed for part in content.parts or ()):
            match part.function_response and part.function_response.response:
                case {"output": [{"text": text}]}:  # the model would see Strands' own content blocks
                    part.function_response.response = {"result": text}
        return await generate(contents=typed, **request)

    client.aio.models.generate_content_stream = stream
    return GeminiModel(client=client, model_id=model.name)


def _unwrap_text(holder: Json) -> None:
    """Some compatible servers take no list of parts, and Anthropic takes no blank part."""
    match holder.get("content"):
        case [{"type": "text", "text": text, **rest}] if not rest:
            holder["content"] = text


async def run(turn: Turn, shared: SdkModel) -> Any:
    model = copy.copy(shared)
    model.config = dict(shared.config)  # `update_config` is how settings are made, and must not reach other agents
    # Hooks see only an invocation's input as new, so a guardrail needs the latest prompt to be there.
    start = max((index for index, message in enumerate(turn.history) if message.role == "user"), default=0)
    options = await turn.options(
        name=turn.agent,
        model=model,
        system_prompt=turn.instructions or None,
        messages=list(_messages(turn.history[:start])),
        tools=[_tool(turn, tool) for tool in turn.tools],
        hooks=[],
        plugins=[],
        callback_handler=None,  # the default prints
        conversation_manager=NullConversationManager(),
        retry_strategy=None,
    )
    agent, limits = _agent(options), {"turns": _CALLS_AT_A_TIME}
    try:
        result = await agent.invoke_async(list(_messages(turn.history[start:])), limits=limits)
        while result.stop_reason == "limit_turns":
            result = await agent.invoke_async(limits=limits)
    except MaxTokensReachedException:
        if turn.is_adjusted:  # a guardrail on the result has not seen this text
            raise
        return None
    finally:
        if agent.memory_manager:  # only a sync invocation does this itself
            await agent.memory_manager.flush()
    return _answer(result)


def _agent(options: Json) -> Agent:
    """The constructor refuses two tools whose names differ only in `-` and `_`, though its loop tells them apart."""
    tools, twins, spellings = [], {}, dict[str, str]()
    for tool in options.get("tools") or ():
        name = tool.tool_name if isinstance(tool, PythonAgentTool) else ""
        if spellings.setdefault(name.replace("-", "_"), name) == name:
            tools.append(tool)
        else:
            twins[name] = tool
    agent = Agent(**options | {"tools": tools})
    agent.tool_registry.registry.update(twins)
    return agent


def _answer(result: AgentResult) -> Any:
    if result.stop_reason in ("interrupt", "checkpoint"):
        raise RuntimeError(
            f"the agent paused ({result.stop_reason}), and cannot be resumed here; `approval:` waits for a person"
        )
    if result.structured_output is not None:
        return result.structured_output
    # `str(result)` would add a line break to each block.
    blocks = result.message["content"]
    parts = (part for block in blocks for part in block.get("citationsContent", {}).get("content", [block]))
    return "".join(part.get("text", "") for part in parts)


def _tool(turn: Turn, tool: Tool) -> PythonAgentTool:
    async def invoke(use: Json, /, **_: Any) -> Json:
        return _result(use["toolUseId"], await turn.call(tool.name, use["toolUseId"], use["input"]))

    # A copy, since Strands and its plugins fill in schemas, and turns share ours.
    spec = {"name": tool.name, "description": tool.description, "inputSchema": {"json": copy.deepcopy(tool.parameters)}}
    return PythonAgentTool(tool.name, spec, invoke)


def _result(call_id: str, text: str, failed: bool = False) -> Json:
    return {"toolUseId": call_id, "status": "error" if failed else "success", "content": [{"text": text}]}


def _messages(history: list[Message]) -> Iterator[Json]:
    for message in history:
        text: list[Json] = [{"text": message.text}] if message.text else []
        uses = [{"toolUse": {"toolUseId": c.id, "name": c.name, "input": c.arguments}} for c in message.calls]
        yield {"role": message.role, "content": text + uses}
        if results := [{"toolResult": _result(c.id, c.result, c.failed)} for c in message.calls]:
            yield {"role": "user", "content": results}
