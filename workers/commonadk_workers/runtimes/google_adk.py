"""Google's Agent Development Kit."""

import json
from collections.abc import Iterator
from contextlib import aclosing
from typing import Any

from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.events import Event
from google.adk.models import BaseLlm
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import BaseTool
from google.genai import types

from commonadk_protocol.messages import Model

from ..history import UNSIGNED, Message
from ..providers import anthropic_messages, gemini, lite, openai_chat
from ..turn import ModelCall, Tool, Turn

# ADK wants an identifier, and retells what any other author said. So every agent goes by this name.
_NAME = "agent"


def connect(model: Model) -> BaseLlm:
    if model.provider == "gemini":
        from google.adk.models import Gemini

        return Gemini(model=model.name, client=gemini.client(model))
    if model.provider == "anthropic":
        from google.adk.models.anthropic_llm import AnthropicLlm

        return AnthropicLlm(model=model.name, client=anthropic_messages.reporting_client(model, _leave_as_is))
    if model.provider == "litellm":
        name, arguments = lite.prepare(model)
        from google.adk.models.lite_llm import LiteLlm

        return LiteLlm(name, **arguments)
    from google.adk.integrations.openai import OpenAILlm

    return OpenAILlm(model=model.name, client=openai_chat.reporting_client(model, _unwrap_results))


async def _leave_as_is(turn: Turn, request: dict[str, Any]) -> None:
    pass


async def _unwrap_results(turn: Turn, request: dict[str, Any]) -> None:
    """ADK would show a chat model `{"result": "..."}`, a form that only Gemini needs."""
    for message in request["messages"]:
        if message["role"] == "tool":
            message["content"] = json.loads(message["content"])["result"]


async def run(turn: Turn, llm: BaseLlm) -> None:
    provider = turn.model.provider

    async def before_model(callback_context: Any, llm_request: Any) -> None:
        await turn.before_model()
        # Set here, the instructions are no template, and lose ADK's sentence about the agent's name.
        llm_request.config.system_instruction = turn.instructions or None
        if provider == "litellm":
            llm_request.contents = [_with_plain_results(content) for content in llm_request.contents]

    agent = LlmAgent(
        name=_NAME,
        model=llm,
        tools=[_Tool(turn, tool) for tool in turn.tools],
        generate_content_config=types.GenerateContentConfig(
            **gemini.params(turn.model) if provider == "gemini" else {}
        ),
        before_model_callback=before_model,
    )
    sessions = InMemorySessionService()
    session = await sessions.create_session(app_name=_NAME, user_id="user")
    for message in turn.history:
        for event in _events(message, signed=provider == "gemini"):
            await sessions.append_event(session, event)
    runner = Runner(app_name=_NAME, agent=agent, session_service=sessions)
    config = RunConfig(streaming_mode=StreamingMode.SSE, max_llm_calls=2**31)  # the run's own limit applies
    async with aclosing(runner.run_async(user_id="user", session_id=session.id, run_config=config)) as events:
        async for event in events:
            if provider in ("gemini", "litellm"):  # the other clients report for themselves
                await _report(turn, event)


async def _report(turn: Turn, event: Event) -> None:
    if event.partial:
        for part in (event.content and event.content.parts) or ():
            turn.stream(None if part.thought else part.text)
    elif not event.get_function_responses():
        calls = [ModelCall(call.id, call.name, call.args) for call in event.get_function_calls()]
        usage = event.usage_metadata or types.GenerateContentResponseUsageMetadata()
        tokens_in, total = usage.prompt_token_count, usage.total_token_count  # the total includes thinking
        tokens_out = total - tokens_in if total and tokens_in else usage.candidates_token_count
        turn.replied(calls, tokens_in, tokens_out, event.finish_reason or event.error_code)


class _Tool(BaseTool):
    def __init__(self, turn: Turn, tool: Tool) -> None:
        super().__init__(name=tool.name, description=tool.description)
        self._turn = turn
        [self._declaration] = gemini.declarations([tool])

    def _get_declaration(self) -> types.FunctionDeclaration:
        return self._declaration

    async def run_async(self, *, args: dict[str, Any], tool_context: Any) -> dict[str, str]:
        return {"result": await self._turn.call(self.name, tool_context.function_call_id)}


def _events(message: Message, signed: bool) -> Iterator[Event]:
    parts = [types.Part(text=message.text)] if message.text else []
    if message.role == "user":
        yield Event(author="user", content=types.Content(role="user", parts=parts))
        return
    signature = UNSIGNED.encode() if signed else None
    for call in message.calls:
        asked = types.FunctionCall(id=call.id, name=call.name, args=call.arguments)
        parts.append(types.Part(function_call=asked, thought_signature=signature))
    yield Event(author=_NAME, content=types.Content(role="model", parts=parts))
    if message.calls:
        results = [types.FunctionResponse(id=c.id, name=c.name, response={"result": c.result}) for c in message.calls]
        content = types.Content(role="user", parts=[types.Part(function_response=result) for result in results])
        yield Event(author=_NAME, content=content)


def _with_plain_results(content: types.Content) -> types.Content:
    """LiteLlm sends a string as it is. Copies, because the session's events hold the same objects."""
    parts = []
    for part in content.parts or ():
        if result := part.function_response:
            plain = result.model_copy(update={"response": result.response["result"]})
            part = part.model_copy(update={"function_response": plain})
        parts.append(part)
    return content.model_copy(update={"parts": parts})
