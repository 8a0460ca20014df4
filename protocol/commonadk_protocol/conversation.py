"""A conversation, in a form that belongs to no provider.

A call holds its own result and has no id, so a history cannot contain an unanswered call, a stray result or another
provider's ids.
"""

from typing import Annotated, Any, Literal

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


def entries_from(dumped: list[dict[str, Any]]) -> list[Prompt | Reply]:
    return [(Prompt if entry["role"] == "user" else Reply).model_validate(entry) for entry in dumped]


def parse_arguments(text: str) -> dict[str, Any]:
    """Read a call's arguments, or raise ValueError. Models write "" or null when there are none."""
    value = from_json(text.strip() or "{}", allow_inf_nan=False)
    if not isinstance(value, dict | None):
        raise ValueError("expected an object")
    return value or {}
