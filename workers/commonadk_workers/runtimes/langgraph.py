"""LangGraph, through LangChain's `create_agent`."""

from collections.abc import Iterator
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.tools import StructuredTool

from commonadk_protocol.messages import Model

from ..history import Message
from ..providers import anthropic_messages, gemini, openai_chat, openai_responses
from ..turn import Turn


def connect(model: Model) -> BaseChatModel:
    build = {"anthropic": _anthropic, "gemini": _gemini}.get(model.provider, _openai)
    return build(model, model=model.name, api_key="unused", streaming=True)


def _openai(spec: Model, **settings: Any) -> BaseChatModel:
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(
        **settings,
        async_client=openai_chat.client(spec).chat.completions,
        root_async_client=openai_responses.client(spec),
        client=object(),  # or it would build a sync client too
        use_responses_api=None if spec.provider == "openai" else False,  # None: for models that have no other API
        stream_chunk_timeout=None,  # the reply reaches it all at once, at the end
        http_socket_options=(),
    )


def _anthropic(spec: Model, **settings: Any) -> BaseChatModel:
    from langchain_anthropic import ChatAnthropic

    client = anthropic_messages.client(spec)

    class Parsed:
        def __init__(self, stream: Any) -> None:
            self.parse = lambda: stream

    class Relayed(ChatAnthropic):
        async def _acreate(self, payload: dict[str, Any]) -> Parsed:  # its own asks for the raw response
            return Parsed(await client.messages.create(**payload))

    return Relayed(**settings, stream_chunk_timeout=None)


def _gemini(spec: Model, **settings: Any) -> BaseChatModel:
    from langchain_google_genai import ChatGoogleGenerativeAI

    llm = ChatGoogleGenerativeAI(**settings, vertexai=False, use_interactions_api=False)
    llm.client = gemini.client(spec)
    return llm


async def run(turn: Turn, model: BaseChatModel) -> None:
    # The model gets the turn's own schemas. LangChain's copies stay empty, as it refuses some valid ones.
    schema = {"type": "object", "properties": {}}
    tools = [StructuredTool(name=t.name, description=t.description, args_schema=schema) for t in turn.tools]
    agent = create_agent(model, tools, system_prompt=turn.instructions or None, middleware=[_RunCalls(turn)])
    messages = [m for message in turn.history for m in _messages(turn, message)]
    await agent.ainvoke({"messages": messages}, {"recursion_limit": 2**31})  # the run's own limit applies


class _RunCalls(AgentMiddleware):
    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    async def awrap_tool_call(self, request: Any, handler: Any) -> ToolMessage:
        name, call_id = request.tool_call["name"], request.tool_call["id"]
        return _result(self._turn, name, call_id, await self._turn.call(name, call_id))


def _result(turn: Turn, name: str, call_id: str, text: str) -> ToolMessage:
    content = gemini.as_result(text) if turn.model.provider == "gemini" else text
    return ToolMessage(content, tool_call_id=call_id, name=name)


def _messages(turn: Turn, message: Message) -> Iterator[BaseMessage]:
    if message.role == "user":
        yield HumanMessage(message.text)
        return
    yield AIMessage(message.text, tool_calls=[{"id": c.id, "name": c.name, "args": c.arguments} for c in message.calls])
    for call in message.calls:
        yield _result(turn, call.name, call.id, call.result)
