"""A turn that resumes by replay. Its model calls and tool calls are recorded, or get their recorded results."""

import asyncio
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from pydantic import BaseModel

from commonadk_protocol import messages as m
from commonadk_workers.gateway.exchange import Exchange
from commonadk_workers.turns.deltas import Deltas
from commonadk_workers.turns.observed import Observed

from .calls import Call

QUIET_SECONDS = 0.02


@dataclass
class Step:
    """A model call of a recorded turn, while it is in flight."""

    at: m.Position
    request: m.Fingerprint
    is_shown: bool
    is_aside: bool = False
    number: int = -1
    deltas: Deltas | None = None


class RecordedTurn(Observed):
    """The base of existing agents' and islands' turns. A subclass's `admit` must put each model call into `_steps`."""

    def __init__(self, start: m.StartExisting | m.StartBuilt, send: Callable[[BaseModel], None]) -> None:
        super().__init__(start, send)
        self.has_handed_off = False
        self._steps: dict[Exchange, Step] = {}
        self._calls: list[Call] = []
        self._held: list[m.Position] = []
        self._pending = 0  # open requests to the coordinator, apart from those that it holds

    async def _before_model_call(self, exchange: Exchange) -> None:
        if self.has_handed_off:
            while any(call.is_running for call in self._calls if not call.asked.runs_agent):
                await asyncio.sleep(QUIET_SECONDS)
            self.tell(m.Answered, text="", state=self._state_at_handoff())
            await self.stop()

    def _state_at_handoff(self) -> dict[str, str] | None:
        return None

    async def _permit(self, exchange: Exchange) -> None:
        step = self._steps[exchange]
        exchange.is_recorded = True
        try:
            await self._before_model_call(exchange)
            step.number = next(self.numbers)
            asked = {"at": step.at, "request": step.request, "aside": step.is_aside, **self._which(exchange)}
            answer: m.Proceed = await self.ask(m.Continue, step.number, **asked)
        except BaseException:
            del self._steps[exchange]
            raise
        if answer.held:
            await self._hold(self._steps.pop(exchange).at)
        exchange.played = answer.played
        if not exchange.played:
            self._open.add(exchange)
            if step.is_shown:
                step.deltas = Deltas(self, step.number)
                exchange.reply = exchange.wire.Reader(step.deltas.add)

    def _ended(self, exchange: Exchange, **_: Any) -> None:
        if deltas := self._steps[exchange].deltas:
            deltas.send()
        if not exchange.played:
            reply = exchange.reply
            calls = [m.RequestedCall(call=0, name=call.name, arguments=call.arguments) for call in reply.calls]
            super()._ended(exchange, text=reply.text, calls=calls, recorded=exchange.recorded)
        del self._steps[exchange]

    async def _pass_gate(self, at: m.Position, asked: m.RequestedCall, **more: Any) -> m.Answer:
        answer: m.Answer = await self._request(m.Invoke, asked=asked, at=at, **more)
        if answer.held:
            await self._hold(at)
        self.has_handed_off |= answer.hands_off
        return answer

    async def _request(self, message: Callable[..., m.TurnMessage], **fields: Any) -> Any:
        assert threading.get_ident() == self._thread
        self._pending += 1
        try:
            return await self.ask(message, next(self.numbers), **fields)
        finally:
            self._pending -= 1

    async def _hold(self, at: m.Position) -> NoReturn:
        """End the turn, once all parallel work has finished or is held too, so that none of it is cut short."""
        self._held.append(at)
        quiet = 0
        while quiet < 3:
            await asyncio.sleep(QUIET_SECONDS)
            quiet = 0 if self._is_busy() else quiet + 1
        await self.stop()

    def _is_busy(self) -> bool:
        around = {at.within for at in self._held}
        for call in reversed(self._calls):
            around |= {call.within.number} if call.within and call.number in around else set()
        is_running = any(call.is_running and call.number not in around for call in self._calls)
        return bool(self._pending or self._steps or is_running)
