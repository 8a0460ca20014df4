"""Keeps known secrets out of logs, traces and the journal."""

import contextlib
import hashlib
import json
import re
from collections.abc import Callable, Iterable
from typing import Any

_SHORTEST = 8  # masking "1" or "true" everywhere would ruin the log
MASK = "[secret]"
SEAL_OPENING = "[secret:"
_IN_LOGIN = re.compile(r":([^:/@]+)@")
_SEAL = re.compile(r"\[secret:[0-9a-f]{8}\]")


class Secrets:
    """The known secrets. To *mask* one replaces it for good; to *seal* one replaces it with its hash."""

    def __init__(self) -> None:
        self._seals: dict[str, str] = {}  # by value
        self._in_json: set[str] = set()
        self._unsealed: dict[str, str] = {}  # by seal

    def add(self, values: Iterable[str], ordinary: Iterable[str] = ()) -> None:
        """`ordinary` values are never masked. Journals 1 and 2 sealed some of them, and those seals must still open."""
        self._unsealed |= {_seal(part): part for value in ordinary for part in (value, *_IN_LOGIN.findall(value))}
        # Line by line too, since logs are, and as JSON writes them. Longest first, as one may hold another.
        parts = {part for value in values for part in (value, *value.splitlines()) if len(part) >= _SHORTEST}
        parts |= {json.dumps(part, ensure_ascii=plain)[1:-1] for part in parts for plain in (True, False)}
        self._seals = {value: _seal(value) for value in sorted({*self._seals, *parts}, key=len, reverse=True)}
        self._unsealed |= {seal: value for value, seal in self._seals.items()}
        self._in_json = {
            json.dumps(value, ensure_ascii=plain)[1:-1] for value in self._seals for plain in (True, False)
        }

    @property
    def count(self) -> int:
        """It grows whenever another seal can be opened."""
        return len(self._unsealed)

    def may_be_in(self, dumped: str) -> bool:
        """A quick test of JSON text. It says yes to any nested escape, since that could spell a secret."""
        return bool(self._seals) and ("\\\\" in dumped or any(value in dumped for value in self._in_json))

    def is_in(self, data: bytes) -> bool:
        return any(value.encode(errors="replace") in data for value in self._seals)

    def mask(self, text: str) -> str:
        for value in self._seals:
            text = text.replace(value, MASK)
        return text

    def mask_answer(self, text: str, is_structured: bool) -> str:
        """A structured answer must stay JSON. If a secret holds a part of its syntax, it becomes one JSON string."""
        masked = self.mask(text)
        try:
            if is_structured and masked != text:
                json.loads(masked)
        except ValueError:
            return json.dumps(masked, ensure_ascii=False)
        return masked

    def undecided(self, text: str) -> int:
        """How many characters at its end may turn out to be the beginning of a secret."""
        longest = 0
        for value in self._seals:
            at = max(len(text) - len(value), -1)
            while 0 <= (at := text.find(value[0], at + 1)) < len(text) - longest:
                if value.startswith(text[at:]):
                    longest = len(text) - at
        return longest

    def beginning(self, text: str, most: int) -> str:
        """Cut before a secret and not within it, since a part of one would not be masked."""
        return text if len(text) <= most else text[: most - self.undecided(text[:most]) or most]

    def mask_within(self, value: Any) -> Any:
        return _within(value, self.mask)

    def mask_json(self, text: str) -> str:
        if not self.may_be_in(text):
            return text
        return json.dumps(self.mask_within(json.loads(text)), ensure_ascii=False, separators=(",", ":"))

    def seal_within(self, value: Any) -> Any:
        """As masking, but whoever has the same secrets can undo it."""

        def seal(text: str) -> str:
            for secret, sealed in self._seals.items():
                text = text.replace(secret, sealed)
            return text

        return _within(value, seal) if self._seals else value

    def unseal_within(self, value: Any) -> Any:
        """A seal whose secret is not known here stays as it is."""
        return _within(value, lambda text: _SEAL.sub(lambda seal: self._unsealed.get(seal[0], seal[0]), text))


def has_seal(text: str) -> bool:
    return bool(_SEAL.search(text))


def mask_seals(value: Any) -> Any:
    return _within(value, lambda text: _SEAL.sub(MASK, text))


def _seal(secret: str) -> str:
    return f"{SEAL_OPENING}{hashlib.sha256(secret.encode(errors='replace')).hexdigest()[:8]}]"


def _within(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): (_in_json if key == "arguments" else _within)(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_within(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _in_json(value: Any, change: Callable[[str], str]) -> Any:
    """A call's arguments are JSON text, which must stay JSON. So only its strings change."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError, RecursionError):
            changed = _within(parsed := json.loads(value), change)
            return value if changed == parsed else json.dumps(changed, ensure_ascii=False)
    return _within(value, change)
