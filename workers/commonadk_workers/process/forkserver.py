"""The process that workers are forked from. It imports the SDK once, and never runs a turn or a user's code.

Standard input is a socket from the coordinator, whose side of this is commonadk/pool/forkserver.py.
"""

import gc
import importlib
import os
import signal
import socket
import sys
import threading
from typing import NoReturn

from . import reaper

_IDENTITY_BYTES = 32


def main(address: str, mode: str) -> NoReturn:
    reaper.die_with_parent()
    gc.disable()  # imports make many objects and little garbage
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    with socket.socket(fileno=os.dup(0)) as orders:
        if mode == "preload":
            _preload(orders.recv(int.from_bytes(orders.recv(4, socket.MSG_WAITALL)), socket.MSG_WAITALL))
        identity = _fork_on_demand(orders)
    os.write(0, b"+")
    reaper.fork_reaped(lambda status: os.write(0, bytes([status])))
    importlib.invalidate_caches()
    if generator := sys.modules.get("numpy.random"):  # Python's own is seeded anew by the fork
        generator.seed()

    from . import worker

    worker.main(address, identity)


def _preload(frame: bytes) -> None:
    variables = dict(os.environ)
    from . import worker

    worker.preload(frame)
    if threads := [thread.name for thread in threading.enumerate() if thread is not threading.main_thread()]:
        print(f"the SDK has started a thread ({threads[0]}), which a fork would lose; each worker will import it anew")
        os.execve(sys.executable, [*sys.orig_argv[:-1], "bare"], variables)
    gc.freeze()  # or the first collection would touch, and so copy, every page


def _fork_on_demand(orders: socket.socket) -> str:
    """Returns only in a new process, which has the order's lifeline as its input and its pipe as its output."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # each reports on its own lifeline
    while True:
        identity, descriptors, *_ = socket.recv_fds(orders, _IDENTITY_BYTES, 2)
        if not identity:
            os._exit(0)
        if is_new := not os.fork():
            os.setsid()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            lifeline, output = descriptors
            for standard, descriptor in enumerate((lifeline, output, output)):
                os.dup2(descriptor, standard)
        for descriptor in descriptors:
            os.close(descriptor)
        if is_new:
            return identity.decode()
