"""Answers a run's offers with what the client has in place of real replies and results."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from commonadk_protocol import replies
from commonadk_protocol.events import Event

if TYPE_CHECKING:
    from commonadk_protocol.clients import StandIn


class StandIns(Protocol):
    offline: dict[str, str] | None
    """For a run that must reach no provider: the variables that gave providers' addresses to the recorded one."""

    async def give(self, offer: replies.Offer) -> "StandIn | None":
        """None lets the real thing happen. If this raises, the run is cancelled."""

    def saw(self, event: Event) -> None: ...


class Offers:
    """The open offers of one request."""

    def __init__(self, stand_ins: StandIns, reply: Callable[..., None], give_up: Callable[[Exception], None]) -> None:
        self._stand_ins, self._reply, self._give_up = stand_ins, reply, give_up
        self._open: dict[int, asyncio.Task[None]] = {}

    def receive(self, message: replies.Offer | replies.StopCall) -> None:
        if isinstance(message, replies.Offer):
            self._open[message.call] = asyncio.create_task(self._answer(message))
        elif task := self._open.pop(message.call, None):
            task.cancel()

    def stop(self) -> None:
        while self._open:
            self._open.popitem()[1].cancel()

    async def _answer(self, offer: replies.Offer) -> None:
        try:
            given = await self._stand_ins.give(offer)
            self._reply(call=offer.call, stand_in=given and given.model_dump())
        except Exception as error:
            self._give_up(error)
        self._open.pop(offer.call, None)
