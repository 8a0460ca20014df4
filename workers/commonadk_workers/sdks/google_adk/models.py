"""ADK's model classes. ADK 1 has none for OpenAI, and Anthropic's takes no client there, so both go through LiteLLM."""

from importlib.util import find_spec
from typing import Any

from google.adk.models import BaseLlm, Gemini

from commonadk_protocol.messages import Model
from commonadk_workers.providers import clients, params

_NAMES = {"max_tokens": "max_output_tokens", "stop": "stop_sequences"}


def connect(model: Model) -> tuple[BaseLlm, dict[str, Any]]:
    """ADK's model object, and the arguments for its `GenerateContentConfig`."""
    config = {_NAMES.get(name, name): value for name, value in params.common(model).items()}
    if model.provider in ("litellm", "bedrock"):
        return _through_litellm(model), {}
    if model.format == "gemini":
        return _gemini(model), config
    if model.format == "anthropic":
        from google.adk.models.anthropic_llm import AnthropicLlm

        if "client" in AnthropicLlm.model_fields:
            limit = config.pop("max_output_tokens")
            return AnthropicLlm(model=model.name, client=clients.anthropic_client(model), max_tokens=limit), config
    elif find_spec("google.adk.integrations.openai"):
        return _openai(model), config
    return _through_litellm(model), {}


def _gemini(model: Model) -> BaseLlm:
    if "client" in Gemini.model_fields:
        return Gemini(model=model.name, client=clients.gemini_client(model))
    llm = Gemini(model=model.name)
    llm.api_client = clients.gemini_client(model)
    return llm


def _openai(model: Model) -> BaseLlm:
    from google.adk.integrations.openai import OpenAILlm, OpenAIResponsesLlm

    if model.format == "openai-responses":
        return OpenAIResponsesLlm(model=model.name, client=clients.openai_client(model))
    llm = OpenAILlm(model=model.name, client=clients.openai_client(model))
    llm.max_tokens = None  # or ADK would cut every answer at 4096 tokens
    return llm


def _through_litellm(model: Model) -> BaseLlm:
    if model.provider == "compatible":
        model = model.model_copy(update={"provider": "openai"})
    if model.format == "openai-responses":
        model = model.model_copy(update={"name": f"responses/{model.name}"})
    arguments = clients.litellm_arguments(model)
    from google.adk.models.lite_llm import LiteLlm

    return LiteLlm(**arguments)
