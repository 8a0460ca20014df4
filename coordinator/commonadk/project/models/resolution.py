"""From a model as users write it to the provider, address, key and parameters that a worker needs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from commonadk.environments.runtime import Runtime
from commonadk.errors import InvalidRequest
from commonadk.project.config import ModelParams, ProjectConfig
from commonadk.project.files.fields import listed
from commonadk.project.project import Project
from commonadk_protocol.messages import Model
from commonadk_protocol.providers import is_reasoning
from commonadk_protocol.references import filled

from .aliases import expand_alias, with_provider
from .providers import ADDRESSES, KEYS, effort_in, format_of, prefix_at, provider_of

_CHAT_ONLY = {"presence_penalty", "frequency_penalty", "seed"}
_PROVIDER_LACKS = {"openai": {"top_k"}, "azure": {"top_k"}, "anthropic": _CHAT_ONLY}
_FORMAT_LACKS = {
    "openai-responses": _CHAT_ONLY | {"stop"},
    "anthropic": _CHAT_ONLY,
    "bedrock": _CHAT_ONLY | {"top_k"},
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
    variables: tuple[str, ...] = ()
    """Other variables, which must all be set."""
    backups: tuple["ResolvedModel", ...] = ()

    @property
    def choices(self) -> tuple["ResolvedModel", ...]:
        return self, *self.backups


def choose(runtime: Runtime, written: str, override: str | None, aliases: Mapping[str, str]) -> str:
    """The model as `provider/name`. `override` is `targets.<runtime>.model`, which may use the SDK's own spelling."""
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


ITS_OWN = ResolvedModel("its model", Model(provider="anthropic", name="", format="anthropic"), (), [])
"""A placeholder for an existing agent, which picks its own model. `anthropic` keeps `/v1` off a script's address."""


def resolve(
    project: Project, agent: str, runtime: Runtime, replacement: str | None, variables: Mapping[str, str]
) -> ResolvedModel:
    target, aliases = project.agents[agent].config.target(runtime.name), project.config.model_aliases
    if target.model and not replacement:
        labels = [choose(runtime, "", override, aliases) for override in listed(target.model)]
    else:
        labels = [
            choose(runtime, each, None, aliases) for each in listed(replacement or None) or project.models_of(agent)
        ]
    # A target's `model_params` are fields of one provider's request, which another would refuse.
    own = (target.model_params if each.partition("/")[0] == labels[0].partition("/")[0] else {} for each in labels)
    first, *backups = (_resolve(project, agent, runtime, *each, variables) for each in zip(labels, own, strict=True))
    return replace(first, backups=tuple(backups))


def _resolve(
    project: Project, agent: str, runtime: Runtime, label: str, fields: dict[str, Any], variables: Mapping[str, str]
) -> ResolvedModel:
    config, settings = project.agents[agent].config, project.config
    provider = provider_of(label, runtime, settings.providers)
    prefix, _, name = label.partition("/")

    keys, headers, needs = KEYS.get(prefix, ()), {}, []
    url = next(filter(None, map(variables.get, ADDRESSES.get(prefix, ()))), None)
    if own := settings.providers.get(prefix):
        url, keys = filled(own.base_url, variables), (own.api_key_env,) if own.api_key_env else ()
        headers = own.headers
        needs = [variable for variable, is_needed in own.variables.items() if is_needed]
        if all(map(variables.get, needs)) and not url.startswith(("http://", "https://")):
            raise InvalidRequest(f"the `base_url` of `{prefix}`, {own.base_url}, must start with http:// or https://")
    elif provider == "azure" and "litellm" in runtime.formats and _is_service_principal(variables):
        provider, keys = "litellm", ()
    elif provider == "azure" and not url and runtime.distribution:
        needs = [ADDRESSES[prefix][0]]
    wire = format_of(runtime, provider, name, fields, _has_tools(project, agent))
    params = ModelParams.model_validate(config.model_params).model_dump(exclude_none=True)
    lacking = {*_PROVIDER_LACKS.get(provider, ()), *_FORMAT_LACKS.get(wire, ())}
    if wire.startswith("openai") and is_reasoning(name, effort_in(fields)):
        lacking |= _REASONING_LACKS
    dropped = params.keys() & lacking
    spec = Model(
        provider=provider,
        name=label if provider == "litellm" else name,
        format=wire,
        base_url=url,
        api_key_env=next((key for key in keys if variables.get(key)), None),
        headers=headers,
        params={key: value for key, value in params.items() if key not in dropped} | fields,
    )
    return ResolvedModel(label, spec, keys if url or runtime.distribution else (), sorted(dropped), tuple(needs))


def label_of(name: str, url: str | None, own: ResolvedModel, config: ProjectConfig, given: Mapping[str, str]) -> str:
    """The `provider/name` of the model that a request asked for. `url` is set if no client of the agent's sent it."""
    if url is None:
        return f"{own.label.partition('/')[0]}/{name}"
    if name == own.spec.name and own.spec.base_url and url.startswith(own.spec.base_url):
        return own.label
    return f"{prefix_at(url, config, given)}/{name}"


def _is_service_principal(variables: Mapping[str, str]) -> bool:
    """Whether Azure is reached as a service principal, with no key. LiteLLM can get a token for one."""
    return "AZURE_CLIENT_ID" in variables and not any(map(variables.get, KEYS["azure"]))


def _has_tools(project: Project, agent: str) -> bool:
    spec = project.agents[agent]
    has_edges = any(edge.from_ == agent for edge in project.graph.edges)
    return bool(spec.tools or spec.config.mcp or spec.config.skills or spec.config.builtins or has_edges)
