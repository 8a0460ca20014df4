"""Reads the parts of A2A's messages and artifacts."""

import json
from collections.abc import Iterable
from typing import Any

from a2a import types as a2a
from google.protobuf.json_format import MessageToDict


def data_of(part: a2a.Part) -> Any:
    return _whole_numbers(MessageToDict(part.data))


def text_of(parts: Iterable[a2a.Part]) -> str:
    """The parts as text. Data parts are used only if there is no text, and a file is only named."""
    text, data, files = [], [], []
    for part in parts:
        if part.HasField("text"):
            text.append(part.text)
        elif part.HasField("data"):
            data.append(json.dumps(data_of(part), ensure_ascii=False))
        else:
            files.append(f"[file {part.filename or part.media_type}: {part.url or f'{len(part.raw)} bytes, left out'}]")
    return "\n".join(filter(None, ["".join(text) or "\n".join(data), *files]))


def _whole_numbers(value: Any) -> Any:
    """Turn whole floats back into ints, as protobuf's JSON values have only floats."""
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_whole_numbers, value))
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
