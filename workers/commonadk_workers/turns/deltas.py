"""Sends a reply's text as it comes. Pieces that come close together go as one."""

import asyncio

from commonadk_protocol import messages as m
from commonadk_protocol.outbox import HOLD_SECONDS

from .scope import Scope


class Deltas:
    def __init__(self, scope: Scope, step: int | None = None) -> None:
        self._scope, self._step = scope, step
        self._unsent: list[str] = []
        self._timer: asyncio.TimerHandle | None = None

    def add(self, text: str) -> None:
        """From any thread."""
        self._scope.soon(self._hold, text)

    def send(self) -> None:
        if text := self.take():
            self._scope.tell(m.Delta, text=text, step=self._step)

    def take(self) -> str:
        if self._timer:
            self._timer.cancel()
        text, self._timer, self._unsent = "".join(self._unsent), None, []
        return text

    def _hold(self, text: str) -> None:
        self._unsent.append(text)
        self._timer = self._timer or asyncio.get_running_loop().call_later(HOLD_SECONDS, self.send)
