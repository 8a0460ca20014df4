"""CrewAI's provider classes, on our clients. They take no client as an argument, hence the private names.

Each is imported only when needed, since its provider's package is slow to load.
"""

import json
import uuid
from collections.abc import Iterator
from contextvars import ContextVar
from copy import copy, deepcopy
from functools import cache
from inspect import unwrap
from typing import Any

import crewai
from crewai.utilities.pydantic_schema_utils import generate_model_description
from pydantic import BaseModel

from commonadk_protocol.messages import Model

from ... import clients, params
from ...agent import Agent
from ...failures import Unsupported
from .older import HAS_PLAIN_LLMS
from .tools import in_own_thread

NOTHING = " "
"""In a run, an empty reply. Given that, CrewAI would ask again."""

_streamed_ids: ContextVar[dict[int, str]] = ContextVar("streamed_ids")


def connect(model: Model) -> Any:
    if model.provider == "litellm":
        return _litellm()(is_litellm=True, stream=not HAS_PLAIN_LLMS, **clients.litellm_arguments(model))
    llm = {"anthropic": _anthropic, "gemini": _gemini, "bedrock": _bedrock}.get(model.format, _openai)().of(model)
    for name, value in params.common(model).items():
        name = "max_output_tokens" if (model.format, name) == ("gemini", "max_tokens") else name
        if hasattr(llm, name) and (model.format, name) != ("bedrock", "top_k"):  # it goes where boto3 refuses it
            setattr(llm, name, value)
    return llm


def copy_for(agent: Agent) -> Any:
    """For the user to change, and with its own count of tokens."""
    llm = copy(agent.client)
    vars(llm).update({name: copy(value) for name, value in vars(llm).items() if isinstance(value, list | dict)})
    llm._agent, llm._token_usage = agent, dict(llm._token_usage)
    return llm


def _attach(llm: Any, name: str, client: Any) -> Any:
    setattr(llm, name if HAS_PLAIN_LLMS else f"_{name}", client)
    return llm


class _Calls:
    """No `BaseLLM`, whose subclasses get `call` wrapped in retries. `unwrap` takes those off the provider's."""

    _agent: Any

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """On the worker's loop, where a turn that is cancelled hangs up."""
        return self._agent.wait(self.acall(*args, **kwargs))

    async def acall(self, *args: Any, **kwargs: Any) -> Any:
        reply = await unwrap(super().acall.__func__)(self, *args, **kwargs)  # type: ignore[misc]
        return reply or (NOTHING if self._agent.is_in_run else reply)

    def supports_function_calling(self) -> bool:
        return True  # CrewAI guesses from the model's name


@cache
def _openai() -> Any:
    from crewai.llms.providers.openai.completion import OpenAICompletion

    class OpenAI(_Calls, OpenAICompletion):
        _agent: Any = None

        @classmethod
        def of(cls, model: Model) -> Any:
            arguments = clients.openai_arguments(model)
            address = {"api_key": arguments["api_key"], "base_url": arguments["base_url"], "client_params": arguments}
            llm = cls(model=model.name, provider="openai", stream=not HAS_PLAIN_LLMS, **address)
            llm.custom_openai = model.provider != "openai"
            if model.format == "openai-responses":
                if HAS_PLAIN_LLMS:
                    raise Unsupported(f"{model.name} needs OpenAI's Responses API, and so a newer CrewAI")
                llm.api, llm.store = "responses", False
            return _attach(llm, "async_client", clients.openai_client(model))

        def _init_clients(self) -> Any:
            return self  # each is slow to make, and is made when first needed

        async def _ahandle_streaming_completion(self, params: dict[str, Any], **rest: Any) -> Any:
            if shape := rest.get("response_model"):  # it would parse the reply, but not ask for that shape
                params = params | {"response_format": generate_model_description(shape)}
            return await super()._ahandle_streaming_completion(params, **rest)

    return OpenAI


@cache
def _anthropic() -> Any:
    from crewai.llms.providers.anthropic.completion import AnthropicCompletion

    class Anthropic(_Calls, AnthropicCompletion):
        _agent: Any = None

        @classmethod
        def of(cls, model: Model) -> Any:
            arguments = clients.anthropic_arguments(model)
            llm = cls(model=model.name, provider="anthropic", api_key=arguments["api_key"], client_params=arguments)
            llm.stream = True
            return _attach(llm, "async_client", clients.anthropic_client(model))

        def _init_clients(self) -> Any:
            return self

        def _format_messages_for_anthropic(self, messages: Any) -> Any:
            formatted, system = super()._format_messages_for_anthropic(messages)
            for text, blocks in _text_with_calls(messages, formatted):
                blocks.insert(0, {"type": "text", "text": text})
            return formatted, system

    return Anthropic


@cache
def _gemini() -> Any:
    from crewai.llms.providers.gemini.completion import GeminiCompletion

    class Gemini(_Calls, GeminiCompletion):
        _agent: Any = None

        @classmethod
        def of(cls, model: Model) -> Any:
            llm = cls(model=model.name, provider="gemini", stream=True)
            llm.thinking_config = None  # it would ask for thoughts, in place of the user's settings
            llm.supports_tools = True  # or a name with no version, such as gemini-flash-latest, would get no tools
            return _attach(llm, "client", clients.gemini_client(model))

        def _initialize_client(self, use_vertexai: bool = False) -> None:
            pass

        def _format_messages_for_gemini(self, messages: Any) -> Any:
            """It parses a result that looks like JSON, which changes 1.10 to 1.1, and leaves out its call's id."""
            if not isinstance(messages, str):
                quoted = (m | {"content": json.dumps(m["content"])} if m["role"] == "tool" else m for m in messages)
                messages = list(quoted)
            contents, system = super()._format_messages_for_gemini(messages)
            for index in range(len(contents) - 1, 0, -1):  # older releases part the results of one reply
                if contents[index].parts[0].function_response and contents[index - 1].parts[-1].function_response:
                    contents[index - 1].parts += contents.pop(index).parts
            parts = [part for content in contents for part in content.parts]
            calls = (part.function_call for part in parts if part.function_call)
            for call, part in zip(calls, (part for part in parts if part.function_response), strict=False):
                part.function_response.id = call.id
            return contents, system

    return Gemini


@cache
def _bedrock() -> Any:
    from crewai.llms.providers.bedrock.completion import BedrockCompletion

    class Bedrock(_Calls, BedrockCompletion):
        _agent: Any = None

        @classmethod
        def of(cls, model: Model) -> Any:
            known = ("temperature", "max_tokens", "top_p", "stop")
            rest = {name: value for name, value in model.params.items() if name not in known}
            # From a stream it would lose the tool calls.
            llm = cls(model=model.name, stream=False, additional_model_request_fields=rest or None)
            return _attach(llm, "client", clients.bedrock_client(model))

        def _init_clients(self) -> Any:
            return self

        async def acall(self, *args: Any, **kwargs: Any) -> Any:
            """Its own needs aiobotocore."""
            return await in_own_thread(lambda: self.call(*args, **kwargs))

        def call(self, messages: Any, tools: Any = None, *args: Any, **kwargs: Any) -> Any:
            return unwrap(BedrockCompletion.call)(self, messages, _exact(tools, self._agent), *args, **kwargs)

        call._crewai_rate_limit_wrapped = True  # type: ignore[attr-defined]  # so that it gets no retries

        def _format_messages_for_converse(self, messages: Any) -> Any:
            formatted, system = super()._format_messages_for_converse(messages)
            for text, blocks in _text_with_calls(messages, formatted):
                blocks.insert(0, {"text": text})
            return formatted, system

    return Bedrock


@cache
def _litellm() -> Any:
    class LiteLLM(_Calls, crewai.LLM):
        _agent: Any = None
        __copy__ = None if HAS_PLAIN_LLMS else BaseModel.__copy__  # CrewAI's would make a plain LLM

        def __new__(cls, **settings: Any) -> Any:
            return super().__new__(cls, **settings) if settings else object.__new__(cls)  # a copy has none

        async def _ahandle_streaming_response(self, params: dict[str, Any], **rest: Any) -> Any:
            """It loses the ids of streamed calls."""
            ids: dict[int, str] = {}
            _streamed_ids.set(ids)
            if params.get("tools"):
                params["tools"] = _exact(params["tools"], self._agent)
            reply = await super()._ahandle_streaming_response(params, **rest)
            for call in reply if isinstance(reply, list) else ():
                call.id = ids.get(call.index) or uuid.uuid4().hex[:9]  # the length that Mistral requires
            return reply

        def _extract_finish_reason_and_response_id(self, chunk: Any) -> Any:
            """The one method that is shown each piece of a stream."""
            for choice in getattr(chunk, "choices", ()):
                calls = getattr(getattr(choice, "delta", None), "tool_calls", None) or ()
                _streamed_ids.get({}).update((call.index, call.id) for call in calls if call.id)
            return super()._extract_finish_reason_and_response_id(chunk)

    return LiteLLM


def _exact(tools: Any, agent: Agent) -> Any:
    """With our schemas, for a request that the gateway may be unable to repair."""

    def exact(declared: dict[str, Any]) -> dict[str, Any]:
        if (name := declared.get("function", {}).get("name")) not in agent.schemas:
            return declared
        about = {"name": name, "description": declared["function"]["description"]}
        return declared | {"function": about | {"parameters": deepcopy(agent.schemas[name])}}

    return tools and [exact(declared) for declared in tools]


def _text_with_calls(messages: Any, formatted: list[dict[str, Any]]) -> Iterator[tuple[str, list[Any]]]:
    """Text of the history that CrewAI has dropped, with the blocks that it came before."""
    given = () if isinstance(messages, str) else (message for message in messages if message["role"] == "assistant")
    for original, sent in zip(given, (m for m in formatted if m["role"] == "assistant"), strict=True):
        if original.get("tool_calls") and original["content"]:
            yield original["content"], sent["content"]
