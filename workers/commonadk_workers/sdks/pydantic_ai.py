"""Pydantic AI: an `Agent`, whose toolsets are each put behind the gate."""

import copy
from collections.abc import AsyncIterable, Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import pydantic_ai
from pydantic_ai import RunContext, exceptions, messages
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.toolsets import AbstractToolset, WrapperToolset
from pydantic_ai.usage import RunUsage, UsageLimits

from commonadk_protocol.messages import Model
from commonadk_workers.agent import Agent, Tool
from commonadk_workers.providers import clients, params
from commonadk_workers.tools.functions import ToolObject
from commonadk_workers.turns.history import Message
from commonadk_workers.turns.turn import Turn

SHARED = True

_GATED_BY = "commonadk_gate"  # in a tool's metadata, so that it passes one gate only
_SIGNALS = (exceptions.ModelRetry, exceptions.CallDeferred, exceptions.ApprovalRequired)
_PROFILE = {
    "thinking_tags": ("<\0>", "</\0>"),  # tags that no model writes, or <think> would be cut out of its text
    "may_tokenize_special_tokens_in_content": False,  # or the SDK puts invisible characters into prompts and results
    "openai_chat_function_tools_require_reasoning_off": False,  # the SDK cannot see `model_params` turn reasoning off
}

pydantic_ai.BANNER_ENABLED = False  # showing it also starts a check for new releases


def connect(model: Model) -> Any:
    if model.format == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        client = clients.anthropic_client(model)
        client.beta.messages.create = _taking_sampling(client.beta.messages.create)
        kind, provider = AnthropicModel, AnthropicProvider(anthropic_client=client)
    elif model.format == "gemini":
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider
        from pydantic_ai.providers.google_cloud import GoogleCloudProvider

        service = GoogleCloudProvider if model.provider == "vertex" else GoogleProvider
        kind, provider = GoogleModel, service(client=clients.gemini_client(model))
    elif model.format == "bedrock":
        from pydantic_ai.models.bedrock import BedrockConverseModel
        from pydantic_ai.providers.bedrock import BedrockProvider

        kind, provider = BedrockConverseModel, BedrockProvider(bedrock_client=clients.bedrock_client(model))
    else:
        from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
        from pydantic_ai.providers.openai import OpenAIProvider

        kind = OpenAIResponsesModel if model.format == "openai-responses" else OpenAIChatModel
        provider = OpenAIProvider(openai_client=clients.openai_client(model))
    return kind(model.name, provider=provider, profile=_PROFILE)


def _taking_sampling(create: Callable[..., Any]) -> Callable[..., Any]:
    """Move sampling arguments to `extra_body`. Releases before 2.33 pass them, and Anthropic's client dropped them."""

    def call(*, extra_body: Any = None, **request: Any) -> Any:
        given = {name: request.pop(name, None) for name in ("temperature", "top_p", "top_k")}
        sampling = {name: value for name, value in given.items() if isinstance(value, int | float)}
        return create(**request, extra_body=sampling | (extra_body or {}))

    return call


def build(root: Agent) -> pydantic_ai.Agent:
    options = root.options(
        name=root.name,
        model=copy.copy(root.client) if root.is_configured else root.client,
        model_settings=_settings(root.model),
        instructions=root.instructions or None,
        tools=[_tool(tool) for tool in root.tools],
        capabilities=[],
        output_type=str | None,  # or the SDK would ask again after an empty answer
    )
    if root.is_configured:
        options["capabilities"] = [_Gate(root), *(options.get("capabilities") or ())]
    return pydantic_ai.Agent(**options)


async def run(turn: Turn, native: pydantic_ai.Agent) -> Any:
    result = await native.run(
        message_history=[each for message in turn.history for each in _messages(message)],
        usage_limits=UsageLimits(request_limit=None),
        event_stream_handler=_drain,
    )
    if isinstance(result.output, pydantic_ai.DeferredToolRequests):
        raise RuntimeError("a tool call was deferred, and cannot be resumed here; `approval:` waits for a person")
    return result.output


def tool_object(given: Any) -> ToolObject | None:
    if not isinstance(given, pydantic_ai.Tool):
        return None
    schema = given.function_schema

    async def call(arguments: dict[str, Any]) -> Any:
        context = RunContext(deps=None, model=None, usage=RunUsage(), tool_name=given.name, tool_call_id="approved")
        return _content(await schema.call(schema.validator.validate_python(arguments), context))

    return ToolObject(given, given.description or "", schema.json_schema, call)


async def _drain(_context: RunContext, events: AsyncIterable[Any]) -> None:
    """Discard the events. The SDK streams only if it has a handler, and the gateway reads the text."""
    async for _ in events:
        pass


def _settings(model: Model) -> dict[str, Any]:
    common = params.common(model)
    settings = {"stop_sequences" if name == "stop" else name: value for name, value in common.items()}
    if model.format == "bedrock":  # the gateway cannot add parameters to Bedrock's signed requests
        settings["bedrock_additional_model_requests_fields"] = {
            name: value for name, value in model.params.items() if name not in common
        }
    return copy.deepcopy(settings)


def _tool(tool: Tool) -> pydantic_ai.Tool:
    """The SDK's tool, with the gate built in, so that it stays gated in any toolset or agent that `configure` uses."""

    async def invoke(context: RunContext, /, **arguments: Any) -> str:
        return await tool.call(arguments, context.tool_call_id)

    async def invoke_native(arguments: dict[str, Any], context: RunContext) -> Any:
        schema = tool.native.function_schema
        # If the only argument is a pydantic model, its fields are the parameters.
        written = arguments.get(schema.single_arg_name, arguments)
        return await _pass(tool.agent, tool.name, written, context, lambda: schema.call(arguments, context))

    if tool.native:
        tool.known_as(tool.native.name)
        native = copy.copy(tool.native)
        native.function_schema = copy.copy(native.function_schema)
        native.function_schema.call = invoke_native
    else:
        schema = copy.deepcopy(tool.parameters)
        native = pydantic_ai.Tool.from_schema(invoke, tool.name, tool.description, schema, takes_ctx=True)
    native.metadata = {**(native.metadata or {}), _GATED_BY: "tool"}
    return native


@dataclass
class _Gate(AbstractCapability):
    """Gates each toolset from the inside. This capability is outermost, to see the toolsets that others add."""

    agent: Agent

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset) -> AbstractToolset:
        inner = toolset.visit_and_replace(lambda leaf: _GatedToolset(leaf, self.agent, "leaf"))
        return _GatedToolset(inner, self.agent, "root")  # for the tools that a wrapper adds and runs itself


@dataclass
class _GatedToolset(WrapperToolset):
    """Gates the tools that no inner toolset or tool has gated already."""

    agent: Agent
    level: str

    async def get_tools(self, ctx: RunContext) -> dict[str, Any]:
        def marked(definition: Any) -> Any:
            return replace(definition, metadata={_GATED_BY: self.level, **(definition.metadata or {})})

        tools = await self.wrapped.get_tools(ctx)
        return {name: replace(tool, tool_def=marked(tool.tool_def)) for name, tool in tools.items()}

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: RunContext, tool: Any) -> Any:
        def call() -> Any:
            return self.wrapped.call_tool(name, tool_args, ctx, tool)

        if (tool.tool_def.metadata or {}).get(_GATED_BY, self.level) != self.level:
            return await call()
        made = (part for message in ctx.messages[-1:] for part in message.parts if part.part_kind == "tool-call")
        # The name that the model used, which may have a prefix.
        known_as = next((part.tool_name for part in made if part.tool_call_id == ctx.tool_call_id), name)
        return await _pass(self.agent, known_as, tool_args, ctx, call)


async def _pass(agent: Agent, name: str, arguments: Any, context: RunContext, call: Callable[[], Any]) -> Any:
    gated = await agent.gate(name, context.tool_call_id, arguments)
    return await gated.run(call, content=_content, passes=_SIGNALS)


def _content(value: Any) -> Any:
    return value.return_value if isinstance(value, messages.ToolReturn) else value


def _messages(message: Message) -> Iterator[messages.ModelMessage]:
    if message.role == "user":
        yield messages.ModelRequest([messages.UserPromptPart(message.text)])
        return
    text = [messages.TextPart(message.text)] if message.text else []
    calls = [messages.ToolCallPart(c.name, c.arguments_json, c.id) for c in message.calls]
    yield messages.ModelResponse([*text, *calls])
    if message.calls:  # none is marked as failed, since the SDK would wrap its text in JSON
        yield messages.ModelRequest([messages.ToolReturnPart(c.name, c.result, c.id) for c in message.calls])
