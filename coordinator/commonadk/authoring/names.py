"""Names for agents that are brought into a project."""

import re

_MAX_LENGTH = 200  # a folder's name has 255 bytes at most


def free_name(wanted: str, taken: set[str]) -> str:
    """A valid agent name, made from `wanted`, that is not in `taken`. The name is then added to `taken`."""
    dashed = re.sub("-+", "-", re.sub("[^a-z0-9_-]+", "-", wanted.lower()))
    name = stem = dashed.strip("-_")[:_MAX_LENGTH].rstrip("-_") or "agent"
    number = 1
    while name in taken:
        name = f"{stem}-{(number := number + 1)}"
    taken.add(name)
    return name
