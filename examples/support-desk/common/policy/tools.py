from dataclasses import dataclass

from shop.database import REFUND_DAYS, get_order


@dataclass
class Verdict:
    allowed: bool
    reason: str


def check_refund(order_id: str) -> Verdict:
    """Say whether the policy allows a refund of this order, and why."""
    obstacle = get_order(order_id).obstacle_to_refund()
    return Verdict(obstacle is None, obstacle or f"it was delivered within the last {REFUND_DAYS} days")
