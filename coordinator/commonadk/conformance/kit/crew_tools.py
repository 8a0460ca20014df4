"""The tools.py of the behaviour suite's agents."""

from __future__ import annotations

import asyncio
import enum
import json
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

_meetings: dict[str, threading.Barrier] = {}


class User(BaseModel):
    name: str
    age: int = 0


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


@dataclass
class Point:
    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012  # only newer pydantics would take this from the function
    x: float
    y: float


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def secret_code() -> str:
    """Tell the code."""
    return "CODE-4711"


def echo(text: str) -> str:
    """Return {text} as it is.

    Args:
        text: Any text.
    """
    print("echoing")
    return text


def repeat(text: str, times: int) -> str:
    """Return the text many times."""
    return text * times


def latest(major: int = 0, tag: str | None = None) -> str:
    """Show the arguments."""
    return f"{major!r} {tag!r}"


def save(user: User, extra: dict[str, str]) -> str:
    """Show the arguments."""
    return f"{user!r} {extra!r}"


async def Paint_It(colour: Colour, at: Point, config: str, run_manager: str, title: str) -> Point:
    """Has names that SDKs treat specially."""
    assert (colour, config, run_manager, title) == (Colour.RED, "c", "r", "t")
    return Point(at.y, at.x)


async def fail(how: str) -> str:
    """Raise."""
    if how == "exit":
        sys.exit(3)
    raise asyncio.CancelledError if how == "cancel" else ValueError("out of stock")


def meet(place: str, size: int) -> str:
    """Block until `size` calls are here at once."""
    _meetings.setdefault(place, threading.Barrier(size)).wait()
    return "met"


def linger(folder: str) -> str:
    """Run until stopped, and leave a mark at each end."""
    try:
        Path(folder, "started").touch()
        while True:
            time.sleep(0.02)
    finally:
        Path(folder, "stopped").touch()


def locate(at: tuple[float, float]) -> str:
    """Show a place."""
    return repr(at)


def consult(url: str, times: int = 1) -> str:
    """Ask another model with a client of its own, from a thread of its own."""
    body = json.dumps({"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Well?"}]}).encode()

    def ask(_):
        with urllib.request.urlopen(urllib.request.Request(f"{url}/v1/chat/completions", body)) as response:
            return json.load(response)["choices"][0]["message"]["content"]

    with ThreadPoolExecutor(1) as pool:
        return " ".join(pool.map(ask, range(times)))
