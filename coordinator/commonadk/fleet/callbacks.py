"""The coordinator's end of the tools and output types that live in a client's process. caller.py is the other."""

import asyncio
import itertools
from collections.abc import Callable, Collection
from typing import Any

from commonadk_protocol.clients import Result


class Callbacks:
    """A client that dies answers nothing. Its run is then interrupted, which ends the wait."""

    def __init__(self, say: Callable[..., None], types: Collection[str | None]) -> None:
        self._say = say
        self._types = types
        self._numbers = itertools.count()
        self._open: dict[int, asyncio.Future[Result]] = {}

    async def call(self, agent: str, tool: str, arguments: str, timeout: float) -> Result:
        return await self._ask("call", agent=agent, tool=tool, arguments=arguments, tool_timeout=timeout)

    def has_type(self, agent: str | None) -> bool:
        return agent in self._types

    async def check(self, agent: str | None, text: str) -> str | None:
        verdict = await self._ask("check", agent=agent, text=text)
        return verdict.result if verdict.failed else None

    def receive(self, result: Result) -> None:
        if (waiting := self._open.pop(result.call, None)) and not waiting.done():
            waiting.set_result(result)

    async def _ask(self, kind: str, **fields: Any) -> Result:
        number = next(self._numbers)
        self._open[number] = asyncio.get_running_loop().create_future()
        try:
            self._say(kind, call=number, **fields)
            return await self._open[number]
        finally:
            if self._open.pop(number, None):
                self._say("stop_call", call=number)
