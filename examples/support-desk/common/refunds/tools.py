from shop.database import connect, get_order


def issue_refund(order_id: str, reason: str) -> str:
    """Refund an order in full, if the policy allows it. No order is refunded twice."""
    order = get_order(order_id)
    if obstacle := order.obstacle_to_refund():
        return f"We cannot refund it: {obstacle}."
    with connect() as db:
        insert = "INSERT OR IGNORE INTO refunds (order_id, cents, reason) VALUES (?, ?, ?)"
        is_new = db.execute(insert, [order.id, order.total_cents, reason]).rowcount
        [number] = db.execute("SELECT number FROM refunds WHERE order_id = ?", [order.id]).fetchone()
    return f"We have {'' if is_new else 'already '}refunded {order.total}, reference R-{number:04}."
