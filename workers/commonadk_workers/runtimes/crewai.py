"""CrewAI.

Its agent rewrites prompts, tool names, schemas and results, with no switch to stop it. So in an ordinary turn
it talks to the model through `_Bridge`, a custom LLM that hands CrewAI's own provider classes the originals.
The agent itself sees one tool, whose argument is the number of a call. For other turns see crewai_adjusted.py.
"""

import asyncio
import json
from typing import Any

from crewai import Agent, BaseLLM
from crewai.events.utils.console_formatter import set_suppress_console_output
from crewai.tools import BaseTool
from crewai.utilities.pydantic_schema_utils import generate_model_description
from pydantic import BaseModel

from commonadk_protocol.messages import Model

from ..providers import anthropic_messages, gemini, openai_chat
from ..providers.chat_reply import tool_call
from ..turn import ModelCall, Turn
from .crewai_adjusted import Relaying, ask_once, run_adjusted
from .crewai_shared import WHOLE_CONTEXT


def connect(model: Model) -> BaseLLM:
    build = {"anthropic": _anthropic, "gemini": _gemini}.get(model.provider, _openai)
    return build(model, model=model.name, api_key="unused", stream=True)


def _openai(spec: Model, **settings: Any) -> BaseLLM:
    from crewai.llms.providers.openai.completion import OpenAICompletion

    class Relayed(Relaying, OpenAICompletion):
        def _build_sync_client(self) -> None:
            pass

        def _build_async_client(self) -> Any:
            return openai_chat.client(spec)

        def _effective_api(self) -> str:
            return "completions"  # the client reports no other

        async def _ahandle_streaming_completion(self, params: dict[str, Any], **rest: Any) -> Any:
            if shape := rest.get("response_model"):  # it would parse the reply, but not ask for that shape
                params = params | {"response_format": generate_model_description(shape)}
            return await super()._ahandle_streaming_completion(params, **rest)

    return Relayed(**settings, base_url="http://unused", custom_openai=True)


def _anthropic(spec: Model, **settings: Any) -> BaseLLM:
    from anthropic import AsyncMessageStreamManager
    from crewai.llms.providers.anthropic.completion import AnthropicCompletion

    class Relayed(Relaying, AnthropicCompletion):
        def _build_sync_client(self) -> None:
            pass

        def _build_async_client(self) -> Any:
            client = anthropic_messages.client(spec)
            client.messages.stream = lambda **request: AsyncMessageStreamManager(client.messages.create(**request))
            client.beta.messages.stream = client.messages.stream  # for structured replies
            return client

        def _format_messages_for_anthropic(self, messages: list[dict[str, Any]]) -> Any:
            formatted, system = super()._format_messages_for_anthropic(messages)
            ours = (message for message in messages if message["role"] == "assistant")
            theirs = (message for message in formatted if message["role"] == "assistant")
            for original, sent in zip(ours, theirs, strict=True):  # it drops text that came with calls
                if original.get("tool_calls") and original["content"]:
                    sent["content"].insert(0, {"type": "text", "text": original["content"]})
            return formatted, system

    return Relayed(**settings, max_tokens=anthropic_messages.DEFAULT_MAX_TOKENS)


def _gemini(spec: Model, **settings: Any) -> BaseLLM:
    from crewai.llms.providers.gemini.completion import GeminiCompletion

    class Relayed(Relaying, GeminiCompletion):
        def _initialize_client(self, use_vertexai: bool = False) -> Any:
            return gemini.client(spec)

        def _format_messages_for_gemini(self, messages: list[dict[str, Any]]) -> Any:
            contents, system = super()._format_messages_for_gemini(gemini.with_quoted_results(messages))
            parts = [part for content in contents for part in content.parts]
            calls = (call for message in messages for call in message.get("tool_calls") or ())
            for part, call in zip((p for p in parts if p.function_call), calls, strict=True):
                part.function_call.id = call["id"]  # it drops ids, by which the client finds a call's signature
            results = (message for message in messages if message["role"] == "tool")
            for part, result in zip((p for p in parts if p.function_response), results, strict=True):
                part.function_response.id = result["tool_call_id"]
            return contents, system

    llm = Relayed(**settings)
    llm.supports_tools = True  # or a name with no version, such as gemini-flash-latest, would get no tools
    return llm


async def run(turn: Turn, llm: BaseLLM) -> str | None:
    set_suppress_console_output(True)
    if turn.is_adjusted:
        return await run_adjusted(turn, llm)
    exchange = _Exchange(turn, llm)
    agent = Agent(
        role="agent",
        goal="answer",
        backstory="",
        llm=_Bridge(model="bridge", exchange=exchange),
        tools=[_RunCall(exchange=exchange)],
        max_iter=2**31,  # the run's own limit applies
        **WHOLE_CONTEXT,
    )
    await agent.kickoff_async("answer")
    return None


class _Exchange:
    """What the model has really been told and has said in this turn."""

    def __init__(self, turn: Turn, llm: BaseLLM) -> None:
        self.turn = turn
        self._llm = llm
        self._messages = openai_chat.messages(turn.history)
        self._calls: list[ModelCall] = []
        self._results: asyncio.Future[list[str]] | None = None

    async def ask_model(self) -> str | list[dict[str, Any]]:
        for call, result in zip(self._calls, self._results.result() if self._results else (), strict=True):
            self._messages.append({"role": "tool", "tool_call_id": call.id, "name": call.name, "content": result})
        await ask_once(self.turn, self._llm, list(self._messages))
        text, self._calls, self._results = self.turn.text, self.turn.calls, None
        if not self._calls:
            return text.strip() or "(empty)"  # given nothing, CrewAI would ask again
        asked = [tool_call(call.id, call.name, call.arguments) for call in self._calls]
        self._messages.append({"role": "assistant", "content": text if text.strip() else "", "tool_calls": asked})
        numbered = ({"reply": len(self._messages), "index": index} for index in range(len(self._calls)))
        return [tool_call(str(n["index"]), "run_call", json.dumps(n)) for n in numbered]

    async def result(self, index: int) -> str:
        if self._results is None:  # CrewAI would run at most eight at a time
            self._results = asyncio.gather(*(self.turn.call(call.name, call.id) for call in self._calls))
        return (await self._results)[index]


class _Bridge(BaseLLM):
    exchange: Any

    def call(self, *args: Any, **kwargs: Any) -> Any:
        return self.exchange.turn.from_thread(self.exchange.ask_model())

    def supports_function_calling(self) -> bool:
        return True


class _CallNumber(BaseModel):
    reply: int  # makes each call's arguments unique, or CrewAI would stop what looks like a loop
    index: int


class _RunCall(BaseTool):
    name: str = "run_call"
    description: str = "Runs one call of the model's latest reply."
    args_schema: type[BaseModel] = _CallNumber
    exchange: Any

    def _run(self, reply: int, index: int) -> Any:
        return self.exchange.turn.from_thread(self.exchange.result(index))
