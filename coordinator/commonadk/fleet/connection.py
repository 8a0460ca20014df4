"""A client's connection to a coordinator. It works on plain maps, to spare `run` the import of pydantic."""

import asyncio
import contextlib
import itertools
import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from commonadk_protocol import codec
from commonadk_protocol.inbox import Inbox
from commonadk_protocol.link import HEARTBEAT_SECONDS, MISSED_HEARTBEATS, Dealer

from .. import errors

if TYPE_CHECKING:
    from .caller import Caller

_RAISED_AS_THEY_ARE = (
    "InvalidRequest",
    "AlreadyStarted",
    "UnknownAgent",
    "MissingVariables",
    "JournalError",
    "FleetFull",
)
_KINDS: dict[str, type[errors.CommonADKError]] = {name: getattr(errors, name) for name in _RAISED_AS_THEY_ARE}
_FAREWELL_SECONDS = 2


class Exchange:
    """One request, and the messages that answer it."""

    def __init__(self, connection: "Connection", number: int, caller: "Caller | None") -> None:
        self.caller = caller
        self.inbox: Inbox[dict[str, Any]] = Inbox()
        self.result: Any = None
        self.run_id: str | None = None
        self.resumable = False
        """Whether its failure has left a run to carry on."""
        self._connection = connection
        self._number = number

    @property
    def is_open(self) -> bool:
        return self._connection.has_open(self._number)

    async def next_event(self) -> dict[str, Any] | None:
        """The next `event` message, or None once the request is done. Raises if it failed."""
        return await self._next("event")

    async def admitted(self) -> str:
        await self._next("admitted")
        assert self.run_id
        return self.run_id

    async def _next(self, wanted: str) -> dict[str, Any] | None:
        while True:
            match message := await self.inbox.get():
                case {"type": "notice"}:
                    self._connection.notice(message)
                case {"type": "accepted"}:
                    self.run_id = message["run_id"]
                case {"type": kind} if kind == wanted:
                    return message
                case {"type": "failed"}:
                    self.resumable = message["resumable"]
                    raise _error(message)
                case {"type": "done"}:
                    self.result = message["result"]
                    return None

    def end(self, message: dict[str, Any]) -> None:
        self.inbox.put(message)
        if self.caller:
            self.caller.stop()

    def cancel(self, resumable: bool = False) -> None:
        self._connection.cancel(self._number, resumable)


class Connection:
    def __init__(self, address: str, on_notice: Callable[[str], None]) -> None:
        self._on_notice = on_notice
        self._noticed: set[str] = set()
        self._numbers = itertools.count(1)
        self._open: dict[int, Exchange] = {}
        self._broken: str | None = None
        self._silent_for = 0
        self._link = Dealer(address, os.urandom(8).hex().encode(), self._receive, self._lost)
        self._watching = asyncio.create_task(self._watch())

    @property
    def is_open(self) -> bool:
        return self._broken is None

    def has_open(self, number: int) -> bool:
        return number in self._open

    def request(self, kind: str, caller: "Caller | None" = None, **fields: Any) -> Exchange:
        if self._broken:
            raise errors.FleetError(self._broken)
        number = next(self._numbers)
        try:
            self._link.send(codec.pack({"type": kind, "id": number, **fields}))
        except codec.MessageTooLarge as error:
            raise errors.InvalidRequest(f"the prompt or its conversation is too long: {error}") from None
        self._open[number] = Exchange(self, number, caller)
        return self._open[number]

    async def call(self, kind: str, **fields: Any) -> Any:
        exchange = self.request(kind, **fields)
        try:
            await exchange.next_event()
        finally:
            exchange.cancel()
        return exchange.result

    def notice(self, message: dict[str, Any]) -> None:
        if message["text"] not in self._noticed:
            self._on_notice(message["text"])
        if message.get("standing"):  # it comes with every run, and once is enough
            self._noticed.add(message["text"])

    def cancel(self, number: int, resumable: bool = False) -> None:
        if number in self._open:
            self._link.send(codec.pack({"type": "cancel", "id": number, "resumable": resumable}))

    async def close(self) -> None:
        """Cancels what is open, and waits to hear so: a fleet that stopped first would leave those runs interrupted."""
        flush, self._broken = self._broken is None, "the connection to the fleet was closed"
        for number in self._open:
            self.cancel(number)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_FAREWELL_SECONDS):
                    while self._open:
                        await asyncio.sleep(0.005)
        finally:
            self._fail_all(self._broken)
            self._watching.cancel()
            self._link.close(flush=flush)

    def _receive(self, frame: bytes) -> None:
        self._silent_for = 0
        try:
            messages = codec.unpack(frame)
        except codec.ProtocolError as error:
            messages = [{"type": "refused", "reason": str(error)}]
        for message in messages:
            self._take(message)

    def _take(self, message: dict[str, Any]) -> None:
        if message["type"] == "refused":
            self._fail_all(f"the coordinator refused a request: {message['reason']}")
        elif exchange := self._open.get(message.get("id", 0)):
            if message["type"] in ("done", "failed"):
                self._open.pop(message["id"]).end(message)
            elif exchange.caller and message["type"] in ("call", "check", "stop_call"):
                exchange.caller.receive(message, partial(self._answer, message["id"]))
            else:
                exchange.inbox.put(message)

    def _answer(self, number: int, **fields: Any) -> None:
        if number in self._open:
            self._link.send(codec.pack({"type": "result", "id": number, **fields}))

    def _lost(self) -> None:
        self._broken = "the coordinator has gone; `commonadk logs` may say why"
        self._fail_all(self._broken)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            self._silent_for = self._silent_for + 1 if self._open else 0
            if self._silent_for > MISSED_HEARTBEATS:
                for number in self._open:  # for when it wakes
                    self.cancel(number, resumable=True)
                self._fail_all(f"the coordinator has not answered for {MISSED_HEARTBEATS} s; `commonadk down` ends it")

    def _fail_all(self, why: str) -> None:
        failed = {"type": "failed", "kind": "FleetError", "message": why, "resumable": True}
        while self._open:
            self._open.popitem()[1].end(failed)


def _error(failed: dict[str, Any]) -> errors.CommonADKError:
    if failed["kind"] == "ValidationError":
        return errors.ValidationError(failed["errors"])
    if failed["kind"] == "Cancelled":
        return errors.RunFailed(failed["message"], "Cancelled")
    return _KINDS.get(failed["kind"], errors.FleetError)(failed["message"])
