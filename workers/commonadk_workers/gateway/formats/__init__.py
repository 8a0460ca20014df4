"""The wire formats. Each module has:

class Reader(reply.Reader)
def tools(body) -> Iterator[tuple[Json, str]]  # each tool's declaration, with the key of its schema
def conversation(body) -> Iterator[Said]
def whole(events, read: Reader) -> Json  # the document that has what a stream had
"""

import re
from types import ModuleType
from typing import Any, NamedTuple
from urllib.parse import unquote

from commonadk_workers.gateway.reply import Json

from . import anthropic, bedrock, chat, gemini, responses, unread


class Kind(NamedTuple):
    wire: ModuleType
    path: re.Pattern[str]
    """Matches the URL's path. Its group captures the model's name, for formats whose body lacks it."""
    keys: frozenset[str]
    """The body must have one of these keys, so that another service's path is not mistaken for a model call."""


_KINDS = [
    Kind(wire, re.compile(path + "$"), frozenset(keys.split()))
    for wire, path, keys in (
        (chat, r"(?:/deployments/([^/]+))?/chat/completions", "messages"),
        (responses, r"/responses", "input prompt previous_response_id"),
        (anthropic, r"/v1/messages|/models/([^/]+):(?:stream)?[rR]awPredict", "messages"),
        (anthropic, r"/model/([^/]+)/invoke(?:-with-response-stream)?", "anthropic_version"),
        (gemini, r"/([^/]+):(?:streamG|g)enerateContent", "contents"),
        (bedrock, r"/model/([^/]+)/converse(?:-stream)?", "messages"),
        (
            unread,
            r"/(?:completions|api/chat|api/generate|v[12]/chat|interactions|responses/compact)",
            "input prompt messages message",
        ),
    )
]


BESIDE_MODEL_CALLS = re.compile(r"(/count_tokens|/input_tokens|:countTokens|/embeddings|:(batchE|e)mbedContents?)$")
"""A provider's paths for counting tokens and for embeddings.

They change nothing, and are not counted as model calls.
"""


def may_be_model_call(path: str) -> bool:
    return any(kind.path.search(path) for kind in _KINDS)


def recognise(path: str, body: Any) -> tuple[ModuleType, str] | None:
    """The wire format and the model's name, or None if the request is not a model call."""
    for kind in _KINDS if isinstance(body, dict) else ():
        if kind.keys & body.keys() and (found := kind.path.search(path)) and (name := _model(found, body)):
            return kind.wire, name
    return None


def _model(found: re.Match[str], body: Json) -> str | None:
    name = unquote(found[1]) if found.lastindex else body.get("model")
    return name if isinstance(name, str) and name != "count-tokens" else None
