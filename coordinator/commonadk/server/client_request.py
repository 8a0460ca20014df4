"""A client's request, while the coordinator works on it."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Coroutine, Iterable
from typing import Any, Self, TypeVar

from commonadk.terminal import Detail
from commonadk_protocol import events, replies
from commonadk_protocol.codec import MessageTooLarge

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
        self,
        send: Callable[[replies.Reply], None],
        on_answered: Callable[[], None],
        types: Collection[str | None] = (),
        in_bulk: bool = False,
    ) -> None:
        self.callbacks = Callbacks(self.send, types)
        self.is_answered = False
        self.resumable = False
        """Whether a failure now leaves a run to carry on."""
        self.run_id: str | None = None
        self.can_go_on = False
        """Whether its run goes on when the client leaves."""
        self.is_to_rest = False
        """Whether the client itself has interrupted its run, which no coordinator is then to carry on unasked."""
        self._in_bulk = in_bulk
        self._is_held = False
        self._unsent: list[tuple[events.Event, bool]] = []
        self._send = send
        self._on_answered = on_answered
        self._stopped: tuple[str, bool] | None = None
        self._step: asyncio.Task[Any] | None = None

    @classmethod
    def of_nobody(cls) -> Self:
        """For a run that the coordinator carries on by itself."""
        (request := cls(lambda reply: None, lambda: None)).is_answered = True
        return request

    def send(self, reply: replies.Reply) -> None:
        if not self.is_answered:
            self._send(reply)

    def answer(self, reply: replies.Done | replies.Failed) -> None:
        """Send the last reply. A detached run goes on afterwards."""
        if not self.is_answered:
            self.send_events()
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
            self._unsent.append((event, past))
            if not self._in_bulk:
                self.send_events()

    def hold_events(self) -> None:
        """Until `accept`, since each has the run's id."""
        self._is_held = True

    def accept(self, run_id: str) -> None:
        self.run_id, self._is_held = run_id, False
        self.send(replies.Accepted(run_id))
        if not self._in_bulk:
            self.send_events()

    def send_events(self) -> None:
        if self._is_held or not self._unsent:
            return
        unsent, self._unsent = self._unsent, []
        if self._in_bulk:
            with contextlib.suppress(MessageTooLarge):
                self.send(replies.RunEvents([events.to_wire(event) for event, _ in unsent]))
                return
        for event, past in unsent:
            self.send(replies.RunEvent(events.to_wire(event), past))

    def leave(self, reason: str) -> None:
        """The client has gone, or is going."""
        if self.can_go_on:
            self.answer(replies.Failed("FleetError", reason, resumable=True))
        else:
            self.stop(reason, resumable=True)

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
