"""The same turn on each SDK alone, as its own docs would have it. What can be built once is built once.

Each function returns another, which streams the text of one turn.
"""

import asyncio
import itertools
import logging
import os
import sys
from functools import partial

from orders import repeat, serve

RUNTIME, MODEL = sys.argv[1:]
SKILL = "Add numbers."


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def agent_framework():
    from agent_framework import Agent
    from agent_framework_openai import OpenAIChatCompletionClient

    agent = Agent(client=OpenAIChatCompletionClient(model=MODEL), instructions=SKILL, tools=[add])
    return lambda prompt: (update.text async for update in agent.run(prompt, stream=True))


def autogen():
    from autogen_agentchat.agents import AssistantAgent
    from autogen_agentchat.messages import ModelClientStreamingChunkEvent
    from autogen_core import CancellationToken
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    client = OpenAIChatCompletionClient(model=MODEL, stream_options={"include_usage": True})
    settings = {"system_message": SKILL, "model_client_stream": True, "max_tool_iterations": 10}
    agent = AssistantAgent("adder", client, tools=[add], **settings)

    async def turn(prompt):
        await agent.on_reset(CancellationToken())
        async for event in agent.run_stream(task=prompt):
            if isinstance(event, ModelClientStreamingChunkEvent):
                yield event.content

    return turn


def claude():
    from claude_agent_sdk import ClaudeAgentOptions, StreamEvent, create_sdk_mcp_server, query, tool

    @tool("add", add.__doc__, {"a": int, "b": int})
    async def adding(arguments):
        return {"content": [{"type": "text", "text": str(add(**arguments))}]}

    options = ClaudeAgentOptions(
        model=MODEL,
        system_prompt=SKILL,
        tools=[],
        mcp_servers={"agent": create_sdk_mcp_server("agent", tools=[adding])},
        allowed_tools=["mcp__agent__add"],
        include_partial_messages=True,
        setting_sources=[],
        cwd=os.environ["HOME"],
        extra_args={"no-session-persistence": None},
        env={"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
    )

    async def turn(prompt):
        async for message in query(prompt=prompt, options=options):
            if isinstance(message, StreamEvent):
                yield message.event.get("delta", {}).get("text", "")

    return turn


def crewai():
    from crewai import LLM, Agent
    from crewai.events import LLMStreamChunkEvent, crewai_event_bus
    from crewai.events.utils.console_formatter import set_suppress_console_output
    from crewai.tools import tool

    set_suppress_console_output(True)
    logging.disable(logging.WARNING)
    llm, pieces = LLM(f"openai/{MODEL}", stream=True), []
    agent = Agent(role="adder", goal=SKILL, backstory="", llm=llm, tools=[tool(add)])
    crewai_event_bus.on(LLMStreamChunkEvent)(lambda _, event: event.tool_call or pieces.append(event.chunk))

    async def turn(prompt):
        pieces.clear()
        await agent.kickoff_async(prompt)
        yield "".join(pieces)

    return turn


def deepagents():
    """With its file tools and its subagent. As in a worker, it moves no text into files and summarises none."""
    from deepagents import FilesystemMiddleware, create_deep_agent
    from langchain.agents.middleware import AgentMiddleware

    files = FilesystemMiddleware(tool_token_limit_before_evict=None, human_message_token_limit_before_evict=None)
    inert = type("SummarizationMiddleware", (AgentMiddleware,), {})()
    return langgraph(partial(create_deep_agent, middleware=[files, inert]))


def google_adk():
    from google.adk.agents import LlmAgent, RunConfig
    from google.adk.agents.run_config import StreamingMode
    from google.adk.models import Gemini
    from google.adk.runners import InMemoryRunner
    from google.genai import types

    runner = InMemoryRunner(LlmAgent(name="adder", model=Gemini(model=MODEL), instruction=SKILL, tools=[add]))
    config, numbers = RunConfig(streaming_mode=StreamingMode.SSE), itertools.count()

    async def turn(prompt):
        session = {"user_id": "user", "session_id": str(next(numbers))}
        await runner.session_service.create_session(app_name=runner.app_name, **session)
        message = types.Content(role="user", parts=[types.Part(text=prompt)])
        async for event in runner.run_async(**session, new_message=message, run_config=config):
            if event.partial:
                yield "".join(part.text or "" for part in event.content.parts)

    return turn


def langgraph(create=None):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    graph = (create or create_agent)(ChatOpenAI(model=MODEL, stream_usage=True), [add], system_prompt=SKILL)

    async def turn(prompt):
        async for message, _ in graph.astream({"messages": [("user", prompt)]}, stream_mode="messages"):
            if message.type != "tool":
                yield message.text

    return turn


def openai():
    from agents import Agent, Runner, function_tool

    agent = Agent(name="adder", instructions=SKILL, model=MODEL, tools=[function_tool(add)])

    async def turn(prompt):
        async for event in Runner.run_streamed(agent, prompt).stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                yield event.data.delta

    return turn


def pydantic_ai():
    import pydantic_ai

    pydantic_ai.BANNER_ENABLED = False
    agent = pydantic_ai.Agent(f"openai-chat:{MODEL}", instructions=SKILL, tools=[add])

    async def turn(prompt):
        async with agent.run_stream(prompt) as result:
            async for text in result.stream_text(delta=True, debounce_by=None):
                yield text

    return turn


def strands():
    from openai import AsyncOpenAI
    from strands import Agent, tool
    from strands.models.openai import OpenAIModel

    model = OpenAIModel(client=AsyncOpenAI(), model_id=MODEL)
    agent = Agent(model=model, system_prompt=SKILL, tools=[tool(add)], callback_handler=None)

    async def turn(prompt):
        agent.messages.clear()
        async for event in agent.stream_async(prompt):
            yield event.get("data", "")

    return turn


async def run(turn, prompt, expect, count):
    async def once():
        said = "".join([text async for text in turn(prompt)])
        assert said == expect, said

    await repeat(once, count)


asyncio.run(serve(partial(run, globals()[RUNTIME.replace("-", "_")]())))
