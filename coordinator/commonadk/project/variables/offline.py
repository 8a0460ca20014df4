"""The variables of a run that reaches no provider: the addresses that its recording had, and stand-ins for keys.

An SDK and the gateway shape a request by where it goes, so a replay must seem to go to the same place.
"""

import re
from collections.abc import Mapping

from commonadk.project.models.providers import ADDRESSES, KEYS
from commonadk.project.project import Project
from commonadk_protocol.references import referred_to

from .variables import provider_secrets

_STAND_IN = "stand-in-7d41-for-a-replay"
_PLACES = {
    *(name for names in ADDRESSES.values() for name in names),
    *(
        "OPENAI_API_BASE",
        "AZURE_API_VERSION",
        "OPENAI_API_VERSION",
        "AWS_REGION_NAME",
        "AWS_REGION",
        "AWS_DEFAULT_REGION",
    ),
}
_AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_AWS_LOGINS = {"AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK"}
_PRIVATE = re.compile(r"(?<=//)[^/]*@|\?.*")  # of a URL


def addresses_in(project: Project, variables: Mapping[str, str]) -> dict[str, str]:
    return {name: _PRIVATE.sub("", variables[name]) for name in sorted(_places(project)) if variables.get(name)}


def replaced(project: Project, addresses: Mapping[str, str]) -> dict[str, str | None]:
    """What each variable of a provider is offline. None is for one that must not be set."""
    keys = [*(name for names in KEYS.values() for name in names if "TOKEN" not in name), *_AWS_KEYS]
    places = {name: addresses.get(name) for name in _places(project)}
    return {**dict.fromkeys(_AWS_LOGINS), **dict.fromkeys([*keys, *provider_secrets(project)], _STAND_IN), **places}


def required(project: Project) -> dict[str, str]:
    """Stand-ins for what the agents require. Their tools do not run, but their modules may read it as they load."""
    configs = [agent.config for agent in project.agents.values()]
    names = [need.name for config in configs for need in config.requires.env if need.required]
    names += [name for each in configs for server in each.mcp for name, needed in server.variables.items() if needed]
    return dict.fromkeys([*names, *(config.token_env for config in configs if config.token_env)], _STAND_IN)


def _places(project: Project) -> set[str]:
    return _PLACES | referred_to(provider.base_url for provider in project.config.providers.values()).keys()
