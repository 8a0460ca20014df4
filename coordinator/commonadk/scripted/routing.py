"""Points an agent's model at a scripted one. The address tells the server who is asking."""

from collections.abc import Callable

from commonadk_protocol.messages import Model


def redirect_to(url: str) -> Callable[[str, Model], Model]:
    def redirect(agent: str, model: Model) -> Model:
        provider = "compatible" if model.provider == "litellm" else model.provider
        # Hex, because clients differ in how they escape a path.
        base = f"{url}/agents/{agent.encode().hex()}" + ("/v1" if provider in ("openai", "compatible") else "")
        return model.model_copy(update={"provider": provider, "base_url": base, "api_key_env": None})

    return redirect


def agent_in(path: str) -> str | None:
    parts = path.split("/")
    return bytes.fromhex(parts[2]).decode() if parts[1] == "agents" else None
