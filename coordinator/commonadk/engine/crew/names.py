"""The one place where users' names become tool names that every provider accepts."""

import hashlib
import re

_MAX_LENGTH = 64
_LEGAL = re.compile(rf"[A-Za-z_][A-Za-z0-9_-]{{0,{_MAX_LENGTH - 1}}}")


def legal_name(name: str, attempt: int = 0) -> str:
    """The name itself if it is legal; otherwise as much of it as can stay, and a hash of the whole."""
    if not attempt and _LEGAL.fullmatch(name):
        return name
    digest = hashlib.sha256(f"{attempt}:{name}".encode(errors="replace")).hexdigest()[:8]
    stem = re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", name)
    return f"{stem[: _MAX_LENGTH - 9]}_{digest}"


def distinct_names(names: list[str]) -> list[str]:
    """A legal name for each, in order. Of two that would be the same, the first keeps it."""
    taken: dict[str, None] = {}
    for name in names:
        attempt = 0
        while (candidate := legal_name(name, attempt)) in taken:
            attempt += 1
        taken[candidate] = None
    return list(taken)
