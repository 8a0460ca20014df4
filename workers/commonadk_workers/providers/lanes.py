"""Spreads an HTTP client's requests over small pools, since httpx goes through a whole pool for each request."""

import asyncio
import sys
from contextvars import Context
from functools import cache, partial
from typing import Any

_WIDTH = 4
_IDLE_SECONDS = 5  # as long as httpx keeps a connection

lasting_loop: asyncio.AbstractEventLoop | None = None
"""The worker's event loop. A connection belongs to the loop that opened it, so only this loop reuses connections."""


@cache
def shared_client(kind: Any) -> Any:
    """One HTTP client for the whole process. `kind` is an async client class of httpx, or of its fork."""
    httpx = _httpx_of(kind)
    verify = httpx.create_ssl_context()  # making one costs several turns' worth of CPU
    front, lanes = kind(verify=verify, limits=httpx.Limits(max_keepalive_connections=0)), _Lanes(kind, verify)

    def send(request: Any, **options: Any) -> Any:
        if asyncio.get_running_loop() is lasting_loop:
            return lanes.send(request, **options)
        return kind.send(front, request, **options)

    async def stay_open() -> None:
        """Ignore `aclose`. An SDK may close its client, but this client is shared."""

    front.send, front.aclose = send, stay_open
    return front


def _httpx_of(kind: Any) -> Any:
    return next(sys.modules[c.__module__.partition(".")[0]] for c in kind.__mro__ if c.__name__ == "AsyncClient")


class _Lanes:
    """A set of HTTP clients, called lanes, each of which serves up to `_WIDTH` requests at once."""

    def __init__(self, kind: Any, verify: Any) -> None:
        self._make = partial(kind, verify=verify)
        # Open requests by client. No client is made early, so all see the same proxy variables.
        self._load: dict[Any, int] = {}
        self._closers: dict[Any, asyncio.Task[None]] = {}

    async def send(self, request: Any, **options: Any) -> Any:
        lane = next((lane for lane, load in self._load.items() if load < _WIDTH), None) or self._make()
        self._load[lane] = self._load.get(lane, 0) + 1
        if closer := self._closers.pop(lane, None):
            closer.cancel()
        try:
            response = await lane.send(request, **options)
        except BaseException:
            self._leave(lane)
            raise
        if response.is_closed:
            self._leave(lane)
            return response

        async def close_and_leave(close: Any = response.aclose) -> None:
            response.aclose = close
            self._leave(lane)
            await close()

        response.aclose = close_and_leave
        return response

    def _leave(self, lane: Any) -> None:
        self._load[lane] -= 1
        if not self._load[lane] and lane is not next(iter(self._load)):
            # An empty context, so that the task keeps no turn alive.
            self._closers[lane] = asyncio.create_task(self._close_later(lane), context=Context())

    async def _close_later(self, lane: Any) -> None:
        await asyncio.sleep(_IDLE_SECONDS)
        del self._load[lane]
        try:
            await lane.aclose()
        finally:
            del self._closers[lane]
