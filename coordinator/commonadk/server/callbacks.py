"""The coordinator's end of the tools, output types and stand-ins that live in a client's process."""

import asyncio
import itertools
from collections.abc import Callable, Collection
from dataclasses import replace

from commonadk_protocol import replies
from commonadk_protocol.clients import Result, StandIn


class Callbacks:
    """Asks a client to run its own tools and checks. A client that dies never answers: its run is interrupted."""

    def __init__(self, send: Callable[[replies.Reply], None], types: Collection[str | None]) -> None:
        self._send = send
        self._types = types
        self._numbers = itertools.count()
        self._open: dict[int, asyncio.Future[Result]] = {}

    async def call(self, asked: replies.CallTool) -> Result:
        return await self._ask(replace(asked, call=next(self._numbers)))

    def has_type(self, agent: str | None) -> bool:
        return agent in self._types

    async def check(self, agent: str | None, text: str) -> str | None:
        verdict = await self._ask(replies.CheckOutput(next(self._numbers), agent, text))
        return verdict.result if verdict.failed else None

    async def offer(self, offered: replies.Offer) -> StandIn | None:
        return (await self._ask(replace(offered, call=next(self._numbers)))).stand_in

    def receive(self, result: Result) -> None:
        if (waiting := self._open.pop(result.call, None)) and not waiting.done():
            waiting.set_result(result)

    async def _ask(self, asked: replies.CallTool | replies.CheckOutput | replies.Offer) -> Result:
        self._open[asked.call] = asyncio.get_running_loop().create_future()
        try:
            self._send(asked)
            return await self._open[asked.call]
        finally:
            if self._open.pop(asked.call, None):
                self._send(replies.StopCall(asked.call))
