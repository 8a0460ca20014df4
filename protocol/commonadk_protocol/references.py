"""`${NAME}` and `${NAME:-default}` within a setting. A worker fills in those that may hold a secret."""

import re
from collections.abc import Iterable, Mapping

_REFERENCE = re.compile(r"\$\{(?:env:)?([^}:]*)(?::-([^}]*))?\}")


def referred_to(texts: Iterable[str]) -> dict[str, bool]:
    """Each variable that the texts refer to, and whether it must be set because it has no default."""
    return {found[1]: found[2] is None for text in texts for found in _REFERENCE.finditer(text)}


def filled(text: str, given: Mapping[str, str]) -> str:
    return _REFERENCE.sub(lambda found: given.get(found[1]) or found[2] or "", text)
