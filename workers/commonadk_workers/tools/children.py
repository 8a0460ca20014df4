"""The processes that a call starts, so that they can end with it."""

import contextlib
import functools
import subprocess
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

started_by_call: ContextVar["Children"] = ContextVar("started_by_call")


@functools.cache
def keep_track() -> None:
    """`subprocess` and `asyncio` both start processes through Popen."""
    start = subprocess.Popen.__init__

    @functools.wraps(start)
    def start_and_note(self: subprocess.Popen[Any], *args: Any, **kwargs: Any) -> None:
        if children := started_by_call.get(None):
            children.start(self, lambda: start(self, *args, **kwargs))
        else:
            start(self, *args, **kwargs)

    subprocess.Popen.__init__ = start_and_note  # type: ignore[method-assign]


class Children:
    def __init__(self) -> None:
        self._started: set[subprocess.Popen[Any]] = set()
        self._lock = threading.Lock()

    def start(self, popen: subprocess.Popen[Any], start: Callable[[], None]) -> None:
        with self._lock:
            self._started.add(popen)
        try:
            start()
        finally:
            with self._lock:
                if popen not in self._started:  # the others were killed while it was starting
                    _kill(_with_descendants({popen}))

    def kill(self, stop_their_starter: Callable[[], None] = lambda: None) -> None:
        """Each with its descendants, which are found first: a starter that stops kills its own child alone."""
        with self._lock:
            started, self._started = self._started, set()
            found = _with_descendants(started)
            stop_their_starter()  # before they die, or it would take its next step
            _kill(found + _with_descendants(started))


def _with_descendants(popens: set[subprocess.Popen[Any]]) -> list[Any]:
    """Parents come first, or a shell would run its next command."""
    found = []
    for popen in (each for each in popens if getattr(each, "pid", None) and each.returncode is None):
        import psutil

        with contextlib.suppress(psutil.Error):
            found += [parent := psutil.Process(popen.pid), *parent.children(recursive=True)]
    return found


def _kill(processes: list[Any]) -> None:
    for process in processes:
        import psutil

        with contextlib.suppress(psutil.Error):
            process.kill()
