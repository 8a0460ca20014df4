"""A call whose turn has left the worker: one that waited for approval, say."""

import time
from collections.abc import Callable

from pydantic import BaseModel

from commonadk_protocol import messages as m
from commonadk_protocol.events import ms_since
from commonadk_workers.tools.execution import Executor
from commonadk_workers.tools.functions import Runnable

from .observed import Observed


class LoneCall(Observed):
    def __init__(self, start: m.StartCall, send: Callable[[BaseModel], None]) -> None:
        super().__init__(start, send)
        self._start = start

    async def run(self, executor: Executor, function: Runnable) -> None:
        started = time.perf_counter()
        outcome = await executor.run(function, self._start.arguments, self._start.tool_timeout)
        self.tell(m.Returned, call=0, **outcome.fields, duration_ms=ms_since(started))
