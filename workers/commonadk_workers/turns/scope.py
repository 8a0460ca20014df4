"""The life of a turn in a worker: its tasks, its messages and its end."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import logging
import threading
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel

from commonadk_protocol import messages as m
from commonadk_workers.failures import describe

T = TypeVar("T")

_NEED_NO_TRACEBACK = ("Provider", "BadReply", "Unsupported")

log = logging.getLogger(__name__)


class TurnOver(BaseException):
    """Ends an SDK's thread. The SDK would show an `Exception` to the model, and go on."""


class Scope:
    """Owns a turn's tasks and messages. Once the turn ends, its tasks are cancelled and nothing more is reported."""

    agent: str

    def __init__(self, number: int, send: Callable[[BaseModel], None]) -> None:
        self._number = number
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._over: asyncio.Future[BaseException | None] = self._loop.create_future()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._has_finished = False  # by itself
        self._thread = threading.get_ident()
        self.numbers = itertools.count()
        """Numbers the messages that get an answer."""

    @property
    def is_over(self) -> bool:
        return self._over.done()

    async def play(self, sdk_loop: Coroutine[Any, Any, None]) -> None:
        """Run the SDK's loop until it, or the turn, ends. Then send `ended`."""
        task = self._spawn(sdk_loop)
        task.add_done_callback(self._finish)
        try:
            error = await self._over
        finally:
            for running in self._tasks:
                running.cancel()
        failure = self._last_words(error)
        if failure and not failure.error_type.startswith(_NEED_NO_TRACEBACK):
            log.error("a turn of %s failed", self.agent, exc_info=error)
        self._send(m.Ended(turn=self._number, failure=failure))

    def receive(self, message: m.Answer | m.Proceed | m.StopTurn) -> None:
        match message:
            case m.Answer() | m.Proceed():
                if answer := self._answers.pop(message.call, None):
                    with contextlib.suppress(asyncio.InvalidStateError):  # the SDK gave up on it
                        answer.set_result(message)
            case m.StopTurn():
                self._end(None)

    async def stop(self, error: BaseException | None = None) -> NoReturn:
        """End the turn from inside the SDK, without giving the SDK an exception to recover from."""
        self._end(error)
        await self._spawn(asyncio.Event().wait())
        raise AssertionError("only cancellation ends the wait")

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        """For an SDK's threads: run on the worker's loop, and be cancelled if the turn ends."""

        async def tracked() -> T:
            return await self._spawn(coroutine)

        return asyncio.run_coroutine_threadsafe(tracked(), self._loop)

    def from_thread(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Await from synchronous code, which must not be running on the worker's loop."""
        try:
            return self.submit(coroutine).result()
        except concurrent.futures.CancelledError:
            raise TurnOver from None

    async def on_loop(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the worker's loop, from any event loop."""
        if threading.get_ident() == self._thread:
            return await self._spawn(coroutine)
        return await asyncio.wrap_future(self.submit(coroutine))

    def soon(self, function: Callable[..., object], *arguments: Any) -> None:
        """Call it on the worker's loop, from any thread."""
        if threading.get_ident() == self._thread:
            function(*arguments)
        else:
            self._loop.call_soon_threadsafe(function, *arguments)

    def tell(self, message: Callable[..., m.TurnMessage], **fields: Any) -> None:
        """Send a message of this turn to the coordinator, from any thread."""
        self.soon(self._report, message(turn=self._number, **fields))

    async def ask(self, message: Callable[..., m.TurnMessage], call: int, **fields: Any) -> Any:
        """Send a message, and wait for the coordinator's answer to it."""
        answer = self._answers[call] = self._loop.create_future()
        self.tell(message, call=call, **fields)
        return await answer

    def _last_words(self, error: BaseException | None) -> m.Failure | None:
        return describe(error) if error else None

    def _spawn(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self._loop.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if self._over.done():
            task.cancel()
        return task

    def _report(self, message: BaseModel) -> None:
        if not self._over.done():
            self._send(message)

    def _finish(self, task: asyncio.Task[None]) -> None:
        self._has_finished = not self.is_over
        self._end(RuntimeError("the SDK cancelled its own loop") if task.cancelled() else task.exception())

    def _end(self, error: BaseException | None) -> None:
        if not self._over.done():
            self._over.set_result(error)
