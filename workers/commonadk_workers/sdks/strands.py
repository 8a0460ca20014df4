"""Strands Agents: an `Agent` for each turn, since it holds its conversation."""

import asyncio
import copy
import json
from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Any

import strands
from strands.agent import AgentResult
from strands.agent.conversation_manager import NullConversationManager
from strands.interrupt import InterruptException
from strands.middleware import ExecuteToolStage, ToolResultEvent
from strands.tools import PythonAgentTool
from strands.types.tools import AgentTool

from commonadk_protocol.messages import Model
from commonadk_workers.agent import Agent, Tool
from commonadk_workers.gateway.reply import Json
from commonadk_workers.providers import clients, params
from commonadk_workers.tools.functions import ToolObject
from commonadk_workers.turns.history import Message
from commonadk_workers.turns.turn import Turn

# Strands' loop recurses for each model call, and would overflow Python's stack. So it is restarted after this many.
_CALLS_AT_A_TIME = 200


def connect(model: Model) -> Any:
    settings = params.in_format(model, params.common(model))
    if model.format == "anthropic":
        from strands.models.anthropic import AnthropicModel

        client, most = clients.anthropic_client(model), settings.pop("max_tokens")
        return AnthropicModel(client=client, model_id=model.name, max_tokens=most, params=settings)
    if model.format == "gemini":
        from strands.models.gemini import GeminiModel

        return GeminiModel(client=clients.gemini_client(model), model_id=model.name, params=settings)
    if model.format == "bedrock":
        return _bedrock(model)
    settings.pop("top_k", None)  # OpenAI's client has no such argument, so the gateway adds it
    if model.format == "openai-responses":
        from strands.models.openai_responses import OpenAIResponsesModel

        return OpenAIResponsesModel(client=clients.openai_client(model), model_id=model.name, params=settings)
    from strands.models.openai import OpenAIModel

    return OpenAIModel(client=clients.openai_client(model), model_id=model.name, params=settings)


def _bedrock(model: Model) -> Any:
    """The Bedrock model, with every parameter set, since the gateway cannot add to a signed request."""
    from strands.models import BedrockModel

    others = {"stop_sequences" if name == "stop" else name: value for name, value in model.params.items()}
    own = {name: others.pop(name) for name in others.keys() & {"temperature", "max_tokens", "top_p", "stop_sequences"}}
    client = clients.bedrock_client(model)
    made = BedrockModel(
        model_id=model.name, region_name=client.meta.region_name, additional_request_fields=others, **own
    )
    made.client = client  # the constructor takes no client
    return made


def build(root: Agent) -> strands.Agent:
    model = copy.copy(root.client)
    model.config = copy.deepcopy(model.config)  # `update_config` must not reach other agents
    options = root.options(
        name=root.name,
        model=model,
        system_prompt=root.instructions or None,
        messages=[],
        tools=[_tool(tool) for tool in root.tools],
        hooks=[],
        plugins=[],
        callback_handler=None,  # the default prints
        conversation_manager=NullConversationManager(),
        retry_strategy=None,
    )
    native = _agent(options)
    if root.is_configured:
        native.add_middleware(ExecuteToolStage, partial(_gate, root))  # the last to be added is innermost
    return native


async def run(turn: Turn, native: strands.Agent) -> Any:
    # Hooks see only an invocation's input as new, so a guardrail needs the latest prompt to be there.
    start = max((index for index, message in enumerate(turn.history) if message.role == "user"), default=0)
    native.messages += _messages(turn.history[:start])
    limits = {"turns": _CALLS_AT_A_TIME}
    try:
        result = await native.invoke_async(list(_messages(turn.history[start:])), limits=limits)
        while result.stop_reason == "limit_turns":
            result = await native.invoke_async(limits=limits)
    except asyncio.CancelledError:
        native.cancel()  # Bedrock's stream is read by a thread
        raise
    finally:
        if native.memory_manager:  # only a sync invocation does this itself
            await native.memory_manager.flush()
    return _answer(result)


def tool_object(given: Any) -> ToolObject | None:
    if not isinstance(given, AgentTool):
        return None

    async def call(arguments: dict[str, Any]) -> Any:
        use = {"toolUseId": "approved", "name": given.tool_name, "input": arguments}
        text, failed = _outcome([event async for event in given.stream(use, {"agent": None})])
        if failed:
            raise RuntimeError(text.removeprefix("Error: "))
        return text

    schema = given.tool_spec["inputSchema"]
    return ToolObject(given, given.tool_spec["description"], schema.get("json", schema), call)


def _agent(options: Json) -> strands.Agent:
    """Make the agent, and add afterwards any tool whose name differs from another's only in `-` and `_`.

    The constructor refuses such a pair, though the agent's loop tells them apart.
    """
    tools = options.get("tools") or ()
    ours = {tool.tool_name: tool for tool in tools if getattr(tool, "has_gate", False)}
    firsts = {name.replace("-", "_"): tool for name, tool in reversed(ours.items())}
    twins = [tool for tool in ours.values() if tool not in firsts.values()]
    native = strands.Agent(**options | {"tools": [tool for tool in tools if tool not in twins]})
    if twins:
        native.tool_registry.registry = ours | native.tool_registry.registry
    return native


def _answer(result: AgentResult) -> Any:
    if result.stop_reason in ("interrupt", "checkpoint", "cancelled"):
        raise RuntimeError(
            f"the agent stopped ({result.stop_reason}), and cannot be resumed here; `approval:` waits for a person"
        )
    if result.structured_output is not None:
        return result.structured_output
    # `str(result)` would add a line break to each block.
    blocks = result.message["content"]
    parts = (part for block in blocks for part in block.get("citationsContent", {}).get("content", [block]))
    return "".join(part.get("text", "") for part in parts)


def _tool(tool: Tool) -> AgentTool:
    """The SDK's tool, with the gate built in, so that it stays gated in any agent that `configure` gives it to."""
    if tool.native:
        tool.known_as(tool.native.tool_name)
        return _behind_gate(tool.native, tool.agent)

    async def invoke(use: Json, /, **_: Any) -> Json:
        return _result(use["toolUseId"], await tool.call(use["input"], use["toolUseId"]))

    # Copy the schema, since Strands and its plugins change schemas in place, and turns share ours.
    spec = {"name": tool.name, "description": tool.description, "inputSchema": {"json": copy.deepcopy(tool.parameters)}}
    native = PythonAgentTool(tool.name, spec, invoke)
    native.has_gate = True
    return native


async def _gate(agent: Agent, context: Any, proceed: Any) -> AsyncIterator[Any]:
    if context.tool and not getattr(context.tool, "has_gate", False):
        context = context.replace(tool=_behind_gate(context.tool, agent))
    async for event in proceed(context):
        yield event


def _behind_gate(tool: AgentTool, agent: Agent) -> AgentTool:
    async def stream(use: Json, state: Json, **more: Any) -> AsyncIterator[Any]:
        async def invoke() -> list[Any]:
            events = [event async for event in tool.stream(use, state, **more)]
            gated.returned(*_outcome(events))
            return events

        def instead(text: str) -> list[Any]:
            return [ToolResultEvent(_result(use["toolUseId"], text))]

        gated = await agent.gate(tool.tool_name, use["toolUseId"], use["input"])
        for event in await gated.run(invoke, instead, content=lambda _: gated.result, passes=(InterruptException,)):
            yield event

    wrapped = copy.copy(tool)
    wrapped.stream, wrapped.has_gate = stream, True
    return wrapped


def _outcome(events: list[Any]) -> tuple[str, bool]:
    """A tool's result as text, and whether it failed.

    The last event has the result, unless the tool paused the agent.
    """
    result = events[-1].get("tool_result", events[-1]) if events else {}
    blocks = result.get("content", [{"text": "Error: the tool gave no result"}])
    values = (block.get("text", block.get("json", f"({', '.join(block)})")) for block in blocks)
    text = "\n".join(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for value in values)
    return text, result.get("status") != "success"


def _result(call_id: str, text: str, failed: bool = False) -> Json:
    return {"toolUseId": call_id, "status": "error" if failed else "success", "content": [{"text": text}]}


def _messages(history: list[Message]) -> Iterator[Json]:
    for message in history:
        text: list[Json] = [{"text": message.text}] if message.text else []
        uses = [{"toolUse": {"toolUseId": c.id, "name": c.name, "input": c.arguments}} for c in message.calls]
        yield {"role": message.role, "content": text + uses}
        if results := [{"toolResult": _result(c.id, c.result, c.failed)} for c in message.calls]:
            yield {"role": "user", "content": results}
