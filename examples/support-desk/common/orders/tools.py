from shop.database import get_order


def find_order(order_id: str) -> dict[str, str]:
    """Look up an order.

    Args:
        order_id: Its number, such as A123.
    """
    order = get_order(order_id)
    delivery = f"was delivered on {order.delivered_on}" if order.delivered_on else "is on its way"
    return {"id": order.id, "items": order.items, "total": order.total, "delivery": delivery}
