from commonadk_protocol.messages import Usage

from ..runs.prices import listed_cost_usd


def estimate_cost_usd(model: str | None, prompt_tokens: int | None, completion_tokens: int | None) -> float | None:
    """At the list price, to six decimals. None if the model or a count is unknown."""
    if not model or prompt_tokens is None or completion_tokens is None:
        return None
    usage = Usage(prompt_tokens=prompt_tokens, completion_tokens=completion_tokens)
    provider, _, name = model.partition("/")
    cost = listed_cost_usd(provider, name, usage) if name else None
    cost = listed_cost_usd(None, model.rpartition("/")[2], usage) if cost is None else cost
    return None if cost is None else round(cost, 6)
