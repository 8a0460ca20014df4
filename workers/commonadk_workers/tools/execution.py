"""The wrapper around every function call: validation, a timeout, and any exception as a result.

User code never runs on the worker's own loop, so a tool that blocks cannot stall other turns, the
timeout or the heartbeat.
"""

import asyncio
import contextlib
import contextvars
import ctypes
import inspect
import logging
import threading
import time
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from commonadk_protocol.files import MAX_BYTES, File, made_in

from . import children
from .functions import Check, InvalidArguments, Runnable
from .results import as_file, as_json

MAX_RESULT_BYTES = 4 * 2**20
_STUCK_SECONDS = 30

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    text: str
    failed: bool = False
    timed_out: bool = False
    files: tuple[File, ...] = ()

    @property
    def fields(self) -> dict[str, Any]:
        """As messages name them."""
        files = [file.fields for file in self.files]
        return {"result": self.text, "failed": self.failed, "timed_out": self.timed_out, "files": files}


class Interrupted(BaseException):
    """Raised inside a sync tool that has timed out or whose run has ended."""


class Executor:
    """Without `own_loop`, async functions run on the caller's loop, where an application keeps its clients."""

    def __init__(self, own_loop: bool = True) -> None:
        children.keep_track()
        self._tool_loop = asyncio.new_event_loop() if own_loop else None
        if self._tool_loop:
            threading.Thread(target=self._tool_loop.run_forever, name="async tools", daemon=True).start()
        self._abandoned: dict[_Execution, float] = {}

    @property
    def stuck(self) -> bool:
        """Whether a call has long ignored being stopped. Only a new process gets rid of it."""
        self._abandoned = {call: since for call, since in self._abandoned.items() if not call.finished}
        return any(time.monotonic() - since > _STUCK_SECONDS for since in self._abandoned.values())

    async def run(self, function: Runnable | Check, arguments_json: str, timeout: float) -> Outcome:
        execution = _Execution(function, arguments_json, self._tool_loop or asyncio.get_running_loop())
        try:
            async with asyncio.timeout(timeout):
                return await execution.outcome
        except TimeoutError:
            running = asyncio.current_task(self._tool_loop) if function.is_async and self._tool_loop else None
            culprit = running.get_name() if running else function.name
            blame = f", while the async tool {culprit} blocked their event loop" if culprit != function.name else ""
            return _error(f"{function.name} timed out after {timeout:g} s{blame}")._replace(timed_out=True)
        finally:
            if not execution.finished:
                execution.interrupt()
                self._abandoned[execution] = time.monotonic()


class _Execution:
    """One call: a sync function in a thread of its own, an async one on the loop that those share."""

    def __init__(self, function: Runnable | Check, arguments_json: str, tool_loop: asyncio.AbstractEventLoop) -> None:
        self._name = function.name
        self._call: Callable[[], Any] = lambda: function.bind(arguments_json)()
        self._tool_loop = tool_loop
        self._loop = asyncio.get_running_loop()
        self.outcome: asyncio.Future[Outcome] = self._loop.create_future()
        self.finished = False
        self._interrupted = False
        self._task: asyncio.Task[None] | None = None
        self._thread: int | None = None  # set while user code runs in it
        self._lock = threading.Lock()
        self._children = children.Children()
        if function.is_async:
            tool_loop.call_soon_threadsafe(self._start_task, self._call)
        else:
            run = partial(contextvars.copy_context().run, self._run_sync)
            threading.Thread(target=run, name=f"tool {function.name}", daemon=True).start()

    def interrupt(self) -> None:
        self._children.kill(self._stop)

    def _stop(self) -> None:
        with self._lock:
            self._interrupted = True
            if self._thread:  # as with Ctrl-C, `finally` blocks run; a blocking C call returns first
                thread = ctypes.c_ulong(self._thread)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(Interrupted))
        self._tool_loop.call_soon_threadsafe(lambda: self._task and self._task.cancel())

    def _run_sync(self) -> None:
        children.started_by_call.set(self._children)
        try:
            try:
                with self._lock:
                    if self._interrupted:
                        raise Interrupted
                    self._thread = threading.get_ident()
                value = self._call()
                value = list(value) if inspect.isgenerator(value) else value
            finally:
                with self._lock:
                    self._thread = None
            if inspect.isasyncgen(value):
                self._tool_loop.call_soon_threadsafe(self._start_task, lambda: _collect(value))
            elif inspect.isawaitable(value):  # an async function behind a plain decorator
                self._tool_loop.call_soon_threadsafe(self._start_task, lambda: value)
            else:
                self._finish(outcome_of(self._name, value))
        except BaseException as error:
            self._fail(error)

    def _start_task(self, call: Callable[[], Awaitable[Any]]) -> None:
        async def run() -> None:
            self._task = asyncio.current_task()
            children.started_by_call.set(self._children)
            try:
                if self._interrupted:
                    raise Interrupted
                self._finish(outcome_of(self._name, await call()))
            except BaseException as error:  # also sys.exit() and a stray CancelledError
                self._fail(error)

        self._started = self._tool_loop.create_task(run(), name=self._name)

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, InvalidArguments):
            self._finish(_error(f"invalid arguments for {self._name}: {error}"))
            return
        if not self._interrupted:
            log.warning("the tool %s raised", self._name, exc_info=error)
        self._finish(raised(error))

    def _finish(self, outcome: Outcome) -> None:
        def deliver() -> None:
            with contextlib.suppress(asyncio.InvalidStateError):  # nobody waits for it any more
                self.outcome.set_result(outcome)

        self.finished = True
        with contextlib.suppress(RuntimeError):  # the caller's loop has closed
            self._loop.call_soon_threadsafe(deliver)


async def _collect(items: AsyncIterator[Any]) -> list[Any]:
    return [item async for item in items]


def outcome_of(name: str, value: Any) -> Outcome:
    try:
        value = as_file(value) or value
        data = _utf8(value) if isinstance(value, str) else as_json(value)
    except Exception as error:  # also of the result's own methods
        return _error(f"{name} ran, but its result cannot be written as JSON: {error}")
    if len(data) > MAX_RESULT_BYTES:
        limit = MAX_RESULT_BYTES >> 20
        return _error(f"{name} ran, but its result of {len(data):,} bytes is over the limit of {limit} MiB")
    files = made_in(text := data.decode())
    if sum(len(file.data) for file in files) > MAX_BYTES:
        return _error(f"{name} ran, but its files are over the limit of {MAX_BYTES >> 20} MiB for one result")
    return Outcome(text, files=tuple(files))


def raised(error: BaseException) -> Outcome:
    said = str(traceback.TracebackException(type(error), error, None))  # even if its __str__ raises
    return _error(f"{type(error).__name__}: {said}".removesuffix(": ")[: MAX_RESULT_BYTES // 8])


def _error(message: str) -> Outcome:
    return Outcome(_utf8(f"Error: {message}").decode(), failed=True)


def _utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # a file name can hold lone surrogates; a request cannot
