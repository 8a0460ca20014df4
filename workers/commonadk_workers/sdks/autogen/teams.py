"""Agents and swarms. A delegate is a tool that streams like `AgentTool`, but builds a new agent for each call."""

import asyncio
import dataclasses
import itertools
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from functools import partial
from typing import Any

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.base import Handoff, Response, TaskResult
from autogen_agentchat.conditions import FunctionalTermination
from autogen_agentchat.messages import BaseChatMessage, HandoffMessage
from autogen_agentchat.teams import Swarm
from autogen_core import CancellationToken, FunctionCall
from autogen_core.model_context import UnboundedChatCompletionContext
from autogen_core.models import UserMessage
from autogen_core.tools import BaseStreamTool
from pydantic import BaseModel

from commonadk_workers.agent import Agent, Link
from commonadk_workers.failures import describe

from .tools import Journalled, Workbenches, behind_gate, executed, of_project


def team_of(root: Agent, nested: Iterator[int] | None = None) -> "Assistant | Team":
    """`nested` counts the delegations within the outermost one."""
    members = [Assistant(agent, nested) for agent in root.reachable(lambda agent: agent.handoffs)]
    return Team(members, root.max_model_calls + 1) if root.handoffs else members[0]


class Assistant(AssistantAgent):
    def __init__(self, agent: Agent, nested: Iterator[int] | None) -> None:
        self.failure: Exception | None = None
        links = {link.to.identifier: link for link in agent.handoffs}
        options = agent.options(
            name=agent.identifier,
            model_client=agent.client(),
            description=agent.description,
            system_message=agent.instructions or None,
            tools=[*map(of_project, agent.tools), *(_Delegate(link, nested) for link in agent.delegates)],
            handoffs=[  # named afterwards, since the constructor refuses a hyphen
                Handoff(target=target, description=link.description).model_copy(update={"name": link.name})
                for target, link in links.items()
            ],
            model_context=UnboundedChatCompletionContext(),
            model_client_stream=agent.is_in_run,  # AutoGen misreads the streamed calls of some servers
            max_tool_iterations=agent.max_model_calls,
            reflect_on_tool_use=None if agent.is_in_run else True,  # or at that limit a result would be the answer
        )
        options["tools"] = [behind_gate(tool, agent) for tool in options.get("tools") or ()] or None
        options["handoffs"] = options.get("handoffs") or None
        if agent.is_in_run and options.get("workbench") is not None:
            options["workbench"] = Workbenches(options["workbench"], agent)
        super().__init__(**options)
        self._destinations = set(links)

    async def on_messages_stream(self, messages: Any, cancellation_token: Any) -> AsyncGenerator[Any, None]:
        self.failure, earlier_turns = None, len(await self.model_context.get_messages())
        try:
            async for event in super().on_messages_stream(messages, cancellation_token):
                handoff = event.chat_message if isinstance(event, Response) else None
                if isinstance(handoff, HandoffMessage) and handoff.target in self._destinations:
                    # AutoGen passes on only the last step's calls, which are the last two messages.
                    earlier = reversed((await self.model_context.get_messages())[earlier_turns:-2])
                    handoff.context[:0] = [*itertools.takewhile(lambda m: type(m) is not UserMessage, earlier)][::-1]
                yield event
        except Exception as error:
            self.failure = error
            raise

    @staticmethod
    async def _execute_tool_call(tool_call: FunctionCall, workbench: Any, handoff_tools: Any, **rest: Any) -> Any:
        """Turn any exception into an error result, by overriding a private method.

        The agent waits for ever if this method raises, which a workbench, a handoff or a cancellation can cause.
        """
        is_handoff = any(tool.name == tool_call.name for tool in handoff_tools)
        if is_handoff or not tool_call.arguments.strip():
            tool_call = dataclasses.replace(tool_call, arguments="{}")
        run = partial(AssistantAgent._execute_tool_call, tool_call, workbench, handoff_tools, **rest)
        is_gated_here = isinstance(workbench, Workbenches) and not is_handoff
        try:
            return await (workbench.execute(tool_call, run) if is_gated_here else run())
        except (Exception, asyncio.CancelledError) as error:  # if cancelled, the agent stops at its next model call
            return executed(tool_call, f"Error: {describe(error).message}", is_error=True)


class Team(Swarm):
    def __init__(self, members: list[Assistant], max_turns: int) -> None:
        def has_answered(new: Any) -> bool:
            last = new[-1]
            return isinstance(last, BaseChatMessage) and not isinstance(last, HandoffMessage) and last.source != "user"

        super().__init__(members, termination_condition=FunctionalTermination(has_answered), max_turns=max_turns)
        self.members = members

    async def run_stream(self, **arguments: Any) -> AsyncGenerator[Any, None]:
        if not self._is_running:  # private, but otherwise the team runs only on the event loop of its first run
            self._output_message_queue._loop = None
        try:
            async with aclosing(super().run_stream(**arguments)) as events:
                async for event in events:
                    if isinstance(event, TaskResult) and isinstance(event.messages[-1], HandoffMessage):
                        raise RuntimeError(f"the agents kept handing off, and gave no answer: {event.stop_reason}")
                    yield event
        except RuntimeError as error:  # AutoGen's error has only the text of its cause
            raise error from next((member.failure for member in self.members if member.failure), None)


class _Task(BaseModel):
    message: str


class _Delegate(Journalled, BaseStreamTool):
    def __init__(self, link: Link, nested: Iterator[int] | None) -> None:
        super().__init__(link, _Task)
        self._link, self._nested = link, nested

    async def run(self, args: Any, cancellation_token: CancellationToken) -> str:
        return str([event async for event in self.run_stream(args, cancellation_token)][-1])

    async def run_stream(self, args: _Task, cancellation_token: CancellationToken) -> AsyncGenerator[Any, None]:
        link, nested = self._link, self._nested or itertools.count()
        if next(nested) > link.to.max_model_calls:  # nothing in AutoGen would end a cycle
            raise RuntimeError("Error: too many nested delegations")
        gated, message = await link.delegate(args.model_dump())
        if gated.result is None:
            with gated.running():
                native = await asyncio.to_thread(team_of, link.to, nested)  # `configure` may block
                async for event in native.run_stream(task=message, cancellation_token=cancellation_token):
                    if isinstance(event, TaskResult):
                        gated.returned(event.messages[-1].to_text())
                    elif event.source != "user" and not isinstance(event, HandoffMessage):  # swarms obey handoffs
                        yield event
        yield gated.result
