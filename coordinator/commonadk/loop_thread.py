"""One event loop in a thread of its own.

What lives on it outlasts any `asyncio.run()`, and can be waited for where a loop is already running,
as in a notebook.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process, since a fork loses the thread
_lock = threading.Lock()


def submit(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    with _lock:
        if (loop := _loops.get(os.getpid())) is None:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="commonadk", daemon=True).start()
    return asyncio.run_coroutine_threadsafe(coroutine, loop)


async def call(coroutine: Coroutine[Any, Any, T]) -> T:
    return await asyncio.wrap_future(submit(coroutine))


def wait(coroutine: Coroutine[Any, Any, T]) -> T:
    future = submit(coroutine)
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C
