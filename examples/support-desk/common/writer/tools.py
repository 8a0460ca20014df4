from shop.database import get_order


def customer_name(order_id: str) -> str:
    """The name of the customer who placed this order."""
    return get_order(order_id).customer
