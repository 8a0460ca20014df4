"""Gathers messages into frames. Waking another process costs far more than any message does."""

import asyncio
from collections.abc import Callable

HOLD_SECONDS = 0.01
"""How long a message that is not urgent may be held back, to share a frame with later messages."""
_FULL_BYTES = 64 * 2**10


class Outbox:
    """Batches messages for each peer, in order. Messages added in one pass of the event loop share a frame."""

    def __init__(self, write: Callable[[bytes, bytes], None]) -> None:
        self._write = write
        self._loop = asyncio.get_running_loop()
        self._frames: dict[bytes, bytearray] = {}  # by peer
        self._due: set[bytes] = set()
        self._timer: asyncio.TimerHandle | None = None

    def add(self, peer: bytes, message: bytes, may_wait: bool) -> None:
        frame = self._frames.get(peer)
        if frame and len(frame) + len(message) <= _FULL_BYTES:
            frame += message
        else:
            self._send(peer)
            self._frames[peer] = bytearray(message)
        if may_wait:
            self._timer = self._timer or self._loop.call_later(HOLD_SECONDS, self.flush)
        elif peer not in self._due:
            if not self._due:
                self._loop.call_soon(self._send_due)
            self._due.add(peer)

    def flush(self) -> None:
        self._due.update(self._frames)
        self._send_due()

    def _send_due(self) -> None:
        while self._due:
            self._send(self._due.pop())
        if self._timer and not self._frames:
            self._timer.cancel()
            self._timer = None

    def _send(self, peer: bytes) -> None:
        if frame := self._frames.pop(peer, None):
            self._write(peer, bytes(frame))
