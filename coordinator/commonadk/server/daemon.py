"""The coordinator's process: `python -m commonadk.server.daemon ROOT MODE DEFAULTS`. See client/launcher.py."""

import asyncio
import contextlib
import gc
import json
import os
import resource
import signal
import sys
from pathlib import Path
from typing import Any

from commonadk.errors import CommonADKError
from commonadk.project.state_folder import FleetRecord, StateFolder, remove_sockets, socket_folder
from commonadk.project.variables.journal_url import without_login
from commonadk.project.variables.secret_values import JOURNAL_URL, passwords_in

_CLAIM_SECONDS = 0.1  # less than a command takes to start
_YOUNG_OBJECTS = 50_000  # between collections; most are freed without one


def _announce(line: str) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(1, f"{line}\n".encode())
    os.dup2(2, 1)


async def _serve(root: Path, mode: str, defaults: dict[str, Any], sockets: Path) -> None:
    gc.disable()  # imports make many objects and little garbage
    from commonadk.pool.log import FleetLog

    from .coordinator import Coordinator

    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    gc.enable()
    loop = asyncio.get_running_loop()
    stopping, is_left = asyncio.Event(), asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        loop.add_signal_handler(number, stopping.set)

    def on_lifeline() -> None:
        loop.remove_reader(0)
        if os.read(0, 1) != b"d":
            (is_left if mode == "served" else stopping).set()

    loop.add_reader(0, on_lifeline)
    state, address = StateFolder(root), f"ipc://{sockets}/clients"
    url, is_shared = os.environ.pop(JOURNAL_URL, None), mode in ("shared", "served")  # so that no child inherits it
    record = FleetRecord(os.getpid(), address, journal=url and without_login(url))
    try:
        if is_shared and not state.claim(record):
            _announce("taken")
            return
    except OSError as error:  # a full disk would not take the traceback either
        _announce(f"cannot write to {state.folder}: {error.strerror}")
        return
    (log := FleetLog(state.log)).secrets.add(passwords_in(url or ""))
    try:
        coordinator = Coordinator(root, sockets, log, defaults, url, is_shared)
    except CommonADKError as error:
        _announce(str(error))
        return
    _announce(address)
    log.write("coordinator", f"started, pid {os.getpid()}")
    while not stopping.is_set() and (not is_shared or state.keep_claim(record)):
        if is_left.is_set() and coordinator.is_idle:
            break
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), _CLAIM_SECONDS)
    await coordinator.close()
    log.write("coordinator", "stopped")


def main() -> None:
    root, mode, defaults = sys.argv[1:]
    # Each model call in flight holds a connection, and the usual soft limit is 1,024 or 256.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))
    sockets = socket_folder()
    try:
        asyncio.run(_serve(Path(root), mode, json.loads(defaults), sockets))
    finally:
        remove_sockets(sockets)
        if mode == "scratch":
            StateFolder(Path(root)).remove_scratch()
    os._exit(0)  # a client is waiting, and tearing down the interpreter takes a while


if __name__ == "__main__":
    main()
