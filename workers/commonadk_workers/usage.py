"""Token counts, as providers give them."""

from commonadk_protocol.messages import Usage


def counted(
    tokens_in: int | None, tokens_out: int | None, cached: int | None = None, cache_writes: int | None = None
) -> Usage | None:
    """`tokens_in` includes the last two. None unless they were reported."""
    if not tokens_in or tokens_out is None:  # no prompt is empty: 0 is how some spell "unknown"
        return None
    return Usage(
        prompt_tokens=tokens_in,
        completion_tokens=tokens_out,
        cached_tokens=cached or 0,
        cache_write_tokens=cache_writes or 0,
    )
