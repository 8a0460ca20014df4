"""The apps' tools and other effects. The kit's `ledger_tools.py` is copied beside this."""

from datetime import datetime

from ledger_tools import _note, hold, pay, watch, wire


def fail(what: str) -> str:
    """Raise."""
    raise ValueError(f"no {what}")


def mail():
    _note("mail")


def instructions():
    return f"You are a clerk. It is {datetime.now():%A}, {datetime.now().isoformat()}."


TOOLS = [pay, wire, hold, watch, fail]
