"""Microsoft's Agent Framework."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack
from contextvars import ContextVar
from functools import partial
from itertools import takewhile
from typing import Any

from agent_framework import Agent, AgentMiddleware, BaseChatClient, ChatMiddleware, Content, FunctionTool
from agent_framework import Message as SdkMessage
from agent_framework.exceptions import ResponseInvalidatedException

from commonadk_protocol.messages import Model

from ..adjusted import BadOptions
from ..history import Message
from ..providers import anthropic_messages, gemini, openai_chat
from ..turn import Tool, Turn, current_turn

Connection = Callable[..., BaseChatClient]
"""Makes the SDK's client. That holds the loop's limits and middleware, so turns cannot share one."""

_NO_LIMITS = {"max_iterations": 2**31, "max_consecutive_errors_per_request": 2**31}  # the run's own apply
_STREAM_HOOKS = ("stream_transform_", "stream_update_", "stream_result_")

_call_id: ContextVar[str | None] = ContextVar("call_id", default=None)


def connect(model: Model) -> Connection:
    build = {"anthropic": _anthropic, "gemini": _gemini}.get(model.provider, _openai)
    return partial(build(model), model=model.name, function_invocation_configuration=_NO_LIMITS)


def _openai(model: Model) -> Connection:
    from agent_framework_openai import OpenAIChatCompletionClient

    class Client(_Streamed, OpenAIChatCompletionClient):
        pass

    return partial(Client, async_client=openai_chat.client(model))


def _anthropic(model: Model) -> Connection:
    from agent_framework_anthropic import AnthropicClient

    class Client(_Streamed, AnthropicClient):
        _defaults = (("max_tokens", anthropic_messages.DEFAULT_MAX_TOKENS),)  # its own is 1,024

        def _prepare_message_for_anthropic(self, message: SdkMessage) -> Any:
            """A tool's result goes as a string, since Anthropic refuses a blank text block."""
            prepared = super()._prepare_message_for_anthropic(message)
            for block in prepared["content"]:
                match block:
                    case {"type": "tool_result", "content": [{"type": "text", "text": text}]}:
                        block["content"] = text
            return prepared

    return partial(Client, anthropic_client=anthropic_messages.client(model, beta=True))


def _gemini(model: Model) -> Connection:
    from agent_framework_gemini import GeminiChatClient

    class Client(_Streamed, GeminiChatClient):
        @staticmethod
        def _coerce_to_dict(value: Any) -> dict[str, Any]:
            return {"result": value}  # its own parses what looks like JSON, which changes 1.10 to 1.1

    return partial(Client, client=gemini.client(model))


class _Streamed:
    """Our clients only stream. The agent does not, as its middleware would then return before there is a reply."""

    _defaults: tuple[tuple[str, Any], ...] = ()

    def _inner_get_response(self, *, options: Mapping[str, Any], stream: bool = False, **request: Any) -> Any:
        options = {**dict(self._defaults), **options}
        reply = super()._inner_get_response(options=options, stream=True, **request)  # type: ignore[misc]
        return reply if stream else _whole(reply)


async def _whole(reply: Any) -> Any:
    try:
        return await reply.get_final_response()
    except ResponseInvalidatedException:  # it refuses even the whole calls of a reply that Anthropic cut short
        if (turn := current_turn.get()).is_adjusted:
            raise
        await turn.stop()


async def run(turn: Turn, connection: Connection) -> str:
    options = await turn.options(
        client=connection(),
        name=turn.agent,
        instructions=turn.instructions or None,
        tools=[_Tool(turn, tool) for tool in turn.tools],
        default_options={},
        context_providers=[],
        middleware=[],
    )
    if turn.is_adjusted:  # the first is outermost
        options["middleware"] = [_AgentCheck(), _ChatCheck(), *(options.get("middleware") or ())]
    async with AsyncExitStack() as stack:
        agent = stack.push_async_exit(Agent(**options))  # it connects to MCP servers as it runs
        response = await agent.run([m for message in turn.history for m in _messages(message)])
    if response is None:  # middleware withheld it
        return ""
    if response.user_input_requests:
        raise RuntimeError("the agent paused for a person, and cannot be resumed here; `approval:` waits for one")
    # `response.text` would include what was said before each call.
    last = list(takewhile(lambda message: message.role != "tool", reversed(response.messages)))
    return "".join(message.text for message in reversed(last))


class _Tool(FunctionTool):
    def __init__(self, turn: Turn, tool: Tool) -> None:
        async def call(**arguments: Any) -> str:
            return await turn.call(tool.name, _call_id.get(), arguments)

        # The model gets the turn's own schema. This one stays empty, or the SDK would refuse calls in its own words.
        schema = {"type": "object", "properties": {}}
        super().__init__(name=tool.name, description=tool.description, func=call, input_model=schema)

    async def invoke(self, *, tool_call_id: str | None = None, **call: Any) -> Any:
        _call_id.set(tool_call_id)  # the SDK does not pass it on to the function
        return await super().invoke(tool_call_id=tool_call_id, **call)


class _NoStreamHooks:
    """A guardrail that is written only for streaming would be left out in silence."""

    async def process(self, context: Any, call_next: Callable[[], Awaitable[None]]) -> None:
        try:
            await call_next()
        finally:
            for name, hooks in vars(context).items():
                if name.startswith(_STREAM_HOOKS) and hooks and not context.stream:
                    raise BadOptions(f"middleware set `{name}`, but the agent does not stream; use `context.result`")


class _AgentCheck(_NoStreamHooks, AgentMiddleware):
    pass


class _ChatCheck(_NoStreamHooks, ChatMiddleware):
    pass


def _messages(message: Message) -> Iterator[SdkMessage]:
    text = [Content.from_text(message.text)] if message.text else []
    calls = [
        Content.from_function_call(c.id, c.name, arguments=c.arguments_json.strip() or "{}") for c in message.calls
    ]
    yield SdkMessage(message.role, [*text, *calls])
    if message.calls:
        yield SdkMessage("tool", [Content.from_function_result(c.id, result=c.result) for c in message.calls])
