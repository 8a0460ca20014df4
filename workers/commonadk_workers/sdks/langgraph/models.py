"""LangChain's chat models. Each has a sync client and an async one."""

import copy
from typing import Any

from langchain_core.language_models import BaseChatModel

from commonadk_protocol.messages import Model
from commonadk_workers.agent import Agent
from commonadk_workers.providers import clients, params


def connect(model: Model) -> BaseChatModel:
    if model.provider == "litellm":
        return _litellm(model)
    return {"anthropic": _anthropic, "gemini": _gemini, "bedrock": _bedrock}.get(model.format, _openai)(model)


def copy_for(agent: Agent) -> BaseChatModel:
    """A copy of the model that `configure` may change. In a run it streams, although nobody listens to the graph."""
    settings = {name: copy.deepcopy(value) for name, value in agent.client if isinstance(value, dict | list)}
    return agent.client.model_copy(update=settings | ({"streaming": True} if agent.is_in_run else {}))


def _known(kind: type[BaseChatModel], **settings: Any) -> dict[str, Any]:
    """The settings that this release's class has a field for. The class would send any other to the provider."""
    names = {name for key, field in kind.model_fields.items() for name in (key, field.alias)}
    return {name: value for name, value in settings.items() if name in names}


def _openai(model: Model) -> BaseChatModel:
    from langchain_openai import ChatOpenAI

    client, is_responses = clients.openai_client(model), model.format == "openai-responses"
    llm = ChatOpenAI(
        # Or OPENAI_API_BASE would override the address.
        **clients.openai_arguments(model) | {"base_url": str(client.base_url)},
        **_known(ChatOpenAI, **params.common(model), stream_chunk_timeout=None),  # a model may think for minutes
        model=model.name,
        async_client=client.chat.completions,
        root_async_client=client,
        timeout=clients.TIMEOUT,  # the sync client would wait for ever
        stream_usage=True,
        use_responses_api=is_responses,
        store=False if is_responses else None,  # or LangChain would refer to items that OpenAI has not kept
    )
    clients.keep_account_private(llm.root_client, model)
    return llm


def _anthropic(model: Model) -> BaseChatModel:
    from langchain_anthropic import ChatAnthropic

    client, settings = clients.anthropic_client(model), params.in_format(model, params.common(model))
    return ChatAnthropic(
        # Or ANTHROPIC_API_URL would override the address.
        **clients.anthropic_arguments(model) | {"base_url": str(client.base_url)},
        **_known(ChatAnthropic, **settings, async_client=client, stream_chunk_timeout=None),
        model=model.name,
    )


def _gemini(model: Model) -> BaseChatModel:
    from langchain_google_genai import ChatGoogleGenerativeAI

    settings = params.common(model)
    place: dict[str, Any] = {"vertexai": False, "api_key": clients.api_key(model)}
    if model.provider == "vertex":
        project, location = clients.google_project()
        place = {"vertexai": True, "project": project, "location": location}
    llm = ChatGoogleGenerativeAI(
        **_known(ChatGoogleGenerativeAI, **settings, use_interactions_api=False),
        **place,
        model=model.name,
        max_retries=model.retries + 1,  # LangChain counts attempts, not retries
    )
    llm.client = clients.gemini_client(model)
    llm.temperature = settings.get("temperature")  # LangChain's default is 0.7, and older releases refuse None
    return llm


def _bedrock(model: Model) -> BaseChatModel:
    from langchain_aws import ChatBedrockConverse

    common = _known(ChatBedrockConverse, **params.common(model))
    rest = {name: value for name, value in model.params.items() if name not in common}
    return ChatBedrockConverse(
        **common,
        model=model.name,
        client=clients.bedrock_client(model),
        additional_model_request_fields=rest or None,
    )


def _litellm(model: Model) -> BaseChatModel:
    arguments = clients.litellm_arguments(model)
    from langchain_litellm import ChatLiteLLM

    fields = {name: arguments.pop(name) for name in arguments.keys() & {"model", "temperature", "max_tokens"}}
    return ChatLiteLLM(**fields, model_kwargs=arguments, max_retries=1)  # LangChain counts attempts, not retries
