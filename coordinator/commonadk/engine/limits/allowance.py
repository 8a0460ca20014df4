"""What a server's user may spend in a day."""

from typing import NamedTuple

from commonadk.project.limits import Allowance


class Spent(NamedTuple):
    tokens: int = 0
    cost_usd: float = 0


def why_used_up(user: str, allowance: Allowance, today: Spent) -> str | None:
    for limit, used in ("tokens_per_day", today.tokens), ("cost_usd_per_day", today.cost_usd):
        if (allowed := getattr(allowance, limit)) and round(used, 10) >= allowed:
            cause = f"{user} has reached `{limit}` ({allowed:.12g}), which starts again at midnight UTC"
            return f"{cause}; `user_limits:` in config.yaml sets it"
    return None
