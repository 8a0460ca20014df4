"""A model call's request and reply, as the journal is to keep them."""

from typing import Any

from commonadk_protocol.codec import MAX_FRAME_BYTES

from .reply import Json, encoded

_MAX_BYTES = MAX_FRAME_BYTES // 2
# Where a request's body may hold a login: for a hosted MCP server, for Azure's data sources, or for a proxy.
_LOGINS = {"api_key", "authentication", "authorization", "authorization_token", "headers"}
_WITH_LOGINS = ("tools", "mcp_servers", "data_sources")
_OF_THE_USER = {"parameters", "input_schema", "function", "functionDeclarations", "function_declarations"}


def request_of(body: Json) -> str:
    kept = {key: "[secret]" if key in _LOGINS else value for key, value in body.items()}
    for key in kept.keys() & _WITH_LOGINS:
        kept[key] = _without_logins(kept[key], set() if key == "data_sources" else _OF_THE_USER)
    return as_json(kept)


def as_json(value: Any) -> str:
    return data.decode() if len(data := encoded(value)) <= _MAX_BYTES else "null"


def _without_logins(value: Any, schemas: set[str]) -> Any:
    if isinstance(value, list):
        return [_without_logins(each, schemas) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        key: each if key in schemas else "[secret]" if key in _LOGINS else _without_logins(each, schemas)
        for key, each in value.items()
    }
