"""A run, as the client that started it sees it."""

from collections.abc import AsyncGenerator
from typing import Any, cast

from commonadk_protocol.events import Event, RunError, TextDelta, from_wire

from ..errors import CommonADKError
from ..runs.result import RunResult
from ..runs.trace import Trace
from .connection import Exchange


class RunHandle:
    def __init__(self, exchange: Exchange) -> None:
        self.trace = Trace()
        self.cancel = exchange.cancel
        self._exchange = exchange

    @property
    def added(self) -> list[dict[str, Any]] | None:
        """What the run added to a history that the client sent."""
        return cast(list[dict[str, Any]] | None, self._exchange.result)

    async def events(self) -> AsyncGenerator[Event, None]:
        """Raises only if the run never starts. Once it has, the last event says how it ended."""
        last = None
        try:
            while data := await self._exchange.next_event():
                last = from_wire(data)
                if not isinstance(last, TextDelta):
                    self.trace.append(last)
                yield last
        except CommonADKError as error:
            if last is None:
                raise
            if self.trace.final_event() is None:
                last = RunError(seq=last.seq + 1, run_id=last.run_id, message=str(error), error_type="FleetError")
                self.trace.append(last)
                yield last
        finally:
            self.cancel()  # nobody is listening any more

    async def result(self) -> RunResult:
        async for _ in self.events():
            pass
        return RunResult.of(self.trace)
