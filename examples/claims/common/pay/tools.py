import sqlite3
from contextlib import closing
from pathlib import Path

from pydantic import PositiveFloat

from commonadk import Context

BANK = Path(__file__).with_name("bank.db")


def send_payment(policy: str, amount: PositiveFloat, ctx: Context) -> str:
    """Pay the holder of a policy."""
    with closing(sqlite3.connect(BANK)) as bank, bank:
        bank.execute("CREATE TABLE IF NOT EXISTS payments (key TEXT UNIQUE, payee TEXT, amount REAL)")
        # The call's id is the same after a crash, so running this again pays nothing more.
        bank.execute("INSERT OR IGNORE INTO payments VALUES (?, ?, ?)", (ctx.call_id, ctx.user, amount))
        [number] = bank.execute("SELECT rowid FROM payments WHERE key = ?", (ctx.call_id,)).fetchone()
    ctx.state.setdefault("paid", {})[policy] = f"{amount:,.2f}"
    return f"P-{number:04}"
