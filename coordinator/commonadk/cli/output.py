"""Writing to standard output and standard error."""

import os
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import closing

from commonadk.events import Event, TextDelta
from commonadk.terminal import harmless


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


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        err(f"commonadk: warning: {warning}")


def when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


class LiveText:
    """Shows text as models write it, with a new line for each speaker. Give it every event."""

    def __init__(self, write: Callable[[str, str], None], indent: str = "") -> None:
        self._write = write
        self._indent = indent
        self._speaking: int | None = None

    def show(self, event: Event) -> None:
        turn = event.turn if isinstance(event, TextDelta) else None
        if self._speaking not in (None, turn):
            self._write("", "\n")
        if isinstance(event, TextDelta):
            label = "" if self._speaking == turn else f"{self._indent}{event.agent_name}: "
            self._write(label + event.text, "")
        self._speaking = turn


def can_draw_tree() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")


async def draw_tree(events: AsyncIterator[Event]) -> None:
    first = await anext(events)
    from .tree import Tree  # only now, so that the fleet works during the import

    with closing(Tree()) as tree:
        tree.show(first)
        async for event in events:
            tree.show(event)
