"""Anthropic's client and parameters, for an SDK's own object."""

from functools import cache
from typing import Any

from commonadk_protocol.messages import Model

from .anthropic_messages import DEFAULT_MAX_TOKENS
from .relay import RETRIES, api_key


@cache
def _http_client() -> Any:
    """It keeps no connection, since each belongs to the event loop that opened it."""
    import anthropic

    limits = type(anthropic.DEFAULT_CONNECTION_LIMITS)(max_keepalive_connections=0)
    return anthropic.DefaultAsyncHttpxClient(limits=limits)


def client(model: Model) -> Any:
    import anthropic

    return anthropic.AsyncAnthropic(
        api_key=api_key(model),
        base_url=model.base_url,
        max_retries=RETRIES,
        http_client=_http_client(),
        timeout=3600,  # with its default, it refuses a large `max_tokens` unless the call streams
    )


def params(model: Model) -> dict[str, Any]:
    given = {"stop_sequences" if name == "stop" else name: value for name, value in model.params.items()}
    return {"max_tokens": DEFAULT_MAX_TOKENS, **given}
