"""What a run sends to models and to other agents, and what it gets back. A run goes on without any of it."""

import json
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(kw_only=True)
class TrafficEntry:
    """A model call; the answer of a remote agent or a plain function; or an MCP server's definition of a tool."""

    kind: Literal["model", "answer", "definition"]
    agent: str
    thread: int = 0
    request: str
    """As JSON: the request's body, what the agent was asked, or the definition."""
    reply: Any = None
    name: str = ""
    """That of the model or the tool."""
    format: str = ""
    status: int | None = None
    """None if the run did not wait for the reply, and 0 if the connection failed."""
    is_of_tool: bool = False
    began: float = field(default_factory=time.time)
    ended: float | None = None


class Traffic:
    """Holds each entry until it has its reply, and then has it kept."""

    def __init__(self, keep: Callable[[TrafficEntry], None], is_kept: bool) -> None:
        self._keep, self.is_kept = keep, is_kept
        self._open: dict[Hashable, TrafficEntry] = {}
        self._defined: set[tuple[str, str]] = set()

    def sent(self, key: Hashable, entry: TrafficEntry) -> None:
        self._open[key] = entry

    def received(self, key: Hashable, status: int, reply: str) -> None:
        if entry := self._open.pop(key, None):
            self.add(entry, json.loads(reply), status)

    def defined(self, agent: str, tool: str, definition: Callable[[], str]) -> None:
        if self.is_kept and (agent, tool) not in self._defined:
            self._defined.add((agent, tool))
            self.add(TrafficEntry(kind="definition", agent=agent, name=tool, request=definition()))

    def add(self, entry: TrafficEntry, reply: Any = None, status: int = 200) -> None:
        entry.reply, entry.status, entry.ended = reply, status, time.time()
        if self.is_kept:
            self._keep(entry)

    def close(self) -> None:
        while self._open:
            self._keep(self._open.popitem()[1])
