"""The apps' tools and other effects. The kit's `ledger_tools.py` is copied beside this."""

from datetime import datetime

from ledger_tools import _note, hold, pay, watch, wire

import commonadk


def fail(what: str) -> str:
    """Raise."""
    raise ValueError(f"no {what}")


def mail():
    _note("mail")


def instructions():
    return f"You are a clerk. It is {datetime.now():%A}, {datetime.now().isoformat()}."


def refund(order: str, amount: int = 20) -> str:
    """Pay back."""
    _note(f"refund {order} {amount!r}")
    return f"refunded {amount}"


def receipt() -> str:
    """Make a file."""
    _note("receipt")
    return commonadk.File(b"%PDF-1.4\n%%EOF\n", "receipt.pdf")


def seen(user, session, tier):
    """Note what a tool has had from its SDK, and what it has from `Context.current()`."""
    ours = commonadk.Context.current()
    _note(f"sdk {user} {session} {tier}")
    _note(f"ours {ours.user} {ours.session} {ours.values.get('tier')} call {ours.call_id.removeprefix(ours.run_id)}")
    return "seen"


def whoami() -> str:
    """Look at the caller, on an SDK that has no context of its own."""
    ours = commonadk.Context.current()
    return seen(ours.user, ours.session, ours.values.get("tier"))


TOOLS = [pay, wire, hold, watch, fail]
CASHIERS = [pay, refund, receipt]
