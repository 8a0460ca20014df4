"""Points an agent's model at a scripted one, in a way that tells the server who is asking."""

import re
from collections.abc import Callable

from commonadk_protocol.messages import Model

_TAG = re.compile(r"(?:/agents/|agent-)((?:[0-9a-f]{2})+)(?:/|$)")


def redirect_to(url: str) -> Callable[[str, Model, bool], Model]:
    def redirect(agent: str, model: Model, shares_address: bool) -> Model:
        tag = agent.encode().hex()  # clients differ in how they escape a path
        if shares_address:
            return model.model_copy(update={"name": f"agent-{tag}", "base_url": url, "api_key_env": None})
        provider = "compatible" if model.provider == "litellm" else model.provider
        base = f"{url}/agents/{tag}" + ("/v1" if provider in ("openai", "compatible") else "")
        return model.model_copy(update={"provider": provider, "base_url": base, "api_key_env": None})

    return redirect


def agent_of(path: str, model: str) -> str:
    """The model's name, for a request that was not redirected."""
    tagged = _TAG.match(path) or _TAG.match(model)
    return bytes.fromhex(tagged[1]).decode() if tagged else model
