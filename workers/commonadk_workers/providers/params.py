"""`model_params`, by the names that each wire format has for them."""

from typing import Any

from commonadk_protocol.messages import Model

DEFAULT_MAX_TOKENS = 16_384
"""Anthropic requires `max_tokens`, and each SDK would pick a different default."""

_COMMON = ("temperature", "max_tokens", "top_p", "top_k", "stop", "presence_penalty", "frequency_penalty", "seed")
_NAMES = {
    "openai-responses": {"max_tokens": "max_output_tokens"},
    "anthropic": {"stop": "stop_sequences"},
    "gemini": {"max_tokens": "max_output_tokens", "stop": "stop_sequences"},
}


def common(model: Model) -> dict[str, Any]:
    """The parameters to put in an SDK's own settings, by our names. The gateway adds any that the SDK does not send."""
    default = {"max_tokens": DEFAULT_MAX_TOKENS} if model.format == "anthropic" else {}
    return default | {name: value for name, value in model.params.items() if name in _COMMON}


def in_format(model: Model, params: dict[str, Any] | None = None) -> dict[str, Any]:
    """Rename `params` for the model's wire format. By default, these are all of the model's parameters."""
    names = _NAMES.get(model.format, {})
    return {names.get(name, name): value for name, value in (model.params if params is None else params).items()}
