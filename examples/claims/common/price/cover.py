from commonadk import Context

POLICIES = {
    "H-1042": {"holder": "dana", "excess": 250, "limit": 20_000},
    "H-2077": {"holder": "sam", "excess": 500, "limit": 10_000},
}


def price(policy: str, cost: float, ctx: Context) -> dict:
    """What the policy pays. The signed-in user must hold it, whatever the form says."""
    terms = POLICIES.get(policy)
    if terms is None or terms["holder"] != ctx.user:
        raise PermissionError(f"{ctx.user or 'a user who is not signed in'} does not hold the policy {policy}")
    return {"amount": max(min(cost, terms["limit"]) - terms["excess"], 0)}
