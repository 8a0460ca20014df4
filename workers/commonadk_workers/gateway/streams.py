"""Cuts the bytes of a streamed reply into events."""

import base64
import json
from collections.abc import Iterator
from typing import Any

DONE = object()


class ServerSentEvents:
    """Parses server-sent events. It splits lines as bytes, since `str` methods also split at Unicode separators."""

    def __init__(self) -> None:
        self._rest = bytearray()
        self._data: list[bytes] = []

    def feed(self, data: bytes) -> Iterator[Any]:
        self._rest += data
        if b"\n" not in data:
            return
        whole, _, self._rest = self._rest.rpartition(b"\n")
        for line in bytes(whole + b"\n").splitlines():
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif self._data and not line:
                text, self._data = b"\n".join(self._data).strip(), []
                if text:
                    yield DONE if text.startswith(b"[DONE]") else json.loads(text.decode())

    def flush(self) -> Iterator[Any]:
        return self.feed(b"\n\n")


class AmazonEvents:
    def __init__(self) -> None:
        from botocore.eventstream import EventStreamBuffer

        self._buffer = EventStreamBuffer()

    def feed(self, data: bytes) -> Iterator[Any]:
        self._buffer.add_data(data)
        for message in self._buffer:
            kind, payload = message.headers.get(":event-type"), json.loads(message.payload or "{}")
            if kind is None:
                yield {"error": {"type": message.headers.get(":exception-type"), **payload}}
            else:  # a chunk holds an event in the model's own format
                yield json.loads(base64.b64decode(payload["bytes"])) if kind == "chunk" else {kind: payload}

    def flush(self) -> Iterator[Any]:
        yield from ()
