"""Spreads an HTTP client's requests over small pools, since httpx goes through a whole pool for each request."""

import asyncio
import sys
from collections.abc import Callable
from contextvars import Context
from functools import cache
from typing import Any

_WIDTH = 8
_IDLE_SECONDS = 5  # as long as httpx keeps a connection


@cache
def shared_client(kind: Any, for_any_loop: bool) -> Any:
    """One for the whole worker. A kept connection belongs to the event loop that opened it."""
    return kind(limits=_httpx_of(kind).Limits(max_keepalive_connections=0)) if for_any_loop else laned(kind)


def laned(kind: Any, **settings: Any) -> Any:
    """`kind` is an async client class of httpx, or of its fork."""
    settings["verify"] = _httpx_of(kind).create_ssl_context()  # making one costs several turns' worth of CPU
    front = kind(**settings)
    front.send = _Lanes(lambda: kind(**settings)).send
    return front


def _httpx_of(kind: Any) -> Any:
    return next(sys.modules[c.__module__.partition(".")[0]] for c in kind.__mro__ if c.__name__ == "AsyncClient")


class _Lanes:
    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make
        self._load: dict[Any, int] = {}  # by client. None is made early, so all see the same proxy variables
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

        async def close() -> None:
            del response.aclose
            self._leave(lane)
            await response.aclose()

        response.aclose = close
        return response

    def _leave(self, lane: Any) -> None:
        self._load[lane] -= 1
        if not self._load[lane] and lane is not next(iter(self._load)):
            self._closers[lane] = asyncio.create_task(self._close_later(lane), context=Context())  # so it holds no turn

    async def _close_later(self, lane: Any) -> None:
        await asyncio.sleep(_IDLE_SECONDS)
        del self._load[lane]
        try:
            await lane.aclose()
        finally:
            del self._closers[lane]
