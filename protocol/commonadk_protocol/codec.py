"""Encodes messages as msgpack, and decodes them. It imports no pydantic, so that a client starts quickly."""

from typing import Any

import msgpack

VERSION = 1
MAX_FRAME_BYTES = 32 * 2**20
_USUAL_BYTES = 4096


class ProtocolError(Exception):
    """The other side sent something that the protocol does not allow."""


class MessageTooLarge(Exception):
    """This side tried to send more than one frame may hold."""

    def __init__(self, size: int) -> None:
        super().__init__(f"{size / 2**20:.1f} MiB is over the limit of {MAX_FRAME_BYTES >> 20} MiB a message")


def pack(message: dict[str, Any]) -> bytes:
    # Python strings can hold lone surrogates; UTF-8, and so the wire, cannot.
    packer = msgpack.Packer(unicode_errors="backslashreplace", buf_size=_USUAL_BYTES)
    packed: bytes = packer.pack({"v": VERSION, **message})
    # ZeroMQ would accept the frame, then drop the connection and whatever was queued behind it.
    if len(packed) > MAX_FRAME_BYTES:
        raise MessageTooLarge(len(packed))
    return packed


def unpack(frame: bytes) -> list[dict[str, Any]]:
    """A frame holds one message or more, end to end."""
    size, messages = len(frame) or 1, []
    unpacker = msgpack.Unpacker(max_buffer_size=size)  # which also bounds the lengths that the frame may claim
    unpacker.feed(frame)
    try:
        while unpacker.tell() < size:
            messages.append(_checked(unpacker.unpack()))
    except (ValueError, msgpack.OutOfData) as error:
        raise ProtocolError(f"the frame is not made of whole msgpack values ({error!r:.100})") from None
    return messages


def only_frame(frames: list[bytes]) -> bytes:
    if len(frames) != 1:
        raise ProtocolError(f"a message is one frame, not {len(frames)}")
    return frames[0]


def _checked(message: Any) -> dict[str, Any]:
    if not isinstance(message, dict) or not isinstance(message.get("type"), str):
        raise ProtocolError("a message must be a map with a `type`")
    # A refusal has the same shape in every version: it is how the other side learns of a mismatch.
    if message.get("v") != VERSION and message["type"] != "refused":
        version = message.get("v") if isinstance(message.get("v"), int) else "none"
        raise ProtocolError(f"the message has protocol version {version}; this side speaks {VERSION}")
    return message
