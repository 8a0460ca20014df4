"""Reads a stream in OpenAI's formats. Its client would spend more on typing each piece than an SDK does on a turn."""

import asyncio
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from ..failures import BadReply

_LAST = ("response.completed", "response.incomplete")
_DRAIN_SECONDS = 0.05


async def events(response: Any) -> AsyncGenerator[dict[str, Any], None]:
    """The data of each server-sent event in an httpx response."""
    data: list[bytes] = []
    async with aclosing(_lines(response)) as batches:
        async for lines in batches:
            for line in lines:
                if line.startswith(b"data:"):
                    data.append(line[5:])
                elif data and not line:
                    text, data = b"\n".join(data).decode().strip(), []
                    event = _checked(json.loads(text)) if text and not text.startswith("[DONE]") else {}
                    if event:
                        yield event
                    if text.startswith("[DONE]") or event.get("type") in _LAST:
                        await _drain(batches)
                        return


async def _drain(batches: AsyncGenerator[list[bytes], None]) -> None:
    """Reading to the end keeps the connection. But the reply is whole, however its server goes on."""
    with suppress(BadReply, TimeoutError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            async for _ in batches:
                pass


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
