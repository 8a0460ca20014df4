"""Reads a stream in OpenAI's formats. Its client would spend more on typing each piece than an SDK does on a turn."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from ..failures import BadReply


class Fields(dict[str, Any]):
    """A JSON object that reads as a client's own would."""

    __getattr__: Any = dict.get


parse = json.JSONDecoder(object_hook=Fields).decode


async def events(response: Any) -> AsyncGenerator[Fields, None]:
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
                        yield _checked(parse(text))


def _checked(event: Any) -> Fields:
    if not isinstance(event, Fields):
        raise BadReply(f"expected an object in the stream, got {json.dumps(event)}")
    if error := event.error:
        raise BadReply((isinstance(error, Fields) and error.message) or json.dumps(error))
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
