"""The TCP socket that hosts join through. It takes no client's request, and knows each peer by its key."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from commonadk.errors import FleetError, InvalidRequest
from commonadk.network.addresses import resolved
from commonadk.network.bundle import Bundle, pack
from commonadk.network.keys import FILE_NAME, Allowed, Keys, editing, public_of
from commonadk.pool.log import FleetLog
from commonadk.project.files.sources import Sources
from commonadk_protocol import hosts as h
from commonadk_protocol import messages as m
from commonadk_protocol.codec import ProtocolError, only_frame
from commonadk_protocol.link import MISSED_HEARTBEATS
from commonadk_protocol.replies import HostStatus
from commonadk_protocol.secure import SecureRouter, Verdict

from .remote_machine import RemoteMachine

_REPEAT_SECONDS = 60  # a peer that keeps trying must not fill the log


class Listener:
    def __init__(self, address: str, folder: Path, log: FleetLog, on_change: Callable[[], None]) -> None:
        self.guests: dict[str, str] = {}
        """Names by key, of those that are allowed only for as long as this fleet lasts."""
        self._folder = folder
        self._log = partial(log.write, "network")
        self._on_change = on_change
        self._hosts: dict[bytes, RemoteMachine] = {}
        self._scripts: dict[str, bytes] = {}
        self._said_at: dict[str, float] = {}
        self._bundles: dict[tuple[Path, ...], Bundle] = {}
        self._packing = asyncio.Lock()
        self._allowed: dict[str, Allowed] | None = None
        self._sources = Sources()
        with editing(folder) as keys:
            self.public = public_of(keys.secret)
        try:
            self._router = SecureRouter(
                resolved(address), keys.secret, self._judge, self._receive, self._lost, self._say_once
            )
        except OSError as error:
            raise FleetError(f"cannot listen on {address}: {error.strerror}") from None
        self.address = self._router.address
        self._log(f"listening on {self.address}")

    def offering(self, runtime: str) -> list[RemoteMachine]:
        return [host for host in self._hosts.values() if runtime in host.runtimes and not host.is_leaving]

    def with_key(self, key: str) -> list[RemoteMachine]:
        return [host for host in self._hosts.values() if host.key == key]

    def share_script(self, url: str, data: bytes) -> None:
        if self._scripts.get(url) != data:
            self._scripts[url] = data
            for peer in self._hosts:
                self._send(peer, h.Script(url=url, data=data))

    def status(self) -> list[HostStatus]:
        return [host.status() for host in self._hosts.values()]

    def tick(self) -> None:
        """Silence is counted in ticks, as a worker's is."""
        allowed = self._allow_list()
        for peer, host in list(self._hosts.items()):
            host.silent_for += 1
            if host.key not in self.guests and allowed is not None and self._name_of(host.key) is None:
                self._drop(peer, "had its key revoked", m.Refused(reason=f"the key `{host.name}` has been revoked"))
            elif host.silent_for > MISSED_HEARTBEATS:
                self._drop(peer, f"was silent for {MISSED_HEARTBEATS} s")
            elif host.is_leaving and not host.processes:
                self._drop(peer, "has left", m.Shutdown())
            else:
                self._send(peer, m.Heartbeat())  # a failed send is how a closed connection is noticed

    def close(self) -> None:
        for peer in list(self._hosts):
            self._drop(peer, "was let go, as the fleet is stopping")
        self._router.close()

    def _allow_list(self) -> dict[str, Allowed] | None:
        """None while it cannot be read. Nobody may join then."""
        if self._allowed is None or self._sources.changed():
            self._sources, self._allowed = Sources(), None
            self._sources.add(self._folder / FILE_NAME)
            try:
                if public_of((keys := Keys.read(self._folder)).secret) != self.public:
                    raise InvalidRequest(
                        f"{FILE_NAME} has been made anew, so nobody joins until the fleet is restarted"
                    )
                self._allowed = {key.public: key for key in keys.workers}
            except InvalidRequest as error:
                self._say_once(str(error))
        return self._allowed

    def _name_of(self, key: str) -> str | None:
        known = (self._allow_list() or {}).get(key)
        return known.name if known and not known.revoked_at else self.guests.get(key)

    def _judge(self, key: str, address: str) -> Verdict:
        if self._name_of(key):
            return "200"
        if self._allowed is None:
            return "500"
        known = self._allowed.get(key)
        self._say_once(f"refused {address}: its key " + (f"`{known.name}` is revoked" if known else "is not listed"))
        return "400"

    def _receive(self, peer: bytes, key: str, address: str, frames: list[bytes]) -> None:
        try:
            for message in h.decode_from_host(only_frame(frames)):
                if (host := self._hosts.get(peer)) and host.key != key:
                    raise ProtocolError("this identity belongs to another key")
                if isinstance(message, m.Refused):
                    self._drop(peer, f"refused a message ({message.reason:.300})")
                elif host:
                    host.receive(message)
                elif isinstance(message, h.Join) and (name := self._name_of(key)):
                    self._admit(peer, key, name, address, message)
                else:
                    self._send(peer, h.Dropped(reason="the coordinator had given this connection up"))
                    return
        except ProtocolError as error:
            self._say_once(f"refused {self._name_of(key) or 'a peer'} at {address}: {error}")
            if peer in self._hosts:
                self._drop(peer, "broke the protocol", m.Refused(reason=str(error)))
            else:
                self._send(peer, m.Refused(reason=str(error)))

    def _admit(self, peer: bytes, key: str, name: str, address: str, join: h.Join) -> None:
        if join.edition != h.EDITION:
            editions = f"the host's workers speak edition {join.edition}, and this coordinator's {h.EDITION}"
            raise ProtocolError(f"{editions}; install the same commonadk on both")
        self._hosts[peer] = RemoteMachine(
            key, name, address, join, partial(self._send, peer), self._pack, self._on_change
        )
        self._log(f"{name} has joined from {address} ({join.machine}), for {', '.join(join.runtimes):.300}")
        for url, data in self._scripts.items():
            self._send(peer, h.Script(url=url, data=data))
        self._on_change()

    def _lost(self, peer: bytes, reason: str) -> None:
        self._drop(peer, reason)

    def _drop(self, peer: bytes, because_it: str, last_word: BaseModel | None = None) -> None:
        """From here on nothing of this connection counts."""
        if host := self._hosts.pop(peer, None):
            self._log(f"{host.name} {because_it}")
            self._send(peer, last_word or h.Dropped(reason=f"this worker {because_it}"))
            host.cut_off(because_it)
            self._on_change()

    def _send(self, peer: bytes, message: BaseModel) -> None:
        self._router.send(peer, m.encode(message))

    async def _pack(self, roots: tuple[Path, ...]) -> Bundle:
        async with self._packing:
            self._bundles = {key: bundle for key, bundle in self._bundles.items() if bundle.is_current()}
            if roots not in self._bundles:
                self._bundles[roots] = await asyncio.to_thread(pack, *roots)
            return self._bundles[roots]

    def _say_once(self, text: str) -> None:
        now = time.monotonic()
        self._said_at = {said: then for said, then in self._said_at.items() if now - then < _REPEAT_SECONDS}
        if text not in self._said_at and len(self._said_at) < _REPEAT_SECONDS:
            self._said_at[text] = now
            self._log(text)
