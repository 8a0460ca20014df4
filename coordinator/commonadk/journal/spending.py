"""Tokens and cost by day, user and agent. They are counted as runs are written, and outlast a prune."""

import time
from collections.abc import Iterable
from typing import Literal, NamedTuple

from commonadk.engine.limits.allowance import Spent
from commonadk_protocol.events import LLMCall

from .storage.interface import Connection

DAY_SECONDS = 86_400

_ADD = """
    INSERT INTO spending VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (user_name, day, agent, writer) DO UPDATE SET
    calls = spending.calls + excluded.calls, unpriced = spending.unpriced + excluded.unpriced,
    tokens = spending.tokens + excluded.tokens, cost_usd = spending.cost_usd + excluded.cost_usd
"""
_SUMS = "CAST(sum(calls) AS BIGINT), CAST(sum(unpriced) AS BIGINT), CAST(sum(tokens) AS BIGINT), sum(cost_usd)"
_MAX_TOKENS = 2**40  # of one call: a provider's wild figure must not overflow a sum


class Total(NamedTuple):
    calls: int = 0
    unpriced: int = 0
    """How many of the calls have no known cost. A scripted one has none at all."""
    tokens: int = 0
    cost_usd: float = 0


def day_of(seconds: float) -> int:
    return int(seconds // DAY_SECONDS)


def save(connection: Connection, writer: int | None, calls: Iterable[tuple[str | None, LLMCall]]) -> None:
    """Each with its run's user. A coordinator has rows of its own, so that none waits for another's commit."""
    totals: dict[tuple[str, int, str], Total] = {}
    for user, call in calls:
        so_far = totals.get(key := (user or "", day_of(call.ts), (call.agent_name or "").partition("/")[0]), Total())
        totals[key] = Total(
            so_far.calls + 1,
            so_far.unpriced + (call.cost_usd is None and not call.scripted),
            so_far.tokens + min(max(call.total_tokens or 0, 0), _MAX_TOKENS),
            so_far.cost_usd + max(call.cost_usd or 0, 0),
        )
    connection.insert(_ADD, [(*key, writer or 0, *total) for key, total in sorted(totals.items())])


def today(connection: Connection, user: str) -> Spent:
    query = f"SELECT {_SUMS} FROM spending WHERE user_name = ? AND day = ?"
    [(_, _, tokens, cost_usd)] = connection.read(query, user, day_of(time.time()))
    return Spent(tokens or 0, cost_usd or 0)


def totals(
    connection: Connection, by: Literal["day", "agent", "user_name"], since: int, user: str | None
) -> list[tuple[str | int, Total]]:
    """From the day `since` on, for one user or for all."""
    own = () if user is None else (user,)
    query = f"SELECT {by}, {_SUMS} FROM spending WHERE day >= ? {'AND user_name = ?' * len(own)} GROUP BY 1 ORDER BY 1"
    return [(key, Total(*sums)) for key, *sums in connection.read(query, since, *own)]
