"""A call that runs apart from its turn: one that waited for approval, say, or that takes a `Context`."""

from collections.abc import Callable

from pydantic import BaseModel

from commonadk_protocol import messages as m
from commonadk_workers.gateway.exchange import Exchange
from commonadk_workers.tools.execution import Executor
from commonadk_workers.tools.functions import Runnable
from commonadk_workers.tools.with_context import run_with_context

from .observed import Observed


class LoneCall(Observed):
    def __init__(self, start: m.StartCall, send: Callable[[BaseModel], None]) -> None:
        super().__init__(start, send)
        self._start = start

    def admit(self, exchange: Exchange) -> bool:
        exchange.is_of_tool = True
        return super().admit(exchange)

    async def run(self, executor: Executor, function: Runnable) -> None:
        start = self._start
        call = start.arguments, start.tool_timeout, start.context, self.files.all.values(), start.only_check
        self.tell(m.Returned, call=0, **await run_with_context(executor, function, *call))
