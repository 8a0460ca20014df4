"""The two ends of a TCP link, which is always CURVE with an allow-list. Keys are in Z85."""

import contextlib
from collections.abc import Callable
from typing import Literal

import zmq
from zmq.utils import z85
from zmq.utils.monitor import parse_monitor_message

from .link import Dealer, Router, Watched

Verdict = Literal["200", "400", "500"]
"""ZAP's status code: allowed, refused, or cannot be decided just now."""

_ZAP = "inproc://zeromq.zap.01"
_HANDSHAKE_MS = 5_000
_DEAD_MS = 30_000  # a ROUTER cannot hang up on one peer, so the kernel has to
_FAILED_HANDSHAKES: dict[int, str] = {
    zmq.PROTOCOL_ERROR_ZMTP_CRYPTOGRAPHIC: "a peer has the wrong key for this coordinator; `keys add` makes a new one",
    zmq.PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH: "a peer tried to connect without a key",
}


class SecureRouter(Router):
    """The coordinator's end for hosts. `judge(key, address)` allows or refuses each connection.

    `on_frames` gets the peer's identity, its key, its address and the frames.
    """

    def __init__(
        self,
        address: str,
        secret: str,
        judge: Callable[[str, str], Verdict],
        on_frames: Callable[[bytes, str, str, list[bytes]], None],
        on_lost: Callable[[bytes, str], None],
        on_trouble: Callable[[str], None],
    ) -> None:
        self._secret, self._judge, self._on_frames, self._on_trouble = secret, judge, on_frames, on_trouble
        super().__init__(address, lambda peer, frames: None, on_lost)

    @property
    def address(self) -> str:
        return self._socket.get_string(zmq.LAST_ENDPOINT)

    def close(self) -> None:
        self._socket.disable_monitor()
        for helper in self._helpers:
            helper.close(0)
        super().close()

    def _bind(self, address: str) -> None:
        socket, self._zap = self._socket, self._context.socket(zmq.REP)
        self._zap.bind(_ZAP)
        socket.set(zmq.CURVE_SECRETKEY, self._secret.encode())
        socket.set(zmq.CURVE_SERVER, 1)
        socket.set(zmq.ZAP_DOMAIN, b"commonadk")
        socket.set(zmq.ZAP_ENFORCE_DOMAIN, 1)  # or, with no handler, any key would do
        socket.set(zmq.HANDSHAKE_IVL, _HANDSHAKE_MS)
        socket.set(zmq.IPV6, "[" in address)
        socket.set(zmq.TCP_KEEPALIVE, 1)
        socket.set(zmq.TCP_KEEPALIVE_IDLE, _DEAD_MS // 1000)
        socket.set(zmq.TCP_MAXRT, _DEAD_MS)
        self._monitor = socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL)
        try:
            socket.bind(address)
        except zmq.ZMQError as error:
            self._context.destroy(0)
            raise OSError(error.errno, zmq.strerror(error.errno or 0)) from None
        self._helpers = Watched(self._zap, self._authenticate), Watched(self._monitor, self._handshake_failed)

    def _authenticate(self) -> None:
        version, number, _domain, address, _identity, mechanism, *keys = self._zap.recv_multipart()
        key: str = z85.encode(keys[0]).decode() if mechanism == b"CURVE" else ""
        verdict = "500"
        try:
            verdict = self._judge(key, address.decode())
        finally:
            self._zap.send_multipart([version, number, verdict.encode(), b"", key.encode(), b""])

    def _handshake_failed(self) -> None:
        cause = parse_monitor_message(self._monitor.recv_multipart())["value"]
        self._on_trouble(_FAILED_HANDSHAKES.get(cause, "a peer's handshake was malformed"))

    def _read(self) -> None:
        peer, *frames = self._socket.recv_multipart(copy=False)
        with contextlib.suppress(zmq.ZMQError):  # drop a frame that has no key, as its sender is unknown
            key, address = (str(frames[0].get(name)) for name in ("User-Id", "Peer-Address"))
            self._on_frames(peer.bytes, key, address, [frame.bytes for frame in frames])


class SecureDealer(Dealer):
    """A host's end. It never reconnects, since messages could be lost between two connections.

    `on_state` is called with "connected", and then or instead with "refused", "unreachable" or "closed".
    """

    _MONITORED = zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED | zmq.EVENT_HANDSHAKE_SUCCEEDED
    _MONITORED |= zmq.EVENT_HANDSHAKE_FAILED_AUTH

    def __init__(
        self,
        address: str,
        identity: bytes,
        secret: str,
        server: str,
        on_frame: Callable[[bytes], None],
        on_state: Callable[[str], None],
    ) -> None:
        self._secret, self._server, self._on_state = secret.encode(), server.encode(), on_state
        super().__init__(address, identity, on_frame, lambda: on_state("closed"))

    def _connect(self, address: str) -> None:
        socket = self._socket
        socket.set(zmq.CURVE_SERVERKEY, self._server)
        socket.set(zmq.CURVE_PUBLICKEY, zmq.curve_public(self._secret))
        socket.set(zmq.CURVE_SECRETKEY, self._secret)
        socket.set(zmq.RECONNECT_IVL, -1)
        socket.set(zmq.IPV6, "[" in address)
        socket.connect(address)

    def _write(self, _peer: bytes, frame: bytes) -> None:
        with contextlib.suppress(zmq.Again):  # the connection has closed, which `on_state` is told
            super()._write(_peer, frame)

    def _monitored(self) -> None:
        report = parse_monitor_message(self._monitor.recv_multipart())
        if report["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self._on_state("connected")
        elif report["event"] == zmq.EVENT_HANDSHAKE_FAILED_AUTH and report["value"] == 400:
            self._on_state("refused")
        elif report["event"] == zmq.EVENT_DISCONNECTED:
            self._disconnected()
        else:
            self._on_state("unreachable")
