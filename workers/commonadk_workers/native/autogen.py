"""An `AssistantAgent`, or a `Swarm` if the root hands off. Any graph can be built, and no edge is coarsened.

A delegate is a tool that streams like `AgentTool`, but makes a new agent or swarm for each call.
"""

import asyncio
import itertools
import logging
import uuid
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.base import Handoff, Response, TaskResult
from autogen_agentchat.conditions import FunctionalTermination
from autogen_agentchat.messages import HandoffMessage, TextMessage
from autogen_agentchat.teams import Swarm
from autogen_core import CancellationToken
from autogen_core.models import ChatCompletionClient, UserMessage
from autogen_core.tools import BaseStreamTool, BaseTool, StaticStreamWorkbench, TextResultContent, ToolResult
from pydantic import BaseModel

from ..failures import describe
from ..history import UNSIGNED
from ..providers import anthropic_messages, chat_reply, openai_chat
from ..runtimes.autogen import MODEL_INFO
from .graph import Agent, Link, Tool

_Clients = Mapping[Agent, ChatCompletionClient]

# A swarm logs a traceback for each failure and cancellation, both of which the caller of `run` reports itself.
_driven = ContextVar("driven", default=False)
logging.getLogger("autogen_core").addFilter(lambda record: not (record.exc_info and _driven.get()))


def build(root: Agent) -> AssistantAgent | Swarm:
    root.expect_shared_calls()
    return _fresh(root, {a: (_anthropic if a.model.provider == "anthropic" else _chat)(a) for a in root.reachable()})


async def run(native: AssistantAgent | Swarm, prompt: str) -> str:
    token = CancellationToken()
    _driven.set(True)
    try:  # a swarm whose task is cancelled runs to its end, so only the token may stop it
        return str((await asyncio.shield(native.run(task=prompt, cancellation_token=token))).messages[-1].content)
    finally:
        token.cancel()


def _fresh(root: Agent, clients: _Clients, nested: Iterator[int] | None = None) -> AssistantAgent | Swarm:
    """`nested` counts the delegations within the outermost one."""
    members = [_Assistant(agent, clients, nested) for agent in root.reachable(lambda agent: agent.handoffs)]
    if not root.handoffs:
        return members[0]
    answered = FunctionalTermination(lambda new: isinstance(new[-1], TextMessage) and new[-1].source != "user")
    return _Swarm(members, termination_condition=answered, max_turns=root.max_model_calls + 1)


class _Assistant(AssistantAgent):
    def __init__(self, agent: Agent, clients: _Clients, nested: Iterator[int] | None) -> None:
        self.failure: Exception | None = None
        self._links = {link.to.identifier: link for link in agent.handoffs}
        tools = [*map(_Function, agent.tools), *(_Delegate(link, clients, nested) for link in agent.delegates)]
        super().__init__(
            agent.identifier,
            clients[agent],
            description=agent.description,
            system_message=agent.instructions or None,
            workbench=_Workbench(tools),
            handoffs=[  # named afterwards, since the constructor refuses a hyphen
                Handoff(target=target, description=link.description).model_copy(update={"name": link.name})
                for target, link in self._links.items()
            ],
            max_tool_iterations=agent.max_model_calls,
            reflect_on_tool_use=True,  # or at that limit a tool's result would become the answer
        )

    async def on_messages_stream(self, messages: Any, cancellation_token: Any) -> AsyncGenerator[Any, None]:
        self.failure = None
        try:
            async for event in super().on_messages_stream(messages, cancellation_token):
                if isinstance(event, Response) and isinstance(handoff := event.chat_message, HandoffMessage):
                    # AutoGen passes on only the last step's calls, which are the last two messages.
                    earlier = reversed((await self.model_context.get_messages())[:-2])
                    handoff.context[:0] = [*itertools.takewhile(lambda m: type(m) is not UserMessage, earlier)][::-1]
                    self._links[handoff.target].taken()
                yield event
        except Exception as error:
            self.failure = error
            raise


class _Swarm(Swarm):
    async def run_stream(self, **arguments: Any) -> AsyncGenerator[Any, None]:
        if not self._is_running:
            self._output_message_queue._loop = None  # or it runs only on the event loop of its first run
        try:
            async with aclosing(super().run_stream(**arguments)) as events:
                async for event in events:
                    if isinstance(event, TaskResult) and isinstance(event.messages[-1], HandoffMessage):
                        raise RuntimeError(f"the agents kept handing off, and gave no answer: {event.stop_reason}")
                    yield event
        except RuntimeError as error:  # which has only the text of its cause
            raise error from next((member.failure for member in self._participants if member.failure), None)


class _Workbench(StaticStreamWorkbench):
    async def call_tool_stream(self, name: str, *more: Any, **named: Any) -> AsyncGenerator[Any, None]:
        try:
            async for event in super().call_tool_stream(name, *more, **named):
                yield event
        except asyncio.CancelledError:  # the agent would wait for ever; this way it stops at its next model call
            yield ToolResult(name=name, result=[TextResultContent(content="Error: cancelled")], is_error=True)


class _Function(BaseTool):
    def __init__(self, tool: Tool) -> None:
        super().__init__(BaseModel, str, tool.name, tool.description)
        self._tool = tool

    @property
    def schema(self) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "parameters": self._tool.parameters}

    async def run_json(self, args: Any, cancellation_token: CancellationToken, call_id: str | None = None) -> str:
        return await self._tool.call(args)

    async def run(self, args: BaseModel, cancellation_token: CancellationToken) -> str:
        return await self._tool.call(args.model_dump_json())


class _Task(BaseModel):
    message: str


class _Delegate(BaseStreamTool):
    def __init__(self, link: Link, clients: _Clients, nested: Iterator[int] | None) -> None:
        super().__init__(_Task, str, link.name, link.description)
        self._link, self._clients, self._nested = link, clients, nested

    @property
    def schema(self) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "parameters": self._link.parameters}

    async def run(self, args: _Task, cancellation_token: CancellationToken) -> str:
        return str([event async for event in self.run_stream(args, cancellation_token)][-1])

    async def run_stream(self, args: _Task, cancellation_token: CancellationToken) -> AsyncGenerator[Any, None]:
        link, nested = self._link, self._nested or itertools.count()
        if next(nested) > link.to.max_model_calls:  # nothing in AutoGen would end a cycle
            raise RuntimeError("Error: too many nested delegations")
        native = _fresh(link.to, self._clients, nested)
        link.taken()
        try:
            async for event in native.run_stream(task=args.message, cancellation_token=cancellation_token):
                if isinstance(event, TaskResult):
                    answer = event.messages[-1].content
                elif event.source != "user" and not isinstance(event, HandoffMessage):  # a swarm would follow it
                    yield event
        except Exception as error:
            link.returned(args.message, result := f"Error: {describe(error).message}", failed=True)
            raise RuntimeError(result) from error
        link.returned(args.message, answer)
        yield answer


def _chat(agent: Agent) -> ChatCompletionClient:
    """Also for Gemini, since AutoGen has no client for its own format."""
    from autogen_ext.models.openai import BaseOpenAIChatCompletionClient

    client = openai_chat.native_client(agent.model)
    create, handoffs = client.chat.completions.create, {link.name for link in agent.handoffs}
    replies: dict[str, Any] = {}  # by call id: AutoGen drops what the provider wants back

    async def ask(**request: Any) -> Any:
        for message in (message for message in request["messages"] if message.get("tool_calls")):
            first = message["tool_calls"][0]  # Gemini signs only the first of parallel calls
            if agent.model.provider == "gemini":
                first["extra_content"] = {"google": {"thought_signature": UNSIGNED}}
            if own := replies.get(first["id"]):
                first.update(own.tool_calls[0].model_dump(include={"extra_content"}))
                message.update(own.model_dump(include={"reasoning_content"}))
        await agent.before_model()
        reply = await create(**request)
        said = reply.choices[0].message
        for call in said.tool_calls or ():
            call.id = call.id or f"call_{uuid.uuid4().hex}"
            if call.function.name in handoffs or not call.function.arguments:  # a handoff with `null` hangs AutoGen
                call.function.arguments = "{}"
            replies[call.id] = said
        usage = chat_reply.usage_of(reply.usage and reply.usage.model_dump())
        agent.replied(said.content or "", usage, reply.choices[0].finish_reason)
        return reply

    client.chat.completions.create = ask
    values = {"model": agent.model.name, **openai_chat.native_params(agent.model)}
    native = BaseOpenAIChatCompletionClient(
        client, create_args=values, model_info=MODEL_INFO, include_name_in_message=False
    )
    native._resolved_model = None  # or it warns whenever the reply names another snapshot than its own table does
    return native


def _anthropic(agent: Agent) -> ChatCompletionClient:
    from autogen_ext.models.anthropic import BaseAnthropicChatCompletionClient

    client, params = anthropic_messages.native_client(agent.model), anthropic_messages.params(agent.model)
    create, schemas = client.messages.create, {tool.name: tool.parameters for tool in agent.tools}
    thinking: dict[str, list[Any]] = {}  # by call id: AutoGen would turn it into text, without its signature

    async def ask(**request: Any) -> Any:
        if "temperature" not in params:  # AutoGen adds one, which newer models refuse beside `top_p`
            del request["temperature"]
        for tool in request.get("tools", ()):  # AutoGen drops `$defs`
            tool["input_schema"] = schemas.get(tool["name"], tool["input_schema"])
        for message in request["messages"]:
            if message["role"] == "assistant" and isinstance(blocks := message["content"], list):
                blocks[:0] = thinking.get(blocks[-1].id, ())
        await agent.before_model()
        reply = await create(**request)
        thought = [block for block in reply.content if block.type in ("thinking", "redacted_thinking")]
        thinking.update((block.id, thought) for block in reply.content if block.type == "tool_use")
        reply.content = [block for block in reply.content if block not in thought]
        text = "".join(block.text for block in reply.content if block.type == "text")
        agent.replied(text, anthropic_messages.usage_of(reply.usage.model_dump()), reply.stop_reason)
        return reply

    client.messages.create = ask
    values = {"model": agent.model.name, **params}
    return BaseAnthropicChatCompletionClient(client, create_args=values, model_info=MODEL_INFO)
