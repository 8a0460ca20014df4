"""LangGraph, through LangChain's `create_agent`."""

from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.tools import StructuredTool

from commonadk_protocol.messages import Model

from ..history import Message
from ..providers import RETRIES, anthropic_messages, api_key, gemini, lite, openai_chat
from ..turn import ModelCall, Turn


def connect(model: Model) -> BaseChatModel:
    if model.provider == "litellm":
        name, arguments = lite.prepare(model)
        from langchain_litellm import ChatLiteLLM

        options = {"stream_options": {"include_usage": True}, **arguments}
        return ChatLiteLLM(model=name, streaming=True, max_retries=1, model_kwargs=options)
    common = {"model": model.name, "api_key": api_key(model), "streaming": True, "max_retries": RETRIES}
    if model.base_url:
        common["base_url"] = model.base_url
    if model.provider == "anthropic":
        from langchain_anthropic import ChatAnthropic

        params = anthropic_messages.params(model)
        return ChatAnthropic(**common, **params.pop("extra_body"), **params)
    if model.provider == "gemini":
        from langchain_google_genai import ChatGoogleGenerativeAI

        common["max_retries"] = RETRIES + 1  # this one counts attempts
        return ChatGoogleGenerativeAI(**common, vertexai=False, **{"temperature": None, **gemini.params(model)})
    from langchain_openai import ChatOpenAI

    params = openai_chat.params(model)
    if model.provider == "compatible":
        common["use_responses_api"] = False
        if "max_tokens" in params:  # ChatOpenAI would rename it to what only OpenAI is sure to know
            params["extra_body"] = {**params.get("extra_body", {}), "max_tokens": params.pop("max_tokens")}
    # With LangChain's own socket options, proxy variables would be ignored.
    http = {"http_async_client": openai_chat.http_client(), "http_socket_options": ()}
    return ChatOpenAI(**common, **params, **http, stream_usage=True)


async def run(turn: Turn, model: BaseChatModel) -> None:
    tools = [StructuredTool(name=t.name, description=t.description, args_schema=t.parameters) for t in turn.tools]
    agent = create_agent(model, tools, system_prompt=turn.instructions or None, middleware=[_Middleware(turn)])
    messages = [m for message in turn.history for m in _messages(message)]
    await agent.ainvoke({"messages": messages}, {"callbacks": [_Stream(turn)], "recursion_limit": 2**31})


class _Middleware(AgentMiddleware):
    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        await self._turn.before_model()
        response = await handler(request.override(tools=_declarations(self._turn)))
        await self._turn.stop_unless_runnable()
        return response

    async def awrap_tool_call(self, request: Any, handler: Any) -> ToolMessage:
        call = request.tool_call
        result = await self._turn.call(call["name"], call["id"])
        return ToolMessage(result, tool_call_id=call["id"], name=call["name"])


def _declarations(turn: Turn) -> list[Any]:
    """In the provider's own form, which LangChain leaves alone. From its own it drops parts of a schema."""
    if turn.model.provider == "anthropic":
        return anthropic_messages.tools(turn.tools)
    if turn.model.provider == "gemini" and turn.tools:
        return [{"function_declarations": gemini.declarations(turn.tools)}]
    return openai_chat.tools(turn.tools)


class _Stream(AsyncCallbackHandler):
    run_inline = True
    raise_error = True

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._pieces: list[Any] = []

    async def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        self._turn.stream(str(chunk.message.text))
        self._pieces += chunk.message.tool_call_chunks

    async def on_llm_end(self, response: Any, **_: Any) -> None:
        # The message's own `tool_calls` will not do: LangChain completes arguments that were cut short.
        calls: dict[Any, ModelCall] = {}
        for position, piece in enumerate(self._pieces):
            key = piece["index"] if piece["index"] is not None else f"whole {position}"
            call = calls.setdefault(key, ModelCall(piece["id"], piece["name"] or "", ""))
            call.arguments = call.arguments_json + (piece["args"] or "")
        self._pieces.clear()
        message = response.generations[0][0].message
        usage, facts = message.usage_metadata or {}, message.response_metadata
        reason = facts.get("finish_reason") or facts.get("stop_reason")
        self._turn.replied(calls.values(), usage.get("input_tokens"), usage.get("output_tokens"), reason)


def _messages(message: Message) -> Iterator[BaseMessage]:
    if message.role == "user":
        yield HumanMessage(message.text)
        return
    yield AIMessage(message.text, tool_calls=[{"id": c.id, "name": c.name, "args": c.arguments} for c in message.calls])
    for call in message.calls:
        yield ToolMessage(call.result, tool_call_id=call.id, name=call.name)
