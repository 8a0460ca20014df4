"""LiteLLM, for the providers that an SDK has no client for. Importing it takes seconds and 200 MB."""

import sys
from typing import Any

from commonadk_protocol.messages import Model

from . import RETRIES, api_key
from .anthropic_messages import DEFAULT_MAX_TOKENS


def prepare(model: Model) -> tuple[str, dict[str, Any]]:
    """Import LiteLLM; return its name for the model, and the arguments for a completion."""
    import litellm

    litellm.suppress_debug_info = True
    litellm.disable_token_counter = True  # or it reports its own estimate as if it had been measured
    litellm.REPEATED_STREAMING_CHUNK_LIMIT = sys.maxsize  # or an answer that repeats itself is an error

    arguments = {**model.params, "max_retries": RETRIES}
    if model.provider == "anthropic":
        arguments.setdefault("max_tokens", DEFAULT_MAX_TOKENS)
    if model.provider == "litellm":
        return model.name, arguments  # it knows that provider's variables best
    arguments["api_key"] = api_key(model)
    if model.base_url:
        suffix = "/v1beta" if model.provider == "gemini" else ""
        arguments["base_url"] = model.base_url.rstrip("/") + suffix
    return f"{model.provider}/{model.name}", arguments
