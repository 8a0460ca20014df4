"""Each effect is a line of the file that LEDGER names."""

import os
import time
from datetime import datetime
from pathlib import Path


def _note(line):
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        print(line, file=ledger)


def _lines():
    return Path(os.environ["LEDGER"]).read_text().splitlines()


def pay(what: str) -> str:
    """Pay a bill."""
    _note(f"pay {what}")
    return f"paid {what}"


def wire(what: str) -> str:
    """Wire money."""
    _note(f"wire {what}")
    return f"wired {what}"


def hold(what: str) -> str:
    """Wait until the ledger says go."""
    _note(f"hold {what}")
    while "go" not in _lines():
        time.sleep(0.02)
    return f"held {what}"


def watch(what: str) -> str:
    """Wait, unless this is the second time."""
    _note(f"watch {what}")
    while _lines().count(f"watch {what}") < 2:
        time.sleep(0.02)
    return f"watched {what}"


def fail(what: str) -> str:
    """Raise."""
    raise ValueError(f"no {what}")


def mail():
    _note("mail")


def instructions():
    return f"You are a clerk. It is {datetime.now():%A}, {datetime.now().isoformat()}."


TOOLS = [pay, wire, hold, watch, fail]
