"""LangGraph, through LangChain's `create_agent`."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage
from langchain_core.tools import StructuredTool

from commonadk_protocol.messages import Model

from ..history import Message
from ..providers import anthropic_messages, gemini, openai_chat, openai_responses
from ..turn import Turn, current_turn

Offers = tuple[tuple[str, str], ...]
"""Each tool's name and description."""

_KEPT_GRAPHS = 256


class Connection:
    def __init__(self, model: BaseChatModel) -> None:
        self.model = model
        # Compiling a graph costs as much as running it. Those of ordinary turns hold no state, and so are shared.
        self.graph = lru_cache(_KEPT_GRAPHS)(self._graph)

    def options(self, instructions: str, tools: Offers) -> dict[str, Any]:
        made = [_as_tool(*offer) for offer in tools]
        return {"model": self.model, "tools": made, "system_prompt": instructions or None, "middleware": []}

    def _graph(self, create: Callable[..., Any], instructions: str, tools: Offers) -> Any:
        return create(**self.options(instructions, tools))


def connect(model: Model) -> Connection:
    build = {"anthropic": _anthropic, "gemini": _gemini}.get(model.provider, _openai)
    return Connection(build(model, model=model.name, api_key="unused", streaming=True))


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


async def run(turn: Turn, connection: Connection) -> Any:
    return await run_graph(turn, connection, create_agent)


async def run_graph(turn: Turn, connection: Connection, create: Callable[..., Any]) -> Any:
    """`create` takes the arguments of `create_agent`."""
    tools = tuple((tool.name, tool.description) for tool in turn.tools)
    if turn.is_adjusted:
        agent = create(**await turn.options(**connection.options(turn.instructions, tools)))
    else:
        agent = connection.graph(create, turn.instructions, tools)
    messages = [m for message in turn.history for m in _messages(turn, message)]
    state = await agent.ainvoke({"messages": messages}, {"recursion_limit": 2**31})  # the run's own limit applies
    if "__interrupt__" in state:
        raise RuntimeError("the graph was interrupted, and cannot be resumed here; `approval:` waits for a person")
    return state.get("structured_response") or str(state["messages"][-1].text)


class _Tool(StructuredTool):
    """Takes the whole call. A function would get no id, and would lose arguments named `config` or `self`."""

    async def ainvoke(self, input: Any, config: Any = None, **_: Any) -> Any:
        return await self.coroutine(input)


def _as_tool(name: str, description: str) -> _Tool:
    async def answer(call: ToolCall) -> ToolMessage:
        turn = current_turn.get()
        return _result(turn, name, call["id"], await turn.call(name, call["id"], call["args"]))

    # The model gets the turn's own schemas. LangChain's copies stay empty, as it refuses some valid ones.
    schema = {"type": "object", "properties": {}}
    return _Tool(name=name, description=description, args_schema=schema, coroutine=answer)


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
