"""What a model call costs, from the project's own prices or else from the table that genai-prices ships."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from commonadk.project.config import ProjectConfig
from commonadk_protocol.messages import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_LISTED_AS = {"bedrock": "aws", "vertex_ai": "google"}
_MILLION = 1_000_000

_Counts = tuple[int, int, int, int]
"""Tokens: fresh, read from the cache, written to it, and output."""
_rates: dict[int, tuple["ModelPrice", list[float] | None]] = {}  # by the price's id, which holding it keeps in use


def cost_usd(config: ProjectConfig, model: str, usage: Usage) -> float | None:
    """`model` is `provider/name`. None if its price is unknown."""
    if own := config.prices.get(model):
        rates = own.input, own.cached_input, own.cache_write, own.output
        return _at_rates(_counts(usage), [own.input if rate is None else rate for rate in rates])
    provider, _, name = model.partition("/")
    # A user's own server may give any name to any model, so listed prices do not apply to it.
    return None if provider in config.providers else listed_cost_usd(_LISTED_AS.get(provider, provider), name, usage)


def listed_cost_usd(provider: str | None, name: str, usage: Usage) -> float | None:
    """The library takes a tenth of a turn's time to work a cost out, so a price that is four plain rates is kept."""
    if not (model := _listed(provider, name)) or min(counts := _counts(usage)) < 0:
        return None
    price = model.get_prices(datetime.now(UTC))
    try:
        if id(price) not in _rates:
            _rates[id(price)] = price, _rates_of(price)
        return _at_rates(counts, rates) if (rates := _rates[id(price)][1]) else round(_by_library(price, counts), 10)
    except (LookupError, ValueError):
        return None


def load_table() -> None:
    """Load the price table. That takes a tenth of a second, which is best spent while workers start."""
    _listed("openai", "")


def _counts(usage: Usage) -> _Counts:
    fresh = usage.prompt_tokens - usage.cached_tokens - usage.cache_write_tokens
    return fresh, usage.cached_tokens, usage.cache_write_tokens, usage.completion_tokens


def _at_rates(counts: _Counts, rates: list[float]) -> float:
    return round(sum(count * rate for count, rate in zip(counts, rates, strict=True)) / _MILLION, 10)


@lru_cache(1_024)
def _listed(provider: str | None, name: str) -> "ModelInfo | None":
    import genai_prices

    try:
        return genai_prices.calc_price(genai_prices.Usage(), name, provider_id=provider).model
    except (LookupError, ValueError):
        return None


def _rates_of(price: "ModelPrice") -> list[float] | None:
    """For a million tokens of each kind. None if it has tiers, or a fee for each request."""
    from genai_prices.types import TieredPrices

    if any(isinstance(each, TieredPrices) for each in vars(price).values()) or _by_library(price, (0, 0, 0, 0)):
        return None
    units = (_MILLION, 0, 0, 0), (0, _MILLION, 0, 0), (0, 0, _MILLION, 0), (0, 0, 0, _MILLION)
    return [_by_library(price, counts) for counts in units]


def _by_library(price: "ModelPrice", counts: _Counts) -> float:
    from genai_prices import Usage as Counted

    _, read, written, output = counts
    cached = {"cache_read_tokens": read, "cache_write_tokens": written}
    return float(price.calc_price(Counted(input_tokens=sum(counts[:3]), output_tokens=output, **cached))["total_price"])


def has_price(config: ProjectConfig, label: str) -> bool:
    return cost_usd(config, label, Usage(prompt_tokens=1, completion_tokens=1)) is not None
