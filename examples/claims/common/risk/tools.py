from commonadk import Context


def earlier_claims(ctx: Context) -> dict:
    """List what this user has been paid today, by policy."""
    return {"user": ctx.user, "paid_today": ctx.state.get("paid", {})}
