"""Reads the parts of A2A's messages and artifacts."""

import json
from collections.abc import Collection, Iterable
from typing import Any

from a2a import types as a2a
from google.protobuf.json_format import MessageToDict

from commonadk.errors import InvalidRequest
from commonadk_protocol.files import File, with_links


def data_of(part: a2a.Part) -> Any:
    return _whole_numbers(MessageToDict(part.data))


def metadata_of(message: a2a.Message) -> Any:
    return _whole_numbers(MessageToDict(message.metadata))


def text_of(parts: Collection[a2a.Part]) -> str:
    """The parts as text. Data parts are used only if there is no text, and a file is given as its link."""
    text, data, files = [], [], []
    for part in parts:
        if part.HasField("text"):
            text.append(part.text)
        elif part.HasField("data"):
            data.append(json.dumps(data_of(part), ensure_ascii=False))
        elif part.HasField("url"):
            files.append(f"[file {part.filename or part.media_type}: {part.url}]")
    return with_links("\n".join(filter(None, ["".join(text) or "\n".join(data), *files])), files_of(parts))


def files_of(parts: Iterable[a2a.Part]) -> tuple[File, ...]:
    """Those that come as bytes. No address is ever fetched. Raises InvalidRequest."""
    try:
        return tuple(File(part.raw, part.filename, part.media_type) for part in parts if part.HasField("raw"))
    except ValueError as error:
        raise InvalidRequest(str(error)) from None


def part_of(file: File) -> a2a.Part:
    return a2a.Part(raw=file.data, filename=file.name, media_type=file.media_type)


def _whole_numbers(value: Any) -> Any:
    """Turn whole floats back into ints, as protobuf's JSON values have only floats."""
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_whole_numbers, value))
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
