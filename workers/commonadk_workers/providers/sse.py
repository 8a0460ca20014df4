"""Reads a stream in OpenAI's formats. Its client would spend more on typing each piece than an SDK does on a turn."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from ..failures import BadReply


async def events(response: Any) -> AsyncGenerator[dict[str, Any], None]:
    """The data of each server-sent event in an httpx response. Reading to the end keeps the connection."""
    data: list[bytes] = []
    is_done = False
    async with aclosing(_lines(response)) as batches:
        async for lines in batches:
            for line in lines:
                if line.startswith(b"data:"):
                    data.append(line[5:])
                elif data and not line:
                    text, data = b"\n".join(data).decode().strip(), []
                    is_done |= text.startswith("[DONE]")
                    if text and not is_done:
                        yield _checked(json.loads(text))


def _checked(event: Any) -> dict[str, Any]:
    if not isinstance(event, dict):
        raise BadReply(f"expected an object in the stream, got {json.dumps(event)}")
    if error := event.get("error"):
        raise BadReply((isinstance(error, dict) and error.get("message")) or json.dumps(error))
    return event


async def _lines(response: Any) -> AsyncGenerator[list[bytes], None]:
    """Not `aiter_lines`, which also splits at the line separators of Unicode."""
    rest = bytearray()
    try:
        async for data in response.aiter_bytes():
            rest += data
            if b"\n" in data:
                whole, _, rest = rest.rpartition(b"\n")
                yield bytes(whole + b"\n").splitlines()
    except Exception as error:
        raise BadReply(str(error) or type(error).__name__) from error
    yield [*bytes(rest).splitlines(), b""]
