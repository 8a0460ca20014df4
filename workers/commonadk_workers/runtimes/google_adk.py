"""Google's Agent Development Kit."""

import json
import logging
from collections.abc import Iterator
from contextlib import aclosing, suppress
from typing import Any

from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.apps import App
from google.adk.events import Event
from google.adk.models import BaseLlm
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import BaseTool
from google.genai import types

from commonadk_protocol.messages import Model

from ..history import Message
from ..providers import anthropic_messages, gemini, openai_chat
from ..turn import Tool, Turn

# ADK wants an identifier, and retells what any other author said. So every agent goes by this name.
_NAME = "agent"

IMPORTED_LATE = [
    f"google.adk.{module}"
    for module in (
        "flows.llm_flows.auto_flow",
        "tools.agent_tool",
        "tools.google_search_tool",
        "tools.vertex_ai_search_tool",
        "workflow._llm_agent_wrapper",
        "workflow._node_runner_utils",
        "workflow._workflow",
    )
]

# Cancellation is how every handoff ends a turn, and ADK would warn of each.
logging.getLogger("google_adk.google.adk.runners").addFilter(lambda record: "was cancelled" not in str(record.msg))


def connect(model: Model) -> BaseLlm:
    if model.provider == "gemini":
        from google.adk.models import Gemini

        return Gemini(model=model.name, client=gemini.client(model))
    if model.provider == "anthropic":
        from google.adk.models.anthropic_llm import AnthropicLlm

        return AnthropicLlm(model=model.name, client=anthropic_messages.client(model))
    from google.adk.integrations.openai import OpenAILlm

    return OpenAILlm(model=model.name, client=openai_chat.client(model, repair=_unwrap_result))


def _unwrap_result(message: dict[str, Any]) -> None:
    """ADK would show a chat model `{"result": "..."}`, a form that only Gemini needs."""
    if message["role"] == "tool":
        with suppress(ValueError, TypeError):
            if list(wrapped := json.loads(message["content"])) == ["result"] and isinstance(wrapped["result"], str):
                message["content"] = wrapped["result"]


async def run(turn: Turn, llm: BaseLlm) -> str:
    options = await turn.options(
        name=_NAME,
        model=llm,
        instruction=lambda _: turn.instructions,  # a string would be taken for a template
        tools=[_Tool(turn, tool) for tool in turn.tools],
        app={},  # plugins and context caching are the App's
    )
    app = App(name=_NAME, **options.pop("app", {}), root_agent=LlmAgent(**options))
    sessions = InMemorySessionService()
    session = await sessions.create_session(app_name=_NAME, user_id="user")
    for message in turn.history:
        for event in _events(message, app.root_agent.name):
            await sessions.append_event(session, event)
    runner, answer = Runner(app=app, session_service=sessions), ""
    config = RunConfig(streaming_mode=StreamingMode.SSE, max_llm_calls=2**31)  # the run's own limit applies
    async with aclosing(runner.run_async(user_id="user", session_id=session.id, run_config=config)) as events:
        async for event in events:
            if event.is_final_response() and event.content:
                answer = "".join(part.text or "" for part in event.content.parts or () if not part.thought)
    return answer


class _Tool(BaseTool):
    def __init__(self, turn: Turn, tool: Tool) -> None:
        super().__init__(name=tool.name, description=tool.description)
        self._turn = turn
        self._parameters = tool.parameters

    def _get_declaration(self) -> types.FunctionDeclaration:
        return types.FunctionDeclaration(
            name=self.name, description=self.description, parameters_json_schema=self._parameters
        )

    async def run_async(self, *, args: dict[str, Any], tool_context: Any) -> dict[str, str]:
        return {"result": await self._turn.call(self.name, tool_context.function_call_id, args)}


def _events(message: Message, author: str) -> Iterator[Event]:
    parts = [types.Part(text=message.text)] if message.text else []
    if message.role == "user":
        yield Event(author="user", content=types.Content(role="user", parts=parts))
        return
    parts += (types.Part(function_call={"id": c.id, "name": c.name, "args": c.arguments}) for c in message.calls)
    yield Event(author=author, content=types.Content(role="model", parts=parts))
    if message.calls:
        results = [types.FunctionResponse(id=c.id, name=c.name, response={"result": c.result}) for c in message.calls]
        content = types.Content(role="user", parts=[types.Part(function_response=result) for result in results])
        yield Event(author=author, content=content)
