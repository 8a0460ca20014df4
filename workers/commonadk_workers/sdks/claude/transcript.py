"""Gives the CLI a turn's history, as the transcript of a session that it resumes."""

import json
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from commonadk_workers.gateway.reply import Json
from commonadk_workers.turns.history import Message

GO_ON = "Continue from where you left off."
"""The CLI's own prompt for a session that ends in tool results."""


def split(history: list[Message]) -> tuple[list[Message], str | None]:
    """The messages to resume from, and the prompt. There is no prompt if the history ends in tool results."""
    if history and history[-1].role == "user":
        return history[:-1], history[-1].text
    return history, None if history and history[-1].calls else GO_ON


def write(history: list[Message], folder: Path, model: str) -> str:
    """Write the transcript, and return its path. Its format is not public, so rows have only what the CLI needs."""
    shared = {"sessionId": str(uuid.uuid4()), "timestamp": datetime.now(UTC).isoformat()}
    path, parent = folder / "history.jsonl", None
    with path.open("w") as file:
        for role, content in _contents(history):
            own = str(uuid.uuid4())
            message = {"role": role, "content": content} | ({"id": own, "model": model} if role == "assistant" else {})
            print(json.dumps(shared | {"type": role, "uuid": own, "parentUuid": parent, "message": message}), file=file)
            parent = own
    return str(path)


def _contents(history: list[Message]) -> Iterator[tuple[str, list[Json]]]:
    for message in history:
        text, calls = [{"type": "text", "text": message.text}] if message.text else [], message.calls
        yield (
            message.role,
            text + [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in calls],
        )
        for call in calls:
            result = {"type": "tool_result", "tool_use_id": call.id, "content": call.result, "is_error": call.failed}
            yield "user", [result]
