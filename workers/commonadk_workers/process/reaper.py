"""Runs a process and ends all that it leaves behind. For a command: `python -I -S reaper.py COMMAND...`.

Standard input is a lifeline: it closes when the process that asked for the reaper lets go or dies,
even by SIGKILL. The reaper is a separate process because its child may be too frozen to notice.
"""

import contextlib
import ctypes
import fcntl
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable

_GRACE_SECONDS = 1.0
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _signal_group(leader: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _fork() -> int:
    if child := os.fork():
        with contextlib.suppress(OSError):  # whichever of the two comes first makes the group
            os.setpgid(child, child)
    else:
        os.setpgid(0, 0)
        die_with_parent()
        os.dup2(nothing := os.open(os.devnull, os.O_RDONLY), 0)
        os.close(nothing)
    return child


def _wake_with_lifeline() -> None:
    """Have Linux send SIGCONT when it closes, or a reaper that was suspended would never end."""
    if sys.platform == "linux":
        fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(0, fcntl.F_SETSIG, signal.SIGCONT)
        fcntl.fcntl(0, fcntl.F_SETFL, fcntl.fcntl(0, fcntl.F_GETFL) | os.O_ASYNC)


def _watch_lifeline(child: int) -> None:
    with contextlib.suppress(ConnectionError):
        while select.select([0], [], []) and os.read(0, 1024):  # Linux sends no signal while a read is blocked
            pass
    _signal_group(child, signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    _signal_group(child, signal.SIGKILL)


def _children() -> list[int]:
    children = []
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):  # noqa: PTH208
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(name))
    return children


def fork_reaped(report: Callable[[int], object]) -> None:
    """Returns only in the new process. This one reports and exits with its status, where 128 + N is signal N."""
    # On Linux orphans now become our children, even those that left the group with setsid().
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    _wake_with_lifeline()
    if not (child := _fork()):
        return
    threading.Thread(target=_watch_lifeline, args=(child,), daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: _signal_group(child, signal.SIGKILL))
    while (ended := os.wait())[0] != child:
        pass
    _signal_group(child, signal.SIGKILL)
    while orphans := _children():  # each round adopts the next generation
        for orphan in orphans:
            os.kill(orphan, signal.SIGKILL)
            os.waitpid(orphan, 0)
    code = os.waitstatus_to_exitcode(ended[1])
    status = code if code >= 0 else 128 - code
    with contextlib.suppress(OSError):
        report(status)
    os._exit(status)


if __name__ == "__main__":
    fork_reaped(lambda status: None)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and so would all of a shell's pipeline
    try:
        os.execv(sys.argv[1], sys.argv[1:])
    except OSError as error:
        print(f"cannot run {sys.argv[1]}: {error.strerror}", file=sys.stderr)
    os._exit(127)
