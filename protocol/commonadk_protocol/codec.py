"""Maps to frames and back. It imports no pydantic, so that a client starts quickly."""

from typing import Any

import msgpack

VERSION = 1
MAX_FRAME_BYTES = 32 * 2**20


class ProtocolError(Exception):
    """The other side sent something that the protocol does not allow."""


class MessageTooLarge(Exception):
    """This side tried to send more than one frame may hold."""

    def __init__(self, size: int) -> None:
        super().__init__(f"{size / 2**20:.1f} MiB is over the limit of {MAX_FRAME_BYTES >> 20} MiB a message")


def pack(message: dict[str, Any]) -> bytes:
    # Python strings can hold lone surrogates; UTF-8, and so the wire, cannot.
    frame: bytes = msgpack.packb({"v": VERSION, **message}, unicode_errors="backslashreplace")
    # ZeroMQ would accept the frame, then drop the connection and whatever was queued behind it.
    if len(frame) > MAX_FRAME_BYTES:
        raise MessageTooLarge(len(frame))
    return frame


def unpack(frame: bytes) -> dict[str, Any]:
    try:
        message = msgpack.unpackb(frame)
    except ValueError as error:
        raise ProtocolError(f"the frame is not one msgpack value ({error!r:.100})") from None
    if not isinstance(message, dict) or not isinstance(message.get("type"), str):
        raise ProtocolError("a message must be a map with a `type`")
    # A refusal has the same shape in every version: it is how the other side learns of a mismatch.
    if message.get("v") != VERSION and message["type"] != "refused":
        version = message.get("v") if isinstance(message.get("v"), int) else "none"
        raise ProtocolError(f"the message has protocol version {version}; this side speaks {VERSION}")
    return message
