"""What the clients of all providers share."""

import asyncio
import itertools
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from typing import Any, NamedTuple, Self, TypeVar

from commonadk_protocol.messages import Model

from ..turn import Tool, Turn, current_turn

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
        async with turn.asking():
            await turn.before_model()
            try:
                return Replay(await ask(turn, {name: value for name, value in request.items() if _is_given(value)}))
            except Exception as error:
                await turn.stop(error)

    return method


def _is_given(value: Any) -> bool:
    return value is not None and type(value).__name__ not in ("NotGiven", "Omit")


class Settings(NamedTuple):
    """The rest of an SDK's request, which counts only in an adjusted turn."""

    body: dict[str, Any]
    options: dict[str, Any]
    """For the client, and not for the provider."""

    @classmethod
    def of(cls, turn: Turn, request: Request, *left_out: str) -> Self:
        rest = dict(request) if turn.is_adjusted else {}
        options: dict[str, Any] = {name: rest.pop(name) for name in ("extra_headers", "extra_query") if name in rest}
        rest |= rest.pop("extra_body", {})
        left_out = (*left_out, "model", "stream", "stream_options", "timeout", "tools")
        return cls({name: value for name, value in rest.items() if name not in left_out}, options)


def declarations(
    turn: Turn, request: Request, declare: Callable[[Tool], dict[str, Any]], name_of: Callable[[Any], str | None]
) -> list[dict[str, Any]]:
    """The tools to offer. In an adjusted turn the SDK chooses them, but ours keep their exact schemas."""
    ours: dict[str | None, dict[str, Any]] = {tool.name: declare(tool) for tool in turn.tools}
    if not turn.is_adjusted:
        return list(ours.values())
    return [
        ours[name] | {key: tool[key] for key in tool.keys() & {"cache_control"}} if name in ours else dict(tool)
        for tool in request.get("tools", ())
        for name in [name_of(tool)]
    ]


async def retried(attempt: Callable[[], AsyncGenerator[T, None]]) -> AsyncGenerator[T, None]:
    """For a client that has no retries of its own that work."""
    for number in itertools.count():
        heard = False
        try:
            async with aclosing(attempt()) as chunks:
                async for chunk in chunks:
                    heard = True
                    yield chunk
            return
        except Exception as error:
            status = getattr(error, "status_code", None) or 0
            if heard or number == RETRIES or (status != 429 and status < 500):
                raise
            pause = getattr(error, "retry_after", None)
        await asyncio.sleep(0.5 * 2**number if pause is None else pause)
