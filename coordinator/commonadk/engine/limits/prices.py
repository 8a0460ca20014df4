"""What a model call costs, from the project's own prices or else from the table that genai-prices ships."""

from commonadk.project.config import ProjectConfig
from commonadk_protocol.messages import Usage

_LISTED_AS = {"bedrock": "aws", "vertex_ai": "google"}


def cost_usd(config: ProjectConfig, model: str, usage: Usage) -> float | None:
    """`model` is `provider/name`. None if its price is unknown."""
    if own := config.prices.get(model):
        fresh = usage.prompt_tokens - usage.cached_tokens - usage.cache_write_tokens
        counts = fresh, usage.cached_tokens, usage.cache_write_tokens, usage.completion_tokens
        rates = own.input, own.cached_input, own.cache_write, own.output
        millionths = sum(n * (own.input if rate is None else rate) for n, rate in zip(counts, rates, strict=True))
        return round(millionths / 1e6, 10)
    provider, _, name = model.partition("/")
    # A user's own server may give any name to any model, so listed prices do not apply to it.
    return None if provider in config.providers else listed_cost_usd(_LISTED_AS.get(provider, provider), name, usage)


def listed_cost_usd(provider: str | None, name: str, usage: Usage) -> float | None:
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.prompt_tokens,
        output_tokens=usage.completion_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    try:
        return round(float(genai_prices.calc_price(counts, name, provider_id=provider).total_price), 10)
    except (LookupError, ValueError):  # an unknown model; counts that contradict each other
        return None


def load_table() -> None:
    """Load the price table. That takes about half a second, which is best spent while workers start."""
    listed_cost_usd("openai", "", Usage(prompt_tokens=0, completion_tokens=0))
