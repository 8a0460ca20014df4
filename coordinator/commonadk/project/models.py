"""From a model as users write it to the provider, address, key and parameters that a worker needs."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, cast
from urllib.parse import urlsplit

from commonadk_protocol.messages import Format, Model, Provider
from commonadk_protocol.providers import is_chat_model, is_reasoning, needs_responses

from ..environments.runtime import Runtime
from ..errors import InvalidRequest
from .aliases import expand_alias, with_provider
from .config import ModelParams, ProjectConfig
from .project import Project

_BASE_URLS = {"openai": "OPENAI_BASE_URL", "anthropic": "ANTHROPIC_BASE_URL", "gemini": "GOOGLE_GEMINI_BASE_URL"}
# The first that is set wins. After the first three come LiteLLM's providers that need just one key.
_KEYS = {
    "openai": ("OPENAI_API_KEY",),
    "anthropic": ("ANTHROPIC_API_KEY",),
    "gemini": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "cerebras": ("CEREBRAS_API_KEY",),
    "deepseek": ("DEEPSEEK_API_KEY",),
    "groq": ("GROQ_API_KEY",),
    "mistral": ("MISTRAL_API_KEY",),
    "openrouter": ("OPENROUTER_API_KEY", "OR_API_KEY"),
    "xai": ("XAI_API_KEY",),
}
_HOSTS = {
    "azure": r"\.azure\.com$",
    "bedrock": r"^bedrock-runtime\.",
    "vertex_ai": r"aiplatform\.googleapis\.com$",
    "gemini": r"^generativelanguage\.googleapis\.com$",
    "xai": r"^api\.x\.ai$",
    **{prefix: rf"^(api\.)?{prefix}\.(com|ai)$" for prefix in _KEYS if prefix not in ("gemini", "xai")},
}
_PROVIDER_LACKS = {"openai": {"top_k"}, "anthropic": {"presence_penalty", "frequency_penalty", "seed"}}
_FORMAT_LACKS = {
    "openai-responses": {"stop", "seed", "presence_penalty", "frequency_penalty"},
    "gemini-chat": {"top_k", "seed"},
}
_REASONING_LACKS = {"temperature", "top_p", "presence_penalty", "frequency_penalty", "stop"}
_LANGCHAIN_PREFIXES = {"openai": "openai", "anthropic": "anthropic", "google_genai": "gemini"}


@dataclass(frozen=True)
class ResolvedModel:
    label: str
    """`provider/name`, as events show it."""
    spec: Model
    keys: tuple[str, ...]
    """The variables of which one must be set; empty if none is known to be needed."""
    dropped_params: list[str]


def with_each_spelling(variables: Mapping[str, str]) -> dict[str, str]:
    """A key that has two names, under both: a coordinator cannot know which one another machine uses."""
    found = ((names, next(filter(None, map(variables.get, names)), None)) for names in _KEYS.values())
    return {name: variables.get(name) or key for names, key in found if key for name in names}


def choose(runtime: Runtime, written: str, override: str | None, aliases: Mapping[str, str]) -> str:
    """`override` is `targets.<runtime>.model`, which may also be in the SDK's own spelling."""
    if not override or override in aliases:
        return expand_alias(override or written, aliases)
    prefix, _, name = override.partition(":")
    if runtime.name in ("langgraph", "deepagents") and prefix in _LANGCHAIN_PREFIXES:
        return f"{_LANGCHAIN_PREFIXES[prefix]}/{name}"
    if "/" in override:
        return override.removeprefix("litellm/")
    if runtime.name == "openai":
        return f"openai/{override}"
    if runtime.only_provider:
        return with_provider(override, runtime.only_provider)
    return with_provider(override, "gemini" if runtime.name == "google-adk" else "openai")


def provider_of(model: str, runtime: Runtime, own_providers: Collection[str]) -> Provider:
    prefix, _, name = model.partition("/")
    if not prefix or not name:
        raise InvalidRequest(f"the model `{model}` must be written as `provider/name`")
    provider = cast(
        Provider, "compatible" if prefix in own_providers else prefix if prefix in _BASE_URLS else "litellm"
    )
    if provider in runtime.formats or runtime.distribution is None:
        return provider
    *first, last = [f"{name}/" for name in runtime.formats if name in _BASE_URLS] or ["`providers:`"]
    takes = f"{', '.join(first)} and {last}" if first else f"only {last}"
    advice = f"Give the agent another `model:`, or one under `targets.{runtime.name}.model`"
    if provider == "litellm" and "compatible" in runtime.formats:
        advice = f"If `{prefix}` is OpenAI-compatible, add it under `providers:` in config.yaml"
    raise InvalidRequest(f"{runtime.name} cannot use `{model}`: it takes {takes} models. {advice}")


def likely_typo(model: str, own_providers: Collection[str]) -> str | None:
    prefix = model.partition("/")[0]
    known = [*_KEYS, *map(str, own_providers)]
    close = ["gemini"] if prefix == "google" else get_close_matches(prefix.lower(), known, n=1, cutoff=0.8)
    return f"unknown provider `{prefix}`; did you mean `{close[0]}`?" if close and prefix not in known else None


def resolve(
    project: Project, agent: str, runtime: Runtime, replacement: str | None, variables: Mapping[str, str]
) -> ResolvedModel:
    config, settings = project.agents[agent].config, project.config
    target = config.target(runtime.name)
    override = None if replacement else target.model
    label = choose(runtime, replacement or config.model or settings.default_model, override, settings.model_aliases)
    provider = provider_of(label, runtime, settings.providers)
    prefix, _, name = label.partition("/")

    url: str | None
    keys: tuple[str, ...]
    if own := settings.providers.get(prefix):
        url, keys = own.base_url, (own.api_key_env,) if own.api_key_env else ()
    else:
        url, keys = variables.get(_BASE_URLS.get(prefix, "")) or None, _KEYS.get(prefix, ())
    wire = _format(runtime, provider, name, target.model_params, has_tools=_has_tools(project, agent))
    params = ModelParams.model_validate(config.model_params).model_dump(exclude_none=True)
    lacking = {*_PROVIDER_LACKS.get(provider, ()), *_FORMAT_LACKS.get(wire, ())}
    if wire.startswith("openai") and is_reasoning(name, _effort(target.model_params)):
        lacking |= _REASONING_LACKS
    dropped = params.keys() & lacking
    spec = Model(
        provider=provider,
        name=label if provider == "litellm" else name,
        format=wire,
        base_url=url,
        api_key_env=next((key for key in keys if variables.get(key)), None),
        params={key: value for key, value in params.items() if key not in dropped} | target.model_params,
    )
    return ResolvedModel(label, spec, keys if url or runtime.distribution else (), sorted(dropped))


def label_of(
    name: str, url: str | None, own: ResolvedModel, config: ProjectConfig, variables: Mapping[str, str]
) -> str:
    """Of a model that a request asked for. With `url`, no client of the agent's made that request."""
    if url is None:
        return f"{own.label.partition('/')[0]}/{name}"
    if name == own.spec.name and url.startswith(own.spec.base_url or "\0"):
        return own.label
    bases = {prefix: provider.base_url for prefix, provider in config.providers.items()}
    bases |= {prefix: variables[variable] for prefix, variable in _BASE_URLS.items() if variables.get(variable)}
    under = {prefix: len(base) for prefix, base in bases.items() if url.startswith(base.rstrip("/") + "/")}
    host = urlsplit(url).hostname or ""
    known = (prefix for prefix, pattern in _HOSTS.items() if re.search(pattern, host))
    return f"{max(under, key=under.__getitem__) if under else next(known, host)}/{name}"


def _format(runtime: Runtime, provider: str, name: str, params: Mapping[str, Any], has_tools: bool) -> Format:
    wire = cast(Format, runtime.formats.get(provider, "openai-chat"))
    if provider != "openai" or wire != "openai-chat" or not needs_responses(name):
        return wire
    if runtime.has_responses:
        return "openai-responses"
    if is_chat_model(name) and (not has_tools or _effort(params) == "none"):
        return wire
    fix = f"or set `reasoning_effort: none` under `targets.{runtime.name}.model_params`" * is_chat_model(name)
    cause = f"{name} needs OpenAI's Responses API, which {runtime.name} does not speak"
    raise InvalidRequest(f"{cause}; choose another model or runtime{fix and ', '}{fix}")


def _has_tools(project: Project, agent: str) -> bool:
    spec = project.agents[agent]
    has_edges = any(edge.from_ == agent for edge in project.graph.edges)
    return bool(spec.tools or spec.config.mcp or spec.config.skills or spec.config.builtins or has_edges)


def _effort(params: Mapping[str, Any]) -> object:
    reasoning = params.get("reasoning")
    return reasoning.get("effort") if isinstance(reasoning, dict) else params.get("reasoning_effort")
