"""The life of a turn in a worker: its tasks, its messages and its end."""

import asyncio
import concurrent.futures
import contextlib
import logging
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel

from commonadk_protocol import messages as m

from .failures import describe

T = TypeVar("T")

log = logging.getLogger(__name__)


class Scope:
    """Once it ends, its tasks are cancelled and nothing more is reported."""

    agent: str

    def __init__(self, number: int, send: Callable[[BaseModel], None]) -> None:
        self._number = number
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._over: asyncio.Future[BaseException | None] = self._loop.create_future()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._answers: dict[int, asyncio.Future[str | None]] = {}
        self._permit = asyncio.Event()

    async def play(self, sdk_loop: Coroutine[Any, Any, None]) -> None:
        """Run the SDK's loop until it, or the turn, ends. Then send `ended`."""
        task = self._spawn(sdk_loop)
        task.add_done_callback(lambda _: self._end(_outcome(task)))
        try:
            error = await self._over
        finally:
            for running in self._tasks:
                running.cancel()
        failure = self._last_words(error)
        if failure and not failure.error_type.startswith(("Provider", "Unsupported")):  # those need no traceback
            log.error("a turn of %s failed", self.agent, exc_info=error)
        self._send(m.Ended(turn=self._number, failure=failure))

    def receive(self, message: m.Answer | m.Proceed | m.StopTurn) -> None:
        match message:
            case m.Answer():
                if answer := self._answers.pop(message.call, None):
                    with contextlib.suppress(asyncio.InvalidStateError):  # the SDK gave up on it
                        answer.set_result(message.result)
            case m.Proceed():
                self._permit.set()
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

    def _last_words(self, error: BaseException | None) -> m.Failure | None:
        return describe(error) if error else None

    async def _await_answer(self, call: int, question: BaseModel) -> str | None:
        self._answers[call] = self._loop.create_future()
        self._report(question)
        return await self._answers[call]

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

    def _end(self, error: BaseException | None) -> None:
        if not self._over.done():
            self._over.set_result(error)


def _outcome(task: asyncio.Task[None]) -> BaseException | None:
    return RuntimeError("the SDK cancelled its own loop") if task.cancelled() else task.exception()
