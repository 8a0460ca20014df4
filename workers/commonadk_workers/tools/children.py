"""The processes that a call starts, so that they can end with it."""

import contextlib
import functools
import subprocess
from contextvars import ContextVar
from typing import Any

started_by_call: ContextVar[list[subprocess.Popen[Any]]] = ContextVar("started_by_call")


@functools.cache
def keep_track() -> None:
    """`subprocess` and `asyncio` both start processes through Popen."""
    start = subprocess.Popen.__init__

    @functools.wraps(start)
    def start_and_note(self: subprocess.Popen[Any], *args: Any, **kwargs: Any) -> None:
        start(self, *args, **kwargs)
        started_by_call.get([]).append(self)

    subprocess.Popen.__init__ = start_and_note  # type: ignore[method-assign]


def kill(processes: list[subprocess.Popen[Any]]) -> None:
    """Each with its descendants. Parents go first, or a shell would run its next command."""
    for popen in [popen for popen in processes if popen.returncode is None]:
        import psutil

        with contextlib.suppress(psutil.Error):
            parent = psutil.Process(popen.pid)
            for process in parent, *parent.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.kill()
