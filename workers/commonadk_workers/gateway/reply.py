"""A model's reply in a form that belongs to no provider, and the base class of each format's reader."""

import builtins
import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pydantic_core import PydanticSerializationError, to_json

from commonadk_protocol.conversation import parse_arguments
from commonadk_protocol.messages import Usage

Json = dict[str, Any]


class BadReply(Exception):
    """What the provider sent is not a whole reply."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class ModelCall:
    """A tool call as the model made it."""

    id: str | None
    name: str
    arguments: str = ""
    kept: Json = field(default_factory=dict)
    """Fields that the provider wants sent back with this call in later requests, such as a signature."""

    @property
    def parsed(self) -> Json:
        return parse_arguments(self.arguments)


class Said(NamedTuple):
    """One part of the conversation in a request."""

    kind: Literal["user", "assistant", "call", "result"]
    text: str = ""
    id: str | None = None
    name: str = ""


class Reader:
    """Parses a reply from the events of a stream, or from a whole document. Both ways may raise BadReply."""

    expects = "a reply"

    def __init__(self, on_text: Callable[[str], None] | None = None) -> None:
        self.calls: list[ModelCall] = []
        self.usage: Usage | None = None
        self.finish_reason: str | None = None
        self.kept: Json = {}
        """Fields that the provider wants sent back with this reply in later requests, such as its reasoning."""
        self.is_whole = False
        self.is_over = False
        """Whether the reply has ended. Anything that the server sends after that is ignored."""
        self.is_irregular = False
        """Whether the reply came in a dialect that not every SDK can read."""
        self._on_text = on_text
        self._pieces: list[str] = []
        self._half = ""

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def event(self, event: Json) -> None:
        raise NotImplementedError

    def document(self, document: Json) -> None:
        self.event(document)

    def finish(self) -> None:
        """Called when there is no more to read."""

    def say(self, text: str | None) -> None:
        text, self._half = self._half + (text or ""), ""
        if text and "\ud800" <= text[-1] <= "\udbff":  # a server may split an emoji's two JSON escapes
            text, self._half = text[:-1], text[-1]
        if text:
            text = text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            self._pieces.append(text)
            if self._on_text:
                self._on_text(text)


def counted(
    tokens_in: int | None, tokens_out: int | None, cached: int | None = None, cache_writes: int | None = None
) -> Usage | None:
    """The usage, or None if it was not reported. `tokens_in` includes `cached` and `cache_writes`."""
    if not tokens_in or tokens_out is None:  # no prompt is empty: some servers send 0 for "unknown"
        return None
    return Usage(
        prompt_tokens=tokens_in,
        completion_tokens=tokens_out,
        cached_tokens=cached or 0,
        cache_write_tokens=cache_writes or 0,
    )


def joined(pieces: Iterable[Json]) -> Json:
    """One object from the pieces that a stream had of it. Texts and lists add up, and other values replace."""
    values: defaultdict[str, list[Any]] = defaultdict(list)
    for piece in pieces:
        for key, value in piece.items():
            values[key] += [value] * (value is not None)
    return {key: _sum(found) for key, found in values.items()}


def _sum(values: list[Any]) -> Any:
    match [*{type(value) for value in values}]:
        case [builtins.str]:
            return "".join(values)
        case [builtins.list]:
            return [item for value in values for item in value]
        case [builtins.dict]:
            return joined(values)
    return values[-1] if values else None


def latest(pieces: Iterable[Json]) -> Json:
    """The last value that is not null of each key."""
    return {key: value for piece in pieces for key, value in piece.items() if value is not None}


def parsed_or_text(arguments: str) -> Any:
    """A call's streamed arguments, for a format whose document holds an object. Malformed ones stay text."""
    try:
        return json.loads(arguments or "{}")
    except ValueError:
        return arguments


def text_of(content: Any) -> str:
    """The text of a message's content, which is a string or a list of blocks with `text`."""
    if isinstance(content, list):
        return "".join(text for block in content if isinstance(text := block.get("text"), str))
    return content if isinstance(content, str) else ""


def encoded(value: Any) -> bytes:
    """As JSON. A long conversation is written several times for each call, and `json` takes several times as long."""
    try:
        return to_json(value)
    except PydanticSerializationError:  # a stream may have split an emoji's two halves
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()
