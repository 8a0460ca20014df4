"""Copies context variables into threads, so that a model call from a thread is still attributed to its turn."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, copy_context
from functools import partial
from typing import Any

import wrapt


def carry_context() -> None:
    wrapt.wrap_function_wrapper(threading.Thread, "start", _start)
    wrapt.wrap_function_wrapper(ThreadPoolExecutor, "submit", _submit)


def _start(start: Any, thread: Any, args: Any, kwargs: Any) -> None:
    thread.run = partial(copy_context().run, thread.run)
    start(*args, **kwargs)


def _submit(submit: Any, _pool: Any, args: Any, kwargs: Any) -> Any:
    # A thread that the pool starts for this job outlives the job, so the thread gets an empty context.
    return Context().run(submit, copy_context().run, *args, **kwargs)
