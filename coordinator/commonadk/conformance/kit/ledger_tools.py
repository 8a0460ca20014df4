"""Tools with effects. Each appends a line to the file that LEDGER names."""

import os
import signal
import time
from pathlib import Path


def _note(line: str) -> int:
    """Returns how often that has now been noted."""
    ledger = Path(os.environ["LEDGER"])
    with ledger.open("a") as file:
        file.write(f"{line}\n")
    return ledger.read_text().splitlines().count(line)


def pay(what: str) -> str:
    """Pay."""
    _note(f"pay {what}")
    return f"paid {what}"


def wire(what: str) -> str:
    """Pay, and be listed under `approval:`."""
    _note(f"wire {what}")
    return f"wired {what}"


def hold(what: str) -> str:
    """Have an effect, and go on until the ledger has a line `go`."""
    _note(f"hold {what}")
    while "go" not in Path(os.environ["LEDGER"]).read_text().splitlines():
        time.sleep(0.02)
    return f"held {what}"


def burn(what: str) -> str:
    """Have an effect, and kill the worker."""
    _note(f"burn {what}")
    os.kill(os.getpid(), signal.SIGKILL)


def peek(what: str, deaths: int = 0) -> str:
    """Be listed under `idempotent:`, and kill the worker the first few times."""
    if (count := _note(f"peek {what}")) <= deaths:
        os.kill(os.getpid(), signal.SIGKILL)
    return f"saw {what} #{count}"


def watch(what: str) -> str:
    """Be listed under `idempotent:`, and never return the first time."""
    if _note(f"watch {what}") == 1:
        time.sleep(3600)
    return f"watched {what}"
