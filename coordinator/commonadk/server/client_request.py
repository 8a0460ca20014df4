"""A client's request, while the coordinator works on it."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Iterable
from typing import Any, TypeVar

from commonadk.terminal import Detail
from commonadk_protocol import events, replies

from .callbacks import Callbacks

T = TypeVar("T")


class Stopped(Exception):
    """A request was stopped. It is `resumable` if nobody asked for its run to end, as when the client dies."""

    def __init__(self, reason: str, resumable: bool) -> None:
        super().__init__(reason)
        self.resumable = resumable


class ClientRequest:
    """Sends the replies to one request, and lets the client stop it.

    The task that serves a request is never cancelled, so that no write to the journal is cut short. Only the steps
    that it runs through `unless_stopped` are.
    """

    def __init__(
        self, send: Callable[[replies.Reply], None], on_answered: Callable[[], None], types: Collection[str | None]
    ) -> None:
        self.callbacks = Callbacks(self.send, types)
        self.is_answered = False
        self.resumable = False
        """Whether a failure now leaves a run to carry on."""
        self._send = send
        self._on_answered = on_answered
        self._stopped: tuple[str, bool] | None = None
        self._step: asyncio.Task[Any] | None = None

    def send(self, reply: replies.Reply) -> None:
        if not self.is_answered:
            self._send(reply)

    def answer(self, reply: replies.Done | replies.Failed) -> None:
        """Send the last reply. A detached run goes on afterwards."""
        if not self.is_answered:
            self._send(reply)
            self.is_answered = True
            self._on_answered()

    def notice(self, text: str) -> None:
        self.send(replies.Notice(text, detail=isinstance(text, Detail)))

    def standing_notices(self, notices: Iterable[str], warnings: Iterable[str]) -> None:
        for text in *notices, *(f"warning: {warning}" for warning in warnings):
            self.send(replies.Notice(text, standing=True))

    def event(self, event: events.Event, past: bool = False) -> None:
        if not self.is_answered:
            self._send(replies.RunEvent(events.to_wire(event), past))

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
