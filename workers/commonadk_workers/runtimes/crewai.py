"""CrewAI.

Its agent rewrites prompts, tool names, schemas and results, with no switch to stop it. So it talks to
the model through `_Bridge`, a custom LLM that hands CrewAI's own provider classes the originals. The
agent itself sees one tool, whose argument is the number of a call.
"""

import asyncio
import json
from contextlib import suppress
from typing import Any

from crewai import LLM, Agent, BaseLLM
from crewai.events import LLMCallCompletedEvent, LLMStreamChunkEvent
from crewai.events.stream_context import add_stream_sink
from crewai.events.utils.console_formatter import set_suppress_console_output
from crewai.llms.base_llm import EmptyLLMResponseError
from crewai.tools import BaseTool
from pydantic import BaseModel

from commonadk_protocol.messages import Model

from ..history import UNSIGNED
from ..providers import RETRIES, anthropic_messages, api_key, gemini, lite, openai_chat
from ..turn import ModelCall, Turn, current_turn


def connect(model: Model) -> BaseLLM:
    if model.provider == "litellm":
        name, arguments = lite.prepare(model)
        return LLM(name, is_litellm=True, stream=True, **arguments)
    build = {"anthropic": _anthropic, "gemini": _gemini}.get(model.provider, _openai)
    return build(model, model=model.name, api_key=api_key(model), stream=True)


def _openai(spec: Model, **settings: Any) -> BaseLLM:
    from crewai.llms.providers.openai.completion import OpenAICompletion

    class Exact(OpenAICompletion):
        def _convert_tools_for_interference(self, tools: list[Any]) -> list[Any]:
            return tools

    return Exact(
        **settings,
        base_url=spec.base_url,
        max_retries=RETRIES,
        custom_openai=spec.provider == "compatible",
        additional_params=openai_chat.params(spec),
    )


def _anthropic(spec: Model, **settings: Any) -> BaseLLM:
    from crewai.llms.providers.anthropic.completion import AnthropicCompletion

    class Exact(AnthropicCompletion):
        def _convert_tools_for_interference(self, tools: list[Any]) -> list[Any]:
            return anthropic_messages.tools(current_turn.get().tools)

        def _format_messages_for_anthropic(self, messages: list[dict[str, Any]]) -> Any:
            formatted, system = super()._format_messages_for_anthropic(messages)
            ours = (message for message in messages if message["role"] == "assistant")
            theirs = (message for message in formatted if message["role"] == "assistant")
            for original, sent in zip(ours, theirs, strict=True):  # it drops text that came with calls
                if original.get("tool_calls") and original["content"]:
                    sent["content"].insert(0, {"type": "text", "text": original["content"]})
            return formatted, system

        def _prepare_completion_params(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
            request: dict[str, Any] = super()._prepare_completion_params(*args, **kwargs)
            return request | anthropic_messages.params(spec)

    return Exact(**settings, base_url=spec.base_url, max_retries=RETRIES)


def _gemini(spec: Model, **settings: Any) -> BaseLLM:
    from crewai.llms.providers.gemini.completion import GeminiCompletion
    from google.genai import types

    class Exact(GeminiCompletion):
        def _initialize_client(self, use_vertexai: bool = False) -> Any:
            return gemini.client(spec)

        def _format_messages_for_gemini(self, messages: list[dict[str, Any]]) -> Any:
            # CrewAI would parse a result that looks like JSON, which changes 1.10 to 1.1.
            wrapped = [m | {"content": json.dumps(m["content"])} if m["role"] == "tool" else m for m in messages]
            contents, system = super()._format_messages_for_gemini(wrapped)
            for content in contents:
                first = next((part for part in content.parts if part.function_call), None)
                if first and not first.thought_signature:
                    first.thought_signature = UNSIGNED.encode()
            return contents, system

        def _prepare_generation_config(self, system_instruction: str | None = None, *_: Any) -> Any:
            declared = gemini.declarations(current_turn.get().tools)
            tools = [types.Tool(function_declarations=declared)] if declared else None
            return types.GenerateContentConfig(
                system_instruction=system_instruction, tools=tools, **gemini.params(spec)
            )

    return Exact(**settings)


async def run(turn: Turn, llm: BaseLLM) -> None:
    set_suppress_console_output(True)
    exchange = _Exchange(turn, llm)
    agent = Agent(
        role="agent",
        goal="answer",
        backstory="",
        llm=_Bridge(model="bridge", exchange=exchange),
        tools=[_RunCall(exchange=exchange)],
        max_iter=2**31,  # the run's own limit applies
        respect_context_window=False,
        use_better_compaction=False,
    )
    await agent.kickoff_async("answer")


class _Exchange:
    """What the model has really been told and has said in this turn."""

    def __init__(self, turn: Turn, llm: BaseLLM) -> None:
        self.turn = turn
        self._llm = llm
        system = [{"role": "system", "content": turn.instructions}] if turn.instructions else []
        self._messages = system + openai_chat.messages(turn.history)
        self._calls: list[ModelCall] = []
        self._results: asyncio.Future[list[str]] | None = None

    async def ask_model(self) -> str | list[dict[str, Any]]:
        await self.turn.before_model()
        for call, result in zip(self._calls, self._results.result() if self._results else (), strict=True):
            self._messages.append({"role": "tool", "tool_call_id": call.id, "name": call.name, "content": result})
        try:
            answer, usage = await self._complete()
        except Exception as error:  # CrewAI would retry, summarise, or fall back to tools in text
            await self.turn.stop(error)
        asked = answer if isinstance(answer, list) else []
        prefix = f"c{len(self._messages):05}"
        self._calls = [_model_call(call, f"{prefix}{index:03}") for index, call in enumerate(asked)]
        self._results = None
        tokens_in = usage.get("prompt_tokens") or usage.get("input_tokens") or usage.get("prompt_token_count")
        tokens_out = usage.get("completion_tokens", usage.get("output_tokens"))
        text = self.turn.replied(self._calls, tokens_in, tokens_out, usage.get("finish_reason"))
        if not self._calls:
            return text.strip() or "(empty)"  # given nothing, CrewAI would ask again
        self._messages.append(
            {
                "role": "assistant",
                "content": text if text.strip() else "",
                "tool_calls": [openai_chat.tool_call(c.id, c.name, c.arguments_json) for c in self._calls],
                **({"raw_tool_call_parts": asked} if self.turn.model.provider == "gemini" else {}),  # signed
            }
        )
        numbered = ({"reply": len(self._messages), "index": index} for index in range(len(self._calls)))
        return [openai_chat.tool_call(str(n["index"]), "run_call", json.dumps(n)) for n in numbered]

    async def _complete(self) -> tuple[Any, dict[str, Any]]:
        usage: dict[str, Any] = {}

        def listen(_source: Any, event: Any) -> None:
            if isinstance(event, LLMStreamChunkEvent) and not event.tool_call:
                self.turn.stream(event.chunk)
            elif isinstance(event, LLMCallCompletedEvent):
                usage.update(event.usage or {}, finish_reason=event.finish_reason)

        add_stream_sink(listen)  # for this task alone, and in order, unlike the event bus
        # Without CrewAI's wrapper, which would multiply the client's own retries by three.
        acall = type(self._llm).acall.__wrapped__
        with suppress(EmptyLLMResponseError):
            return await acall(self._llm, list(self._messages), tools=openai_chat.tools(self.turn.tools) or None), usage
        return "", usage

    async def result(self, index: int) -> str:
        if self._results is None:  # CrewAI would run at most eight at a time
            self._results = asyncio.gather(*(self.turn.call(call.name, call.id) for call in self._calls))
        return (await self._results)[index]


def _model_call(call: Any, spare_id: str) -> ModelCall:
    """Each of CrewAI's provider classes returns calls in a form of its own."""
    if part := getattr(call, "function_call", None):
        return ModelCall(part.id or spare_id, part.name, part.args)
    if hasattr(call, "input"):
        return ModelCall(call.id, call.name, call.input)
    call = call if isinstance(call, dict) else call.model_dump()
    return ModelCall(call.get("id") or spare_id, call["function"]["name"], call["function"]["arguments"])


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
