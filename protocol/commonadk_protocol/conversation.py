"""A conversation, in a form that belongs to no provider.

A call holds its own result and has no id, so a history cannot contain an unanswered call, a stray result or another
provider's ids.
"""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, NamedTuple

import msgpack
from pydantic import BaseModel, Field
from pydantic_core import from_json

NOW_WITH = "The conversation is now with"
"""How the result of a handoff begins."""
ANSWER_AGAIN = "Your answer does not fit the output schema"
"""The start of the message that asks a model to retry its answer."""
RAN_BUT = "Error: {} ran, but"
"""The start of the result of a function that ran, but whose return value cannot be sent to the model."""
EDITED = "\n\n(A person changed the arguments before approving this call. It ran with: {})"
"""The end of the result of a call that was edited."""
DROPPED_FOR = "dropped, as the handoff to {} came first"


class Prompt(BaseModel):
    role: Literal["user"] = "user"
    text: str


class Call(BaseModel):
    name: str
    arguments: str
    """JSON text, because msgpack cannot carry every JSON number."""
    result: str = ""
    failed: bool = False


class Reply(BaseModel):
    role: Literal["assistant"] = "assistant"
    text: str
    calls: list[Call] = []


Entry = Annotated[Prompt | Reply, Field(discriminator="role")]


class Earlier(NamedTuple):
    """A session's conversation before a run. It is packed once, and then sent with each turn as it is."""

    entries: tuple[Prompt | Reply, ...] = ()
    packed: bytes = b""
    """The entries as msgpack, end to end. So a longer conversation begins with the bytes of a shorter one."""

    def extended(self, entries: list[Prompt | Reply]) -> "Earlier":
        if not entries:
            return self
        pack = msgpack.Packer(unicode_errors="backslashreplace").pack
        return Earlier((*self.entries, *entries), b"".join([self.packed, *(pack(e.model_dump()) for e in entries)]))


def unpacked(packed: bytes) -> list[Prompt | Reply]:
    (unpacker := msgpack.Unpacker(max_buffer_size=len(packed) or 1)).feed(packed)
    return entries_from(unpacker)


def entries_from(dumped: Iterable[dict[str, Any]]) -> list[Prompt | Reply]:
    return [(Prompt if entry["role"] == "user" else Reply).model_validate(entry) for entry in dumped]


def parse_arguments(text: str) -> dict[str, Any]:
    """Read a call's arguments, or raise ValueError. Models write "" or null when there are none."""
    value = from_json(text.strip() or "{}", allow_inf_nan=False)
    if not isinstance(value, dict | None):
        raise ValueError("expected an object")
    return value or {}
