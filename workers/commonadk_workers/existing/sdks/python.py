"""A plain function from text to text, which may use any framework. Its model calls are seen, and it has no tools."""

import asyncio
import inspect
import json
from collections.abc import AsyncIterator, Callable, Iterator
from functools import cache, partial
from typing import Any

from commonadk_protocol.context import Context
from commonadk_workers.existing.turn import Turn
from commonadk_workers.tools.context_parameters import context_parameters, needs_of
from commonadk_workers.tools.functions import Function

accepts, needs = callable, needs_of


def install_gate() -> None:
    pass


async def tools(function: Any) -> dict[str, bool]:
    return {}


async def run(turn: Turn, function: Any) -> Any:
    given = turn.prompt if turn.input is None else turn.input
    answer = await asyncio.to_thread(lambda: _bound(function, given, turn.our_context)())
    answer = await answer if inspect.isawaitable(answer) else answer
    if isinstance(answer, AsyncIterator):
        answer = "".join([piece async for piece in answer])
    elif isinstance(answer, Iterator):
        answer = await asyncio.to_thread("".join, answer)
    return turn.pick(answer) if turn.start.output else answer


def _bound(function: Any, given: Any, ours: Context) -> Callable[[], Any]:
    """A mapping is its arguments, as a tool's are. Anything else goes to its first parameter, if it has one."""
    contexts = dict.fromkeys(context_parameters(function), ours)
    if not isinstance(given, dict):
        first = next((name for name in inspect.signature(function).parameters if name not in contexts), None)
        if first and not contexts:
            return partial(function, given)
        given = {first: given} if first else {}
    try:
        return _described(function).bind(json.dumps(given))
    except TypeError:  # one of its types is a framework's own, which nothing can validate
        return partial(function, **given | contexts)


@cache
def _described(function: Any) -> Function:
    return Function(getattr(function, "__name__", "the function"), function)
