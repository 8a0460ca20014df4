"""The shop's SQLite database, which four workers share. It is made on first use."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path

HERE = Path(__file__).parent
REFUND_DAYS = 30


@dataclass
class Order:
    id: str
    customer: str
    items: str
    total_cents: int
    delivered_on: date | None

    @property
    def total(self) -> str:
        return f"${self.total_cents / 100:.2f}"

    def obstacle_to_refund(self) -> str | None:
        if self.delivered_on is None:
            return "it has not been delivered yet"
        days = (datetime.now(UTC).date() - self.delivered_on).days
        return f"it was delivered {days} days ago, and the limit is {REFUND_DAYS}" if days > REFUND_DAYS else None


@contextmanager
def connect() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(os.environ.get("ORDERS_DB") or HERE / "orders.db")) as db, db:
        db.executescript(f"BEGIN IMMEDIATE; {(HERE / 'seed.sql').read_text()} COMMIT;")
        yield db


def get_order(order_id: str) -> Order:
    with connect() as db:
        row = db.execute(
            "SELECT id, customer, group_concat(quantity || ' x ' || name, ', '), sum(quantity * unit_cents),"
            " delivered_on FROM orders JOIN items ON order_id = id WHERE id = ? GROUP BY id",
            [order_id.upper()],
        ).fetchone()
    if row is None:
        raise LookupError(f"there is no order {order_id}")
    return Order(*row[:4], delivered_on=row[4] and date.fromisoformat(row[4]))
