"""Runs a function that the coordinator has allowed, within an SDK's turn or by itself."""

import time
from collections.abc import Callable

from pydantic import BaseModel

from commonadk_protocol import messages as m
from commonadk_protocol.events import ms_since

from .scope import Scope
from .tools.execution import Executor
from .tools.functions import Function


async def run_function(
    executor: Executor, function: Function, arguments: str, timeout: float, turn: int, call: int
) -> m.Returned:
    started = time.perf_counter()
    outcome = await executor.run(function, arguments, timeout)
    return m.Returned(turn=turn, call=call, **outcome.fields, duration_ms=ms_since(started))


class LoneCall(Scope):
    """A call whose turn has left the worker: one that waited for approval, say."""

    def __init__(self, start: m.StartCall, send: Callable[[BaseModel], None]) -> None:
        super().__init__(start.turn, send)
        self.agent = start.agent
        self._start = start

    async def run(self, executor: Executor, function: Function) -> None:
        start = self._start
        self._report(await run_function(executor, function, start.arguments, start.tool_timeout, start.turn, 0))
