"""Points an agent's model at a scripted one, in a way that tells the server who is asking."""

import re
from collections.abc import Callable

from commonadk_protocol.messages import Model, Provider

_PLAIN: dict[str, Provider] = {"openai-responses": "openai", "anthropic": "anthropic", "gemini": "gemini"}
_TAG = re.compile(r"/agents/((?:[0-9a-f]{2})+)/")


def redirect_to(url: str) -> Callable[[str, Model], Model]:
    def redirect(agent: str, model: Model) -> Model:
        provider, wire = model.provider, "openai-chat" if model.format == "bedrock" else model.format
        if provider in ("litellm", "azure", "bedrock", "vertex"):  # their clients would want credentials
            provider = _PLAIN.get(wire, "compatible")
        tag = agent.encode().hex()  # clients differ in how they escape a path
        base = f"{url}/agents/{tag}" + ("/v1" if provider in ("openai", "compatible") else "")
        changed: dict[str, object] = {
            "provider": provider,
            "format": wire,
            "base_url": base,
            "api_key_env": None,
            "headers": {},
        }
        return model.model_copy(update=changed | {"scripted": True})

    return redirect


def agent_of(path: str, model: str) -> str:
    """The agent that is tagged in the path, or the model's name for a request that no agent's own client made."""
    return bytes.fromhex(tagged[1]).decode() if (tagged := _TAG.match(path)) else model
