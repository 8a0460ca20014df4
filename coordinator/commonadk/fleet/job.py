"""A client's request, while the coordinator works on it."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Iterable
from typing import Any, TypeVar

from commonadk_protocol import events

from .callbacks import Callbacks

T = TypeVar("T")


class Stopped(Exception):
    """`resumable` says that nobody asked for the run to end."""

    def __init__(self, reason: str, resumable: bool) -> None:
        super().__init__(reason)
        self.resumable = resumable


class Job:
    """Its own task is never cancelled, so that what it writes to the journal is never cut short."""

    def __init__(
        self, send: Callable[[dict[str, Any]], None], on_answered: Callable[[], None], types: Collection[str | None]
    ) -> None:
        self.callbacks = Callbacks(self.say, types)
        self.is_answered = False
        self.resumable = False
        """Whether a failure now leaves a run to carry on."""
        self._send = send
        self._on_answered = on_answered
        self._stopped: tuple[str, bool] | None = None
        self._step: asyncio.Task[Any] | None = None

    def say(self, kind: str, /, **fields: Any) -> None:
        if not self.is_answered:
            self._send({"type": kind, **fields})

    def answer(self, kind: str, /, **fields: Any) -> None:
        """The last that the client hears. A detached run goes on afterwards."""
        if not self.is_answered:
            self.say(kind, **fields)
            self.is_answered = True
            self._on_answered()

    def notice(self, text: str) -> None:
        self.say("notice", text=text)

    def standing_notices(self, notices: Iterable[str], warnings: Iterable[str]) -> None:
        for text in *notices, *(f"warning: {warning}" for warning in warnings):
            self.say("notice", text=text, standing=True)

    def event(self, event: events.Event, past: bool = False) -> None:
        if not self.is_answered:
            self._send({"type": "event", "event": events.to_wire(event), "past": past})

    def stop(self, reason: str, resumable: bool = False) -> None:
        if self._stopped is None:
            self._stopped = reason, resumable
            if self._step:
                self._step.cancel()

    async def unless_stopped(self, step: Coroutine[Any, Any, T]) -> T:
        task = asyncio.create_task(step)
        self._step = task
        if self._stopped:
            task.cancel()
        try:
            return await task
        except asyncio.CancelledError:
            if self._stopped is None:
                raise
            raise Stopped(*self._stopped) from None
        finally:
            self._step = None
            del task  # its exception would hold this frame, and so the whole run, in a cycle
