"""What the clients of all providers share."""

import itertools
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any, Self, TypeVar

from commonadk_protocol.messages import Model

from ..turn import Turn, current_turn

T = TypeVar("T")
Request = dict[str, Any]

RETRIES = 2
"""After a passing fault: a 429, a 5xx or a failed connection."""


def api_key(model: Model) -> str:
    """Never empty, or a client would send the key of its usual provider to somebody else's server."""
    return os.environ.get(model.api_key_env or "", "").strip() or "not-needed"


class Replay:
    """A finished stream, with the methods that SDKs call on a live one."""

    def __init__(self, chunks: Iterable[Any]) -> None:
        self._chunks = iter(chunks)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        for chunk in self._chunks:
            return chunk
        raise StopAsyncIteration

    async def __aenter__(self) -> Self:
        return self

    async def close(self, *_: object) -> None:
        pass

    __aexit__ = aclose = close


def relay(ask: Callable[[Turn, Request], Awaitable[Iterable[Any]]]) -> Callable[..., Awaitable[Replay]]:
    """A stand-in for a client's streaming method. `ask` makes the model call and returns its chunks."""

    async def method(**request: Any) -> Replay:
        turn = current_turn.get()
        await turn.before_model()
        try:
            return Replay(await ask(turn, request))
        except Exception as error:
            await turn.stop(error)

    return method


def with_keepsakes(replies: list[T], turn: Turn) -> Iterator[tuple[T, Any]]:
    """Pair each reply that has calls with what its provider wants back. Those of earlier turns get None."""
    return zip(reversed(replies), itertools.chain(reversed(turn.keepsakes), itertools.repeat(None)), strict=False)
