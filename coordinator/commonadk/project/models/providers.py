"""Who serves a model's name: the kind of provider, its variables, and the wire format that a runtime speaks to it."""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any, cast
from urllib.parse import urlsplit

from commonadk.environments.runtime import Runtime
from commonadk.errors import InvalidRequest
from commonadk.project.config import ProjectConfig
from commonadk_protocol.messages import Format, Provider
from commonadk_protocol.providers import is_chat_model, needs_responses
from commonadk_protocol.references import filled

_KINDS = {name: name for name in ("openai", "anthropic", "gemini", "azure", "bedrock")} | {"vertex_ai": "vertex"}
# In ADDRESSES and KEYS, the first variable that is set wins.
ADDRESSES = {
    "openai": ("OPENAI_BASE_URL",),
    "anthropic": ("ANTHROPIC_BASE_URL",),
    "gemini": ("GOOGLE_GEMINI_BASE_URL",),
    "azure": ("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE"),
    "bedrock": ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_BEDROCK_RUNTIME_ENDPOINT"),
    "vertex_ai": ("GOOGLE_VERTEX_BASE_URL", "VERTEXAI_API_BASE"),
}
_AZURE_KEY, _AZURE_TOKEN = ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"), ("AZURE_OPENAI_AD_TOKEN", "AZURE_AD_TOKEN")
KEYS = {
    "openai": ("OPENAI_API_KEY",),
    "anthropic": ("ANTHROPIC_API_KEY",),
    "gemini": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "azure": _AZURE_KEY + _AZURE_TOKEN,
    # LiteLLM's providers that need just one key
    "cerebras": ("CEREBRAS_API_KEY",),
    "deepseek": ("DEEPSEEK_API_KEY",),
    "groq": ("GROQ_API_KEY",),
    "mistral": ("MISTRAL_API_KEY",),
    "openrouter": ("OPENROUTER_API_KEY", "OR_API_KEY"),
    "xai": ("XAI_API_KEY",),
}
_HOSTS = {prefix: rf"^(api\.)?{prefix}\.(com|ai)$" for prefix in KEYS} | {
    "azure": r"\.azure\.com$",
    "bedrock": r"^bedrock-runtime\.",
    "vertex_ai": r"aiplatform\.googleapis\.com$",
    "gemini": r"^generativelanguage\.googleapis\.com$",
    "xai": r"^api\.x\.ai$",
}
# A cloud has several families of model, and a wire format serves only some.
_FAMILIES = {
    ("vertex", "gemini"): "^gemini",
    ("vertex", "anthropic"): "^claude",
    ("bedrock", "anthropic"): r"anthropic\.|^arn:",
    ("bedrock", "bedrock"): "^(arn:.*|[^/]*)$",  # LiteLLM has routes of its own, such as `invoke/`
}


def with_each_spelling(variables: Mapping[str, str]) -> dict[str, str]:
    """Each API key under all its variable names, as a coordinator cannot know which one another machine uses."""
    spellings = [*(KEYS | {"azure": _AZURE_KEY}).values(), _AZURE_TOKEN]
    found = ((names, next(filter(None, map(variables.get, names)), None)) for names in spellings)
    return {name: variables.get(name) or key for names, key in found if key for name in names}


def provider_of(model: str, runtime: Runtime, own_providers: Collection[str]) -> Provider:
    prefix, _, name = model.partition("/")
    if not prefix or not name:
        raise InvalidRequest(f"the model `{model}` must be written as `provider/name`")
    provider = "compatible" if prefix in own_providers else _KINDS.get(prefix, "litellm")
    if provider in runtime.formats and re.search(_FAMILIES.get((provider, runtime.formats[provider]), ""), name):
        return cast(Provider, provider)
    if provider in ("litellm", "bedrock", "vertex") and ("litellm" in runtime.formats or not runtime.distribution):
        return "litellm"
    if provider in runtime.formats:
        family = "Gemini" if runtime.formats[provider] == "gemini" else "Anthropic's"
        raise InvalidRequest(f"{runtime.name} cannot use `{model}`: under `{prefix}/` it takes only {family} models")
    *first, last = [f"{prefix}/" for prefix, kind in _KINDS.items() if kind in runtime.formats] or ["`providers:`"]
    takes = f"{', '.join(first)} and {last}" if first else f"only {last}"
    advice = f"Give the agent another `model:`, or one under `targets.{runtime.name}.model`"
    if provider == "litellm" and "compatible" in runtime.formats:
        advice = f"If `{prefix}` is OpenAI-compatible, add it under `providers:` in config.yaml"
    raise InvalidRequest(f"{runtime.name} cannot use `{model}`: it takes {takes} models. {advice}")


def format_of(runtime: Runtime, provider: str, name: str, params: Mapping[str, Any], has_tools: bool) -> Format:
    wire = cast(Format, runtime.formats.get(provider, "openai-chat"))
    if provider not in ("openai", "azure") or wire != "openai-chat" or not needs_responses(name):
        return wire
    if runtime.has_responses:
        return "openai-responses"
    if is_chat_model(name) and (not has_tools or effort_in(params) == "none"):
        return wire
    fix = f", or set `reasoning_effort: none` under `targets.{runtime.name}.model_params`" * is_chat_model(name)
    cause = f"{name} needs OpenAI's Responses API, which {runtime.name} does not speak"
    raise InvalidRequest(f"{cause}; choose another model or runtime{fix}")


def effort_in(params: Mapping[str, Any]) -> object:
    reasoning = params.get("reasoning")
    return reasoning.get("effort") if isinstance(reasoning, dict) else params.get("reasoning_effort")


def prefix_at(url: str, config: ProjectConfig, variables: Mapping[str, str]) -> str:
    """The prefix of the provider that serves this URL, or else the URL's host."""
    bases = [(prefix, filled(provider.base_url, variables)) for prefix, provider in config.providers.items()]
    bases += [(prefix, variables.get(name, "")) for prefix, names in ADDRESSES.items() for name in names]
    under = [(len(base), prefix) for prefix, base in bases if base and url.startswith(base.rstrip("/") + "/")]
    # A proxy may serve several providers at one address.
    under = [each for each in under if each[1] == "gemini" and re.search(r"/v1\w*/models/", url)] or under
    host = urlsplit(url).hostname or ""
    return max(under)[1] if under else next((p for p, pattern in _HOSTS.items() if re.search(pattern, host)), host)


def likely_typo(model: str, own_providers: Collection[str]) -> str | None:
    prefix = model.partition("/")[0]
    known = [*KEYS, *_KINDS, *map(str, own_providers)]
    close = ["gemini"] if prefix == "google" else get_close_matches(prefix.lower(), known, n=1, cutoff=0.8)
    is_litellms = prefix in ("azure_ai", "vertex_ai_beta")
    return (
        f"unknown provider `{prefix}`; did you mean `{close[0]}`?"
        if close and not (prefix in known or is_litellms)
        else None
    )
