"""A plain function from text to text, which may use any framework. Its model calls are seen, and it has no tools."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Iterator
from typing import Any

from commonadk_workers.existing.turn import Turn
from commonadk_workers.tools.context_parameters import context_parameters, needs_of

accepts, needs = callable, needs_of


def install_gate() -> None:
    pass


async def tools(function: Any) -> dict[str, bool]:
    return {}


async def run(turn: Turn, function: Any) -> Any:
    given = turn.prompt if turn.input is None else turn.input
    contexts = dict.fromkeys(context_parameters(function), turn.our_context)
    if isinstance(given, dict):
        answer = await asyncio.to_thread(function, **given | contexts)
    elif contexts:  # they may stand before the parameter that takes the text, and there may be none that does
        first = [name for name in inspect.signature(function).parameters if name not in contexts][:1]
        answer = await asyncio.to_thread(function, **dict.fromkeys(first, given), **contexts)
    else:
        answer = await asyncio.to_thread(function, given)
    answer = await answer if inspect.isawaitable(answer) else answer
    if isinstance(answer, AsyncIterator):
        answer = "".join([piece async for piece in answer])
    elif isinstance(answer, Iterator):
        answer = await asyncio.to_thread("".join, answer)
    return turn.pick(answer) if turn.start.output else answer
