"""Sends an existing agent's request to the model that its user has chosen instead. No format is translated."""

from urllib.parse import urlsplit

from commonadk_protocol.messages import Model
from commonadk_workers.failures import Unsupported
from commonadk_workers.providers import clients

from .exchange import Exchange
from .formats import anthropic, chat, gemini, responses

_PROVIDERS = {chat: ("openai", "compatible"), responses: ("openai", "compatible"), anthropic: ("anthropic",)}
_PROVIDERS[gemini] = ("gemini",)
_ADDRESSES = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com",
}
_PATHS = {chat: "/chat/completions", responses: "/responses", anthropic: "/v1/messages"}


def to_model(exchange: Exchange, model: Model, part: str | None) -> None:
    """Point the request at `model`.

    A scripted model with no name answers in place of any model. Its URL carries `part`, the inner agent's name.
    """
    base, wire = (model.base_url or _ADDRESSES.get(model.provider, "")).rstrip("/"), exchange.wire
    if model.scripted and part:
        agents, _, tag = base.removesuffix("/v1").rpartition("/")
        base = f"{agents}/{tag}{f'/{part}'.encode(errors='replace').hex()}" + "/v1" * base.endswith("/v1")
    asked = urlsplit(exchange.url)
    if exchange.body.get("tools") == []:  # the original provider may accept an empty list, but not every server does
        del exchange.body["tools"]
        exchange.encode()
    if not model.name:
        exchange.move(base + asked.path + "?alt=sse" * ("alt=sse" in asked.query))
        return
    if model.provider not in _PROVIDERS.get(wire, ()) or "anthropic_version" in exchange.body:
        form = wire.__name__.rpartition(".")[2]
        cause = f"it asks for {exchange.name} in the `{form}` format, and {model.name} is not served in that"
        raise Unsupported(f"{cause}; choose a model of the same provider")
    if wire is gemini:
        method = asked.path.rpartition(":")[2] + "?alt=sse" * ("alt=sse" in asked.query)
        exchange.move(f"{base}/v1beta/models/{model.name}:{method}")
    else:
        exchange.move(base + _PATHS[wire])
        exchange.body["model"] = model.name
        exchange.encode()
    exchange.name, key = model.name, clients.api_key(model)
    login = {anthropic: {"x-api-key": key}, gemini: {"x-goog-api-key": key}}.get(
        wire, {"authorization": f"Bearer {key}"}
    )
    exchange.headers.update(login | clients.own_headers(model))
