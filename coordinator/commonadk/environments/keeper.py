"""Runs a command and ends all that it leaves behind: `python -I -S keeper.py COMMAND...`.

Standard input is a lifeline: it closes when the process that started the keeper lets go or dies,
even by SIGKILL. The keeper is a process apart because the command may be too frozen to notice.
It exits as the command did, with 128 + N standing for signal N.
"""

import contextlib
import ctypes
import os
import signal
import sys
import threading
import time

_GRACE_SECONDS = 1.0
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _signal_group(leader: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def _start(command: list[str]) -> int:
    if child := os.fork():
        with contextlib.suppress(OSError):  # whichever of the two comes first makes the group
            os.setpgid(child, child)
        return child
    try:
        os.setpgid(0, 0)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.execv(command[0], command)
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr)
    os._exit(127)


def _watch_lifeline(child: int) -> None:
    while os.read(0, 1024):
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


def main(command: list[str]) -> int:
    # On Linux orphans now become our children, even those that left the group with setsid().
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    child = _start(command)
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
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    os._exit(main(sys.argv[1:]))
