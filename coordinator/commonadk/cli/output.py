"""Writing to standard output and standard error."""

import sys

from ..terminal import harmless


def out(text: str) -> None:
    print(harmless(text), flush=True)


def err(text: str, end: str = "\n") -> None:
    print(harmless(text), end=end, file=sys.stderr, flush=True)


def answer(text: str, end: str = "\n") -> None:
    """A program that reads the answer gets it unaltered."""
    print(harmless(text) if sys.stdout.isatty() else text, end=end, flush=True)


def table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
