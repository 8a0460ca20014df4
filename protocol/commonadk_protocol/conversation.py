"""A conversation in no provider's form.

A call holds its own result and has no id, so a history cannot contain an unanswered call, a stray
result or another provider's ids.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field
from pydantic_core import from_json

NOW_WITH = "The conversation is now with"
"""How the result of a handoff begins."""
ANSWER_AGAIN = "Your answer does not fit the output schema"
"""How the message begins that asks for another try."""
RAN_BUT = "Error: {} ran, but"
"""How the result of a function begins that did its work, and returned what cannot be passed on."""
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
