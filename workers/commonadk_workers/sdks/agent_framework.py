"""Microsoft's Agent Framework: an `Agent`. Its edges are the coordinator's."""

import copy
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from contextvars import ContextVar
from functools import partial
from itertools import takewhile
from typing import Any

import agent_framework as sdk
from agent_framework.exceptions import UserInputRequiredException

from commonadk_protocol.messages import Model
from commonadk_workers.agent import Agent, Tool
from commonadk_workers.failures import BadOptions
from commonadk_workers.providers import clients, params
from commonadk_workers.tools.functions import ToolObject
from commonadk_workers.turns.history import Message, as_result
from commonadk_workers.turns.turn import Turn

SHARED = True

_LOOP = {"max_iterations": 2**31, "max_consecutive_errors_per_request": 2**31, "include_detailed_errors": True}
_STREAM_HOOKS = ("stream_transform_", "stream_update_", "stream_result_")
_SIGNALS = (
    sdk.MiddlewareTermination,
    UserInputRequiredException,
    getattr(sdk, "MiddlewareFailure", sdk.MiddlewareTermination),
)

_invocation: ContextVar[tuple[Any, str | None]] = ContextVar("invocation", default=(None, None))
"""The tool that is being invoked, and the call's id, which the SDK does not pass on to the function."""


def connect(model: Model) -> tuple[Callable[..., sdk.BaseChatClient], dict[str, Any]]:
    """A factory for the SDK's client, and the agent's `default_options`. `configure` may change the client."""
    settings = params.common(model)
    if model.format == "anthropic":
        from agent_framework_anthropic import AnthropicBedrockClient, AnthropicClient

        # The SDK drops the sampling options, with a warning. The gateway adds them.
        settings = {name: settings[name] for name in settings.keys() & {"max_tokens", "stop"}}
        kind = AnthropicBedrockClient if model.provider == "bedrock" else AnthropicClient
        return partial(kind, anthropic_client=clients.anthropic_client(model)), settings
    if model.format == "gemini":
        from agent_framework_gemini import GeminiChatClient

        return partial(GeminiChatClient, client=clients.gemini_client(model)), settings
    from agent_framework_openai import OpenAIChatClient, OpenAIChatCompletionClient

    client = clients.openai_client(model)
    settings.pop("top_k", None)  # OpenAI's client has no such argument
    if model.format == "openai-responses":
        return partial(OpenAIChatClient, async_client=client), settings | {"store": False}
    return partial(OpenAIChatCompletionClient, async_client=client, message_preparer=_joined), settings


def _joined(message: sdk.Message, sent: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Join a reply's text and its calls into one message. Older versions send them as two replies."""
    match sent:
        case [{"content": _} as text, {"tool_calls": _} as calls] if "tool_calls" not in text:
            return [text | calls]
    return sent


def build(root: Agent) -> sdk.Agent:
    client, settings = root.client
    options = root.options(
        client=client(model=root.model.name, function_invocation_configuration=dict(_LOOP)),
        name=root.name,
        description=root.description or None,
        instructions=root.instructions or None,
        tools=[_gated(tool) if tool.native else _Function(tool) for tool in root.tools],
        default_options=copy.deepcopy(settings),
        context_providers=[],
        middleware=[],
    )
    if root.is_guarded:  # the first middleware is outermost, and that of the last provider innermost
        options["middleware"] = [_AgentCheck(), _ChatCheck(), *(options.get("middleware") or ())]
        options["context_providers"] = [*(options.get("context_providers") or ()), _GateProvider(root)]
    return sdk.Agent(**options)


async def run(turn: Turn, native: sdk.Agent) -> str:
    messages = [part for message in turn.history for part in _messages(message, turn.model)]
    if turn.root.is_guarded:  # in a stream, middleware would return before `context.result` has the reply
        async with AsyncExitStack() as stack:
            stack.push_async_exit(native)  # it connects to MCP servers as it runs
            response = await native.run(messages)
    else:
        response = await native.run(messages, stream=True).get_final_response()
    if response is None:  # middleware withheld it
        return ""
    if response.user_input_requests:
        raise RuntimeError("the agent paused for a person, and cannot be resumed here; `approval:` waits for one")
    # `response.text` would include what was said before each call.
    last = list(takewhile(lambda message: message.role != "tool", reversed(response.messages)))
    return "".join(message.text for message in reversed(last))


def tool_object(given: Any) -> ToolObject | None:
    if not isinstance(given, sdk.FunctionTool):
        return None

    async def call(arguments: dict[str, Any]) -> Any:
        return _text(await given.invoke(arguments=arguments))

    return ToolObject(given, given.description, given.parameters(), call)


class _Function(sdk.FunctionTool):
    is_gated = True

    def __init__(self, tool: Tool) -> None:
        async def call(**arguments: Any) -> str:
            return _result(tool.agent.model, await tool.call(arguments, _invocation.get()[1]))

        super().__init__(name=tool.name, description=tool.description, func=call, input_model=tool.parameters)

    def parameters(self) -> Any:
        """Give the SDK no schema to validate against during a call, since the function checks its own arguments.

        The SDK would refuse some valid arguments, and its refusal would not be journalled.
        """
        return {} if _invocation.get()[0] is self else super().parameters()

    async def invoke(self, *, tool_call_id: str | None = None, **call: Any) -> Any:
        token = _invocation.set((self, tool_call_id))
        try:
            return await super().invoke(tool_call_id=tool_call_id, **call)
        finally:
            _invocation.reset(token)


def _gated(tool: Tool) -> sdk.FunctionTool:
    """A copy of the SDK's own tool, which passes the gate even if `configure` gives it to another agent."""
    native = copy.copy(tool.native)
    tool.known_as(native.name)

    async def invoke(*, arguments: Any = None, tool_call_id: str | None = None, **rest: Any) -> Any:
        run = partial(sdk_invoke, arguments=arguments, tool_call_id=tool_call_id, **rest)
        return await _through_gate(tool.agent, tool.name, tool_call_id, arguments, run)

    sdk_invoke, native.invoke, native.is_gated = native.invoke, invoke, True
    return native


async def _through_gate(
    agent: Agent, name: str, call_id: str | None, arguments: Any, run: Callable[[], Awaitable[Any]]
) -> Any:
    gated = await agent.gate(name, call_id, arguments)
    return await gated.run(run, sdk.FunctionTool.parse_result, content=_text, passes=_SIGNALS)


class _GateProvider(sdk.ContextProvider):
    """Gates the tools that `configure`, middleware, other providers and MCP servers add."""

    def __init__(self, agent: Agent) -> None:
        super().__init__("commonadk-gate")
        self._agent = agent

    async def before_run(self, *, context: Any, **_: Any) -> None:
        async def gate(call: Any, call_next: Callable[[], Awaitable[None]]) -> None:
            async def run() -> Any:
                await call_next()
                return call.result

            if getattr(call.function, "is_gated", False):
                return await call_next()
            name, call_id = call.function.name, call.metadata.get("call_id")
            call.result = await _through_gate(self._agent, name, call_id, call.arguments, run)
            return None

        context.extend_middleware(self.source_id, [sdk.function_middleware(gate)])


class _NoStreamHooks:
    """Refuses stream hooks when the agent does not stream. Such a guardrail would otherwise be skipped silently."""

    async def process(self, context: Any, call_next: Callable[[], Awaitable[None]]) -> None:
        try:
            await call_next()
        finally:
            for name, hooks in vars(context).items():
                if name.startswith(_STREAM_HOOKS) and hooks and not context.stream:
                    raise BadOptions(f"middleware set `{name}`, but the agent does not stream; use `context.result`")


class _AgentCheck(_NoStreamHooks, sdk.AgentMiddleware):
    pass


class _ChatCheck(_NoStreamHooks, sdk.ChatMiddleware):
    pass


def _text(result: Any) -> Any:
    if isinstance(result, list) and all(isinstance(part, sdk.Content) for part in result):
        return "\n".join(part.text or "" if part.type == "text" else f"[{part.type}]" for part in result)
    return result


def _result(model: Model, text: str) -> str:
    """Format a result. For Gemini the SDK parses only what looks like a JSON object, so other text stays as it is."""
    return as_result(model, text) if text.lstrip().startswith("{") else text


def _messages(message: Message, model: Model) -> Iterator[sdk.Message]:
    text = [sdk.Content.from_text(message.text)] if message.text else []
    calls = [
        sdk.Content.from_function_call(c.id, c.name, arguments=c.arguments_json.strip() or "{}") for c in message.calls
    ]
    yield sdk.Message(message.role, [*text, *calls])
    if message.calls:
        results = [sdk.Content.from_function_result(c.id, result=_result(model, c.result)) for c in message.calls]
        yield sdk.Message("tool", results)
