"""CrewAI's provider classes, on our clients. They take no client as an argument, hence the private names.

Each is imported only when needed, since its provider's package is slow to load.
"""

import json
from collections.abc import Iterator
from copy import copy, deepcopy
from functools import cache
from importlib.metadata import version
from inspect import unwrap
from typing import Any

import crewai
from crewai.utilities.pydantic_schema_utils import generate_model_description
from pydantic import BaseModel

from commonadk_protocol.messages import Model
from commonadk_workers.agent import Agent
from commonadk_workers.providers import clients, params

from . import streams
from .older import HAS_PLAIN_LLMS, responses_input
from .tools import in_own_thread

NOTHING = " "
"""Stands in for an empty reply in a run. Given a really empty one, CrewAI would ask the model again."""


def connect(model: Model) -> Any:
    if model.provider == "litellm":
        return _litellm()(is_litellm=True, stream=True, **clients.litellm_arguments(model))
    llm = {"anthropic": _anthropic, "gemini": _gemini, "bedrock": _bedrock}.get(model.format, _openai)().of(model)
    for name, value in params.common(model).items():
        name = "max_output_tokens" if (model.format, name) == ("gemini", "max_tokens") else name
        # CrewAI puts `top_k` where boto3 refuses it.
        if hasattr(llm, name) and (model.format, name) != ("bedrock", "top_k"):
            setattr(llm, name, value)
    return llm


def copy_for(agent: Agent) -> Any:
    """A copy of the agent's LLM, which the user may change, and which counts its own tokens."""
    llm = copy(agent.client)
    vars(llm).update({name: copy(value) for name, value in vars(llm).items() if isinstance(value, list | dict)})
    llm._agent, llm._token_usage = agent, dict(llm._token_usage)
    return llm


def _attach(llm: Any, name: str, client: Any) -> Any:
    setattr(llm, name if HAS_PLAIN_LLMS else f"_{name}", client)
    return llm


class _Calls:
    """A mixin that calls the model without CrewAI's retries.

    It is not a `BaseLLM`, since subclasses of that get `call` wrapped in retries. `unwrap` removes them from the
    provider's class.
    """

    _agent: Any

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Make the call on the worker's event loop, where cancelling the turn closes the connection."""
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
            llm = cls(model=model.name, provider="openai", stream=True, **address)
            llm.custom_openai = model.provider != "openai"
            if model.format == "openai-responses":
                llm.api, llm.store = "responses", False
            client = clients.openai_client(model)
            for api in client.chat.completions, client.responses:
                api.create = streams.watched(api.create)
            return _attach(llm, "async_client", client)

        def _init_clients(self) -> Any:
            return self  # clients are slow to make, so each is made when first needed

        async def _ahandle_streaming_completion(self, params: dict[str, Any], **rest: Any) -> Any:
            if shape := rest.get("response_model"):  # CrewAI would parse the reply, but not ask for that shape
                params = params | {"response_format": generate_model_description(shape)}
            return await streams.with_calls(super()._ahandle_streaming_completion, params, **rest)

        async def _ahandle_streaming_responses(self, params: dict[str, Any], **rest: Any) -> Any:
            return await streams.with_calls(super()._ahandle_streaming_responses, params, **rest)

        def _prepare_responses_params(self, messages: Any, *args: Any, **kwargs: Any) -> Any:
            if not hasattr(self, "_to_responses_input"):
                messages = list(responses_input(messages))
            return super()._prepare_responses_params(messages, *args, **kwargs)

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
            llm.thinking_config = None  # CrewAI would ask for thoughts, in place of the user's settings
            llm.supports_tools = True  # or a name with no version, such as gemini-flash-latest, would get no tools
            return _attach(llm, "client", clients.gemini_client(model))

        def _initialize_client(self, use_vertexai: bool = False) -> None:
            pass

        def _format_messages_for_gemini(self, messages: Any) -> Any:
            """Quote results, and give them their calls' ids, which CrewAI leaves out.

            CrewAI parses a result that looks like JSON, which changes 1.10 to 1.1.
            """
            if not isinstance(messages, str):
                quoted = (m | {"content": json.dumps(m["content"])} if m["role"] == "tool" else m for m in messages)
                messages = list(quoted)
            contents, system = super()._format_messages_for_gemini(messages)
            for index in range(len(contents) - 1, 0, -1):  # older releases split the results of one reply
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
            # CrewAI would lose the tool calls of a stream.
            llm = cls(model=model.name, stream=False, additional_model_request_fields=rest or None)
            return _attach(llm, "client", clients.bedrock_client(model))

        def _init_clients(self) -> Any:
            return self

        async def acall(self, *args: Any, **kwargs: Any) -> Any:
            """Run the sync call in a thread, since CrewAI's async one needs aiobotocore."""
            return await in_own_thread(lambda: self.call(*args, **kwargs))

        def call(self, messages: Any, tools: Any = None, *args: Any, **kwargs: Any) -> Any:
            reply = unwrap(BedrockCompletion.call)(self, messages, _exact(tools, self._agent), *args, **kwargs)
            for use in reply if isinstance(reply, list) else ():  # 1.9.2 finds arguments only under `function`
                use["function"] = {"name": use["name"], "arguments": json.dumps(use["input"])}
            return reply

        call._crewai_rate_limit_wrapped = True  # type: ignore[attr-defined]  # so that it gets no retries

        def _format_messages_for_converse(self, messages: Any) -> Any:
            formatted, system = super()._format_messages_for_converse(messages)
            for text, blocks in _text_with_calls(messages, formatted):
                blocks.insert(0, {"text": text})
            return formatted, system

    return Bedrock


@cache
def _litellm() -> Any:
    import litellm

    litellm.acompletion = streams.watched(litellm.acompletion)
    if tuple(map(int, version("litellm").split(".")[:2])) < (1, 105):
        litellm.disable_aiohttp_transport = True  # with aiohttp, a cancelled stream may stay open

    class LiteLLM(_Calls, crewai.LLM):
        _agent: Any = None
        __copy__ = None if HAS_PLAIN_LLMS else BaseModel.__copy__  # CrewAI's `__copy__` would make a plain LLM

        def __new__(cls, **settings: Any) -> Any:
            # A copy is made with no settings.
            return super().__new__(cls, **settings) if settings else object.__new__(cls)

        async def _ahandle_streaming_response(self, params: dict[str, Any], **rest: Any) -> Any:
            if params.get("tools"):
                params["tools"] = _exact(params["tools"], self._agent)
            return await streams.with_calls(super()._ahandle_streaming_response, params, **rest)

    return LiteLLM


def _exact(tools: Any, agent: Agent) -> Any:
    """The tools with our exact schemas, for a request that the gateway may be unable to repair."""

    def exact(declared: dict[str, Any]) -> dict[str, Any]:
        if (name := declared.get("function", {}).get("name")) not in agent.schemas:
            return declared
        about = {"name": name, "description": declared["function"]["description"]}
        return declared | {"function": about | {"parameters": deepcopy(agent.schemas[name])}}

    return tools and [exact(declared) for declared in tools]


def _text_with_calls(messages: Any, formatted: list[dict[str, Any]]) -> Iterator[tuple[str, list[Any]]]:
    """The text that CrewAI drops from each reply with tool calls, and the blocks that the text belongs before."""
    given = () if isinstance(messages, str) else (message for message in messages if message["role"] == "assistant")
    for original, sent in zip(given, (m for m in formatted if m["role"] == "assistant"), strict=True):
        if original.get("tool_calls") and original["content"]:
            yield original["content"], sent["content"]
