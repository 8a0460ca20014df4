"""Splits an agent's state into parts of JSON text, so that a message in every checkpoint is journalled only once."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

_ROOT, _PART = "", "$part"
_SMALLEST = 200  # characters


def split(state: Any) -> dict[str, str]:
    """Split the state into parts. Each long item of a list becomes a part, keyed by its digest."""
    parts: dict[str, str] = {}

    def within(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: within(item) for key, item in value.items()}
        return [*map(named, value)] if isinstance(value, list) else value

    def named(item: Any) -> Any:
        if len(text := json.dumps(item := within(item))) < _SMALLEST:
            return item
        parts[name := hashlib.sha256(text.encode()).hexdigest()[:16]] = text
        return {_PART: name}

    parts[_ROOT] = json.dumps(within(state))
    return parts


def joined(parts: Mapping[str, str], name: str = _ROOT) -> Any:
    if not parts:
        return None
    return json.loads(parts[name], object_hook=lambda each: joined(parts, each[_PART]) if _PART in each else each)
