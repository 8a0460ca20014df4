import math

# Made-up prices, in US dollars a month.
SERVER, DATABASE = 40, 120
ORDERS_A_SERVER = 5_000


def estimate(orders_a_day: int, zones: int) -> dict[str, int]:
    """Work out the monthly cost of a web service.

    Args:
        orders_a_day: At the peak.
        zones: How many availability zones it runs in. Each has a database, and servers for the whole load.
    """
    servers = math.ceil(orders_a_day / ORDERS_A_SERVER) * zones
    return {"servers": servers, "databases": zones, "usd_a_month": servers * SERVER + zones * DATABASE}
