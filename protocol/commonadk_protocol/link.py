"""The two ends of the socket, drained from the event loop. They drop no message silently.

ZeroMQ's own heartbeats stay off: they are answered while Python is frozen, and with a full queue they
cut live peers. Liveness is the `heartbeat` message's job.
"""

import asyncio
import contextlib
import os
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import zmq

from .codec import MAX_FRAME_BYTES
from .outbox import Outbox

HEARTBEAT_SECONDS = 1.0
MISSED_HEARTBEATS = 8
MAX_BACKLOG_BYTES = 4 * MAX_FRAME_BYTES

_BATCH = 16  # frames read before the loop's other work gets its turn
_RETRY_SECONDS = 0.01
_LINGER_MS = 1000  # long enough to send the last messages; the default would wait for ever
# Plain ints, because operators on pyzmq's enums cost more than the calls that they go into.
_EVENTS, _POLLIN, _NOBLOCK = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.NOBLOCK)
_MORE = int(zmq.NOBLOCK | zmq.SNDMORE)
_RCVMORE = int(zmq.RCVMORE)


class Watched:
    """Calls `read` once for each message that reaches a socket."""

    def __init__(self, socket: zmq.Socket[bytes], read: Callable[[], None]) -> None:
        self._socket = socket
        self._read = read
        self._loop = asyncio.get_running_loop()
        self._due = False
        self._loop.add_reader(socket.FD, self._drain)
        self.recheck()

    def recheck(self) -> None:
        """Call after a send: the descriptor is edge-triggered, and a send can swallow the edge."""
        if not self._due:
            self._due = True
            self._loop.call_soon(self._drain)

    def readable(self) -> bool:
        return not self._socket.closed and bool(self._socket.get(_EVENTS) & _POLLIN)  # type: ignore[operator]

    def _drain(self) -> None:
        self._due = True  # sends made while reading are covered by the next check of this loop
        more = True  # stays true if a reader raises, so that the rest are still read
        try:
            for _ in range(_BATCH):
                if not (more := self.readable()):
                    break
                self._read()
        finally:
            self._due = False
            if more:
                self.recheck()

    def close(self, linger_ms: int) -> None:
        self._loop.remove_reader(self._socket.FD)
        self._socket.close(linger_ms)


@dataclass
class _Backlog:
    frames: deque[bytes] = field(default_factory=deque)
    size: int = 0


class Router:
    """The coordinator's end. It calls `on_lost(peer, reason)` when a frame cannot be delivered."""

    def __init__(
        self,
        address: str,
        on_message: Callable[[bytes, list[bytes]], None],
        on_lost: Callable[[bytes, str], None],
    ) -> None:
        self._on_message = on_message
        self._on_lost = on_lost
        self._loop = asyncio.get_running_loop()
        self._backlogs: dict[bytes, _Backlog] = {}
        self._outbox = Outbox(self._write)
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.ROUTER)
        self._socket.set(zmq.ROUTER_MANDATORY, 1)  # or sends to a full or absent peer vanish
        self._socket.set(zmq.MAXMSGSIZE, MAX_FRAME_BYTES)
        self._address = address
        self._bind(address)
        self._watched = Watched(self._socket, self._read)

    def send(self, peer: bytes, message: bytes, may_wait: bool = False) -> None:
        self._outbox.add(peer, message, may_wait)

    def keep_listening(self) -> None:
        """Bind an ipc address again if a cleaner of /tmp has deleted its file. Peers that are waiting then connect."""
        if not (path := Path(self._address.removeprefix("ipc://"))).exists():
            with contextlib.suppress(OSError, zmq.ZMQError):
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                if path.parent.lstat().st_uid == os.geteuid():  # another user may have made the folder first
                    self._bind(self._address)
                    self._watched.recheck()

    def close(self) -> None:
        self._outbox.flush()
        self._watched.close(_LINGER_MS)
        self._context.term()

    def _bind(self, address: str) -> None:
        self._socket.bind(address)

    def _write(self, peer: bytes, frame: bytes) -> None:
        """Never blocks: frames for a slow peer wait in a backlog of its own."""
        backlog = self._backlogs.get(peer)
        if backlog is None:
            if self._offer(peer, frame):
                return
            backlog = self._backlogs[peer] = _Backlog()
            self._loop.call_later(_RETRY_SECONDS, self._flush, peer)
        if backlog.size <= MAX_BACKLOG_BYTES < backlog.size + len(frame):
            self._loop.call_soon(self._on_lost, peer, f"left {MAX_BACKLOG_BYTES >> 20} MiB of messages unread")
        backlog.frames.append(frame)
        backlog.size += len(frame)

    def _offer(self, peer: bytes, frame: bytes) -> bool:
        """Try to send a frame. Returns False if the peer's queue is full."""
        try:
            self._socket.send(peer, _MORE)
            self._socket.send(frame, _NOBLOCK)
        except zmq.Again:
            return False
        except zmq.ZMQError as error:
            if error.errno != zmq.EHOSTUNREACH:
                raise
            self._loop.call_soon(self._on_lost, peer, "disconnected")
        finally:
            self._watched.recheck()
        return True

    def _flush(self, peer: bytes) -> None:
        if self._socket.closed:
            return
        backlog = self._backlogs[peer]
        while backlog.frames and self._offer(peer, backlog.frames[0]):
            backlog.size -= len(backlog.frames.popleft())
        if backlog.frames:
            self._loop.call_later(_RETRY_SECONDS, self._flush, peer)
        else:
            del self._backlogs[peer]

    def _read(self) -> None:
        peer = self._socket.recv(_NOBLOCK)
        frames = [self._socket.recv(_NOBLOCK)]
        while self._socket.get(_RCVMORE):
            frames.append(self._socket.recv(_NOBLOCK))
        self._on_message(peer, frames)


class Dealer:
    """A worker's or a client's end. It calls `on_lost()` once the last frame of a closed connection is read."""

    _MONITORED = zmq.EVENT_DISCONNECTED

    def __init__(
        self, address: str, identity: bytes, on_frame: Callable[[bytes], None], on_lost: Callable[[], None]
    ) -> None:
        self._on_frame = on_frame
        self._on_lost = on_lost
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.DEALER)
        self._socket.set(zmq.ROUTING_ID, identity)
        # A sender waits for answers before it says much more, so this queue needs no cap of its own.
        self._socket.set(zmq.SNDHWM, 0)
        self._monitor = self._socket.get_monitor_socket(self._MONITORED)
        self._connect(address)
        self._outbox = Outbox(self._write)
        self._watched = Watched(self._socket, self._read)
        self._watched_monitor = Watched(self._monitor, self._monitored)

    def send(self, message: bytes, may_wait: bool = False) -> None:
        self._outbox.add(b"", message, may_wait)

    def flush(self) -> None:
        """Send the queued messages now, for when the event loop may not run again."""
        self._outbox.flush()

    def close(self, *, flush: bool) -> None:
        self._outbox.flush()
        self._socket.disable_monitor()
        self._watched_monitor.close(0)
        self._watched.close(_LINGER_MS if flush else 0)
        self._context.term()

    def _connect(self, address: str) -> None:
        self._socket.connect(address)

    def _write(self, _peer: bytes, frame: bytes) -> None:
        self._socket.send(frame, _NOBLOCK)
        self._watched.recheck()

    def _read(self) -> None:
        self._on_frame(self._socket.recv(_NOBLOCK))

    def _monitored(self) -> None:
        self._monitor.recv_multipart()
        self._disconnected()

    def _disconnected(self) -> None:
        while self._watched.readable():
            self._read()
        self._on_lost()
