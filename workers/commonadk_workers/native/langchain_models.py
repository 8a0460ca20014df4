"""LangChain's chat models, for the native LangGraph builder. Each has a sync client and an async one."""

from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage

from commonadk_protocol.messages import Usage

from ..providers import anthropic_messages, gemini, openai_chat
from ..providers.relay import RETRIES, api_key
from ..usage import counted
from .graph import Agent, Link, Tool, Unsupported

_TIMEOUT = 600  # OpenAI's own; LangChain's sync client would wait for ever
_CHAT_ONLY = ("stop", "seed", "presence_penalty", "frequency_penalty")
_SAMPLING = ("temperature", "top_p", "top_k")


def connect(agent: Agent) -> BaseChatModel:
    model = agent.model
    if model.provider == "litellm":
        raise Unsupported(
            f"agent {agent.name}: a native LangGraph object cannot use `{model.name}`, as it has no LiteLLM. "
            "If the provider is OpenAI-compatible, add it under `providers:` in config.yaml; "
            "or run the agent in the fleet, without `wiring: native`"
        )
    build = {"anthropic": _anthropic, "gemini": _gemini}.get(model.provider, _openai)
    return build(agent, model=model.name, api_key=api_key(model))


def tools(agent: Agent) -> dict[str, Any]:
    """Fields of a model request that offer the tools as they are. LangChain would rewrite their schemas."""
    offers: list[Tool | Link] = [*agent.tools, *agent.delegates, *agent.handoffs]
    if offers and agent.model.provider == "gemini":
        from google.genai import types

        declared = [
            {"name": o.name, "description": o.description, "parameters_json_schema": o.parameters} for o in offers
        ]
        return {"tools": [], "model_settings": {"tools": [types.Tool(function_declarations=declared)]}}
    functions = ({"name": o.name, "description": o.description, "parameters": o.parameters} for o in offers)
    return {"tools": [{"type": "function", "function": function} for function in functions]}


def usage_of(reply: AIMessage) -> Usage | None:
    if not (usage := reply.usage_metadata):
        return None
    # A service tier prefixes these names, and Anthropic's writes are split by lifetime.
    details = usage.get("input_token_details", {}).items()
    cached = sum(count or 0 for name, count in details if name.endswith("cache_read"))
    written = sum(count or 0 for name, count in details if name.endswith("cache_creation") or "ephemeral" in name)
    tokens_out = max(usage["output_tokens"], usage["total_tokens"] - usage["input_tokens"])  # with any thinking
    return counted(usage["input_tokens"], tokens_out, cached, written)


def _openai(agent: Agent, **settings: Any) -> BaseChatModel:
    from langchain_openai import ChatOpenAI

    client, is_openai = openai_chat.native_client(agent.model), agent.model.provider == "openai"
    llm = ChatOpenAI(
        **settings,
        base_url=str(client.base_url),  # or OPENAI_API_BASE would move the sync client alone
        async_client=client.chat.completions,
        root_async_client=client,
        max_retries=RETRIES,
        timeout=_TIMEOUT,
        stream_usage=True,
        stream_chunk_timeout=None,  # a model may think for minutes
        use_responses_api=None if is_openai else False,  # None: for models that have no other API
    )
    openai_chat.keep_account_private(llm.root_client, agent.model)
    params = openai_chat.native_params(agent.model)
    if llm._use_responses_api(tools(agent)):
        for name in _CHAT_ONLY:
            if params.pop(name, None) is not None:
                agent.warn(f"LangChain calls {agent.model.name} by the Responses API, which takes no `{name}`")
        params = {name.replace("max_completion", "max_output"): value for name, value in params.items()}
        # OpenAI keeps responses unless told not to. Reasoning then has to travel with each request.
        llm.store, llm.include = False, ["reasoning.encrypted_content"]
    # As fields, some would be dropped or renamed according to the model's name.
    llm.extra_body = {**params.pop("extra_body", {}), **params} or None
    return llm


def _anthropic(agent: Agent, **settings: Any) -> BaseChatModel:
    from langchain_anthropic import ChatAnthropic

    client, params = anthropic_messages.native_client(agent.model), anthropic_messages.params(agent.model)
    return ChatAnthropic(
        **settings,
        base_url=str(client.base_url),
        async_client=client,
        max_retries=RETRIES,
        timeout=client.timeout,
        stream_chunk_timeout=None,
        max_tokens=params.pop("max_tokens"),
        model_kwargs={"extra_body": params},  # as fields, they would be dropped for some models
    )


def _gemini(agent: Agent, **settings: Any) -> BaseChatModel:
    from langchain_google_genai import ChatGoogleGenerativeAI, chat_models

    params = gemini.params(agent.model)
    is_fixed = getattr(chat_models, "_uses_fixed_sampling_and_disallows_prefill", None)  # not in every release
    for name in _SAMPLING if is_fixed and is_fixed(agent.model.name) else ():
        if params.pop(name, None) is not None:
            agent.warn(f"in LangChain {agent.model.name} takes no `{name}`, so it is left out")
    return ChatGoogleGenerativeAI(
        **settings,
        **{"temperature": None, **params},  # its own default is 0.7
        base_url=agent.model.base_url,
        max_retries=RETRIES + 1,  # it counts attempts
        vertexai=False,
        use_interactions_api=False,
        additional_headers={"Connection": "close"},  # a kept one belongs to the event loop that opened it
    )
