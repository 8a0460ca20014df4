"""The OpenAI Agents SDK: an `Agent`, with `handoffs` and agents as tools. Any graph can be built."""

import copy
import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import agents
from agents.tool_context import ToolContext
from pydantic import BaseModel

from commonadk_protocol.messages import Model
from commonadk_workers.agent import Agent, GraphTurn, Link, Tool
from commonadk_workers.failures import BadOptions
from commonadk_workers.providers import clients, params
from commonadk_workers.tools.functions import ToolObject
from commonadk_workers.turns.history import Message, as_result

SHARED = True

_SETTINGS = {field.name for field in dataclasses.fields(agents.ModelSettings)}
# These run in the worker, and not through `on_invoke_tool`.
_UNGATED = ("ComputerTool", "LocalShellTool", "ShellTool", "ApplyPatchTool", "CustomTool")


def connect(model: Model) -> tuple[agents.Model, dict[str, Any]]:
    """The SDK's model object, and the arguments for its `ModelSettings`."""
    settings = {name: value for name, value in params.common(model).items() if name in _SETTINGS}
    if model.format == "openai-responses":
        return agents.OpenAIResponsesModel(model.name, clients.openai_client(model)), settings | {"store": False}
    if model.format == "openai-chat" and model.provider != "litellm":
        return agents.OpenAIChatCompletionsModel(model.name, clients.openai_client(model)), settings
    values = clients.litellm_arguments(model)
    from agents.extensions.models.litellm_model import LitellmModel

    client = LitellmModel(values.pop("model"), values.pop("base_url", None), values.pop("api_key", None))
    client._fix_tool_message_ordering = list  # it would split a reply's calls into a reply each, which Gemini refuses
    settings = {name: values.pop(name) for name in values.keys() & _SETTINGS}
    return client, settings | {"extra_args": values}


def build(root: Agent) -> agents.Agent:
    built = {agent: _agent(agent) for agent in root.reachable()}
    for agent, native in built.items():
        native.tools += (_delegate(link, built[link.to]) for link in agent.delegates)
        native.handoffs += (_handoff(link, built[link.to]) for link in agent.handoffs)
    return built[root]


async def run(turn: GraphTurn, native: agents.Agent) -> Any:
    items = [item for message in turn.history for item in _items(message, turn.root.model)]
    result = agents.Runner.run_streamed(native, items, max_turns=None)
    try:
        async for _ in result.stream_events():
            pass
    finally:
        result.cancel()  # the loop runs in a task of its own
    if result.interruptions:
        raise RuntimeError("a tool has `needs_approval`, which cannot be resumed here; list it under `approval:`")
    return result.final_output


def tool_object(given: Any) -> ToolObject | None:
    if not isinstance(given, agents.FunctionTool):
        return None

    async def call(arguments: dict[str, Any]) -> Any:
        text = json.dumps(arguments)
        context = ToolContext(None, tool_name=given.name, tool_call_id="approved", tool_arguments=text)
        return await given.on_invoke_tool(context, text)

    return ToolObject(given, given.description, given.params_json_schema, call)


def _agent(agent: Agent) -> agents.Agent:
    model, settings = agent.client
    options = agent.options(
        name=agent.name,
        handoff_description=agent.description or None,
        instructions=agent.instructions or None,
        model=model,
        model_settings=agents.ModelSettings(**copy.deepcopy(settings)),
        tools=[_tool(tool) for tool in agent.tools],
    )
    native = agents.Agent(**options)
    return _gated(native, agent, {}) if agent.is_in_run and agent.is_configured else native


def _tool(tool: Tool) -> agents.FunctionTool:
    """The SDK's tool, with the gate built in, so that it stays gated in any wrapper or agent that `configure` uses."""

    async def invoke(context: Any, arguments: str) -> str:
        return as_result(tool.agent.model, await tool.call(arguments, context.tool_call_id))

    if tool.native:
        tool.known_as(tool.native.name)
        return _behind_gate(tool.native, tool.agent) if tool.agent.is_in_run else copy.copy(tool.native)
    # A strict schema would make optional parameters required, and refuse maps.
    made = agents.FunctionTool(tool.name, tool.description, tool.parameters, invoke, strict_json_schema=False)
    made.has_gate = True
    return made


def _gated(given: agents.Agent, agent: Agent, copies: dict[int, agents.Agent]) -> agents.Agent:
    """A gated copy of the agent and of all that it hands off to. Wrapping `get_all_tools` covers MCP tools too."""
    if id(given) in copies:
        return copies[id(given)]
    native = copies[id(given)] = copy.copy(given)
    all_tools = native.get_all_tools

    async def get_all_tools(*args: Any, **kwargs: Any) -> list[Any]:
        return [_behind_gate(tool, agent) for tool in await all_tools(*args, **kwargs)]

    def gated_handoff(handoff: Any) -> Any:
        if isinstance(handoff, agents.Agent):
            return _gated(handoff, agent, copies)

        async def invoke(*args: Any) -> agents.Agent:
            return _gated(await handoff.on_invoke_handoff(*args), agent, copies)

        return dataclasses.replace(handoff, on_invoke_handoff=invoke)

    native.get_all_tools, native.handoffs = get_all_tools, [*map(gated_handoff, given.handoffs)]
    return native


def _behind_gate(tool: Any, agent: Agent) -> Any:
    if type(tool).__name__ in _UNGATED:
        raise BadOptions(f"a {type(tool).__name__} cannot be journalled; give the agent a function tool instead")
    if not isinstance(tool, agents.FunctionTool) or hasattr(tool, "has_gate"):
        return tool

    async def invoke(context: Any, arguments: str) -> Any:
        gated = await agent.gate(tool.name, context.tool_call_id, arguments)
        return await gated.run(lambda: tool.on_invoke_tool(context, arguments))

    wrapped = copy.copy(tool)
    wrapped.on_invoke_tool, wrapped.has_gate = invoke, True
    return wrapped


class _Task(BaseModel):
    message: str


def _delegate(link: Link, destination: agents.Agent) -> agents.Tool:
    async def invoke(context: Any, arguments: str) -> Any:
        gated, _ = await link.delegate(arguments, context.tool_call_id)
        return await gated.run(lambda: tool.on_invoke_tool(context, arguments))

    tool = destination.as_tool(
        link.name,
        link.description,
        parameters=_Task,
        input_builder=lambda options: options["params"]["message"],
        on_stream=(lambda _: None) if link.source.is_in_run else None,  # or its model calls are not streamed
        failure_error_function=None,
        max_turns=link.to.max_model_calls,
    )
    wrapped = copy.copy(tool)
    wrapped.on_invoke_tool = invoke
    return wrapped


def _handoff(link: Link, destination: agents.Agent) -> Any:
    return agents.handoff(destination, tool_name_override=link.name, tool_description_override=link.description)


def _items(message: Message, model: Model) -> Iterator[dict[str, Any]]:
    if message.text and message.calls and model.format != "openai-responses":  # so that text and calls are joined
        content = [{"type": "output_text", "text": message.text, "annotations": []}]
        yield {"type": "message", "id": message.calls[0].id, "role": "assistant", "content": content}
    elif message.text:
        yield {"role": message.role, "content": message.text}
    for call in message.calls:
        yield {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments_json}
    for call in message.calls:
        yield {"type": "function_call_output", "call_id": call.id, "output": as_result(model, call.result)}
