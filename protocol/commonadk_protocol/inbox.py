"""A queue with one reader, at a fraction of the cost of asyncio's."""

import asyncio
from collections import deque
from typing import TypeVar

T = TypeVar("T")


class Inbox(deque[T]):
    _reader: asyncio.Future[None] | None = None

    def put(self, item: T) -> None:
        self.append(item)
        if self._reader and not self._reader.done():
            self._reader.set_result(None)

    async def get(self) -> T:
        while not self:
            self._reader = asyncio.get_running_loop().create_future()
            await self._reader
        return self.popleft()
