"""Keeps known secrets out of logs and traces."""

from collections.abc import Iterable
from typing import Any

_SHORTEST = 8  # masking "1" or "true" everywhere would ruin the log


class Secrets:
    def __init__(self) -> None:
        self._values: list[str] = []

    def add(self, values: Iterable[str]) -> None:
        # Line by line too, since logs are: a private key has many. Longest first, as one may hold another.
        parts = {part for value in values for part in (value, *value.splitlines()) if len(part) >= _SHORTEST}
        self._values = sorted({*self._values, *parts}, key=len, reverse=True)

    def mask(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, "[secret]")
        return text

    def mask_within(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.mask_within(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.mask_within(item) for item in value]
        return self.mask(value) if isinstance(value, str) else value
