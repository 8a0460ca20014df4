"""Runs a turn on ADK's runner, in a session that holds the history."""

import logging
from collections.abc import Iterator
from contextlib import aclosing
from typing import Any

from google.adk.agents import RunConfig
from google.adk.agents.run_config import StreamingMode, ToolThreadPoolConfig
from google.adk.apps import App
from google.adk.events import Event
from google.adk.runners import InMemoryRunner
from google.genai import types

from commonadk_workers.agent import GraphTurn
from commonadk_workers.failures import BadOptions
from commonadk_workers.turns.history import Message

from .tools import unwrapped

# The gateway has seen these endings, and the coordinator judges them.
_EMPTY_OR_CUT = ("MODEL_RETURNED_NO_CONTENT", "MAX_TOKENS", "STOP")
_MAX_THREADS = 256

# Cancellation is how every handoff ends a turn, and ADK would warn of each.
logging.getLogger("google_adk.google.adk.runners").addFilter(lambda record: "was cancelled" not in str(record.msg))


async def run(turn: GraphTurn, app: App) -> Any:
    runner = InMemoryRunner(app=app)  # its services hold state, so turns do not share it
    session = await runner.session_service.create_session(app_name=app.name, user_id="user")
    contents = [content for message in turn.history for content in _contents(message)]
    latest = contents.pop() if contents and contents[-1].role == "user" else None
    for content in contents:
        is_prompt = content.role == "user" and content.parts[0].text
        # ADK rewrites the messages of any other author.
        event = Event(author="user" if is_prompt else app.root_agent.name, content=content)
        await runner.session_service.append_event(session, event)
    config = RunConfig(streaming_mode=StreamingMode.SSE, max_llm_calls=2**31)  # the run's own limit applies
    if app.plugins:  # there may be synchronous tools of ADK's own, which would block the worker's loop
        config.tool_thread_pool_config = ToolThreadPoolConfig(max_workers=_MAX_THREADS)
    stream = runner.run_async(user_id="user", session_id=session.id, new_message=latest, run_config=config)
    try:
        async with aclosing(stream):
            return _answer([event async for event in stream if not event.partial])
    except RuntimeError as error:  # ADK wraps what a plugin raises
        if isinstance(error.__cause__, BadOptions):
            raise error.__cause__ from None
        raise
    finally:
        if turn.root.is_configured:
            await runner.close()  # closes the agent's toolsets and plugins


def _answer(events: list[Event]) -> Any:
    answered = {result.id for event in events for result in event.get_function_responses()}
    for event in events:
        for call in event.get_function_calls():
            if call.id in (event.long_running_tool_ids or ()) and call.id not in answered:
                raise RuntimeError(f"ADK paused at {call.name}, which cannot be resumed here; use `approval:`")
    if not (last := next((event for event in reversed(events) if event.content or event.error_code), None)):
        return ""
    parts = (last.content and last.content.parts) or ()
    if text := "".join(part.text for part in parts if part.text and not part.thought):
        return text
    if last.error_code and last.error_code not in _EMPTY_OR_CUT:
        raise RuntimeError(last.error_message or last.error_code)
    results = last.get_function_responses() if last.actions.skip_summarization else ()
    return unwrapped(results[-1].response) if results else ""


def _contents(message: Message) -> Iterator[types.Content]:
    parts = [types.Part(text=message.text)] if message.text else []
    parts += (types.Part(function_call={"id": c.id, "name": c.name, "args": c.arguments}) for c in message.calls)
    yield types.Content(role="user" if message.role == "user" else "model", parts=parts)
    if message.calls:
        results = [types.FunctionResponse(id=c.id, name=c.name, response={"result": c.result}) for c in message.calls]
        yield types.Content(role="user", parts=[types.Part(function_response=result) for result in results])
