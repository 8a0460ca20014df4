"""A client's connection to a coordinator. Requests are plain maps, so that `run` does not import pydantic."""

import asyncio
import contextlib
import itertools
import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from commonadk import errors
from commonadk.terminal import Detail, print_notice
from commonadk_protocol import codec, replies
from commonadk_protocol.files import File
from commonadk_protocol.inbox import Inbox
from commonadk_protocol.link import HEARTBEAT_SECONDS, MISSED_HEARTBEATS, Dealer

from .stand_ins import Offers, StandIns

if TYPE_CHECKING:
    from .caller import CallerCode

R = TypeVar("R", bound=replies.Reply)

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


class OpenRequest:
    """One request that has been sent, and the replies to it."""

    def __init__(self, connection: "Connection", number: int, code: "CallerCode | None") -> None:
        self.code = code
        self.offers: Offers | None = None
        self._fault: Exception | None = None  # of the code that answers offers
        self.inbox: Inbox[replies.Reply] = Inbox()
        self.result: Any = None
        self.artifacts: list[File] = []
        self.run_id: str | None = None
        self.resumable = False
        """Whether the request has failed and left a run to carry on."""
        self._connection = connection
        self._number = number
        self._ending: replies.Done | replies.Failed | None = None

    @property
    def is_open(self) -> bool:
        return self._connection.has_open(self._number)

    async def next(self, *wanted: type[R]) -> R | None:
        """The next reply of that kind, or None once the request is done. Raises if it has failed."""
        while not isinstance(reply := self._ending or await self.inbox.get(), wanted):
            match reply:
                case replies.Failed() | replies.Done() if self._fault:
                    raise self._fault
                case replies.Notice():
                    self._connection.notice(reply)
                case replies.Artifact():
                    self.artifacts.append(File.restored(**vars(reply)))
                case replies.Accepted():
                    self.run_id = reply.run_id
                case replies.Failed():
                    self._ending, self.resumable = reply, reply.resumable
                    raise _error(reply)
                case replies.Done():
                    self._ending, self.result = reply, reply.result
                    return None
        return reply

    def end(self, reply: replies.Done | replies.Failed) -> None:
        self.inbox.put(reply)
        if self.code:
            self.code.stop()
        if self.offers:
            self.offers.stop()

    def give_up(self, fault: Exception) -> None:
        """Cancel the request. `next` raises this once it has ended."""
        self._fault = fault
        self.cancel()

    def cancel(self, resumable: bool = False, leaves: bool = False) -> None:
        self._connection.cancel(self._number, resumable, leaves)


class Connection:
    """Sends requests, routes each reply to its request, and notices when the coordinator has gone."""

    def __init__(self, address: str, on_notice: Callable[[str], None]) -> None:
        self._on_notice = on_notice
        self._noticed: set[str] = set()
        self._numbers = itertools.count(1)
        self._open: dict[int, OpenRequest] = {}
        self._broken: str | None = None
        self._silent_for = 0
        self._link = Dealer(address, os.urandom(8).hex().encode(), self._receive, self._lost)
        self._watching = asyncio.create_task(self._watch())

    @property
    def is_open(self) -> bool:
        return self._broken is None

    def has_open(self, number: int) -> bool:
        return number in self._open

    def request(
        self, kind: str, code: "CallerCode | None" = None, stand_ins: StandIns | None = None, **fields: Any
    ) -> OpenRequest:
        if self._broken:
            raise errors.FleetError(self._broken)
        number = next(self._numbers)
        fields |= {"has_stand_ins": True, "offline": stand_ins.offline} if stand_ins else {}
        try:
            self._link.send(codec.pack({"type": kind, "id": number, **fields}))
        except codec.MessageTooLarge as error:
            raise errors.InvalidRequest(f"the prompt or its conversation is too long: {error}") from None
        request = self._open[number] = OpenRequest(self, number, code)
        if stand_ins:
            request.offers = Offers(stand_ins, partial(self._send_result, number), request.give_up)
        return request

    async def call(self, kind: str, **fields: Any) -> Any:
        """Send a request that has no events, and return its result."""
        request = self.request(kind, **fields)
        try:
            await request.next(replies.RunEvent)
        finally:
            request.cancel()
        return request.result

    def notice(self, notice: replies.Notice) -> None:
        if notice.detail:
            print_notice(Detail(notice.text))
        elif notice.text not in self._noticed:
            self._on_notice(notice.text)
        if notice.standing:
            self._noticed.add(notice.text)

    def cancel(self, number: int, resumable: bool = False, leaves: bool = False) -> None:
        if number in self._open:
            self._link.send(codec.pack({"type": "cancel", "id": number, "resumable": resumable, "leaves": leaves}))

    async def close(self) -> None:
        """Cancel the open requests and wait for their endings. A fleet that stopped first would interrupt them."""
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
            if message["type"] == "refused":
                self._fail_all(f"the coordinator refused a request: {message['reason']}")
            elif message.get("id") in self._open and (reply := replies.decode(message)):
                self._take(message["id"], reply)

    def _take(self, number: int, reply: replies.Reply) -> None:
        request = self._open[number]
        if isinstance(reply, replies.Done | replies.Failed):
            self._open.pop(number).end(reply)
        elif isinstance(reply, replies.Callback | replies.Offer):
            if request.offers and isinstance(reply, replies.Offer | replies.StopCall):
                request.offers.receive(reply)
            if request.code and not isinstance(reply, replies.Offer):
                request.code.receive(reply, partial(self._send_result, number))
        else:
            request.inbox.put(reply)

    def _send_result(self, number: int, **fields: Any) -> None:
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
                for number in self._open:  # the coordinator reads these if it wakes
                    self.cancel(number, leaves=True)
                self._fail_all(f"the coordinator has not answered for {MISSED_HEARTBEATS} s; `commonadk down` ends it")

    def _fail_all(self, why: str) -> None:
        while self._open:
            self._open.popitem()[1].end(replies.Failed("FleetError", why, resumable=True))


def _error(failed: replies.Failed) -> errors.CommonADKError:
    if failed.kind == "ValidationError":
        return errors.ValidationError(failed.errors)
    if failed.kind == "Cancelled":
        return errors.RunFailed(failed.message, "Cancelled")
    return _KINDS.get(failed.kind, errors.FleetError)(failed.message)
