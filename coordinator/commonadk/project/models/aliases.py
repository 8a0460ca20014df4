"""From a model as it is written to `provider/name`."""

from collections.abc import Mapping

from commonadk.errors import InvalidRequest, suggest


def expand_alias(written: str, aliases: Mapping[str, str]) -> str:
    if "/" not in written and written not in aliases:
        hint = suggest(written, aliases)
        raise InvalidRequest(f"the model `{written}` is neither `provider/name` nor one of `model_aliases`{hint}")
    model = written if "/" in written else aliases[written]
    return model if "/" in model else with_provider(model, "openai")


def with_provider(name: str, otherwise: str) -> str:
    families = {"claude": "anthropic", "gemini": "gemini", "gpt": "openai"}
    return f"{families.get(name.partition('-')[0], otherwise)}/{name}"
