"""What a run sends to models and to other agents, and what it gets back. A run goes on without any of it."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

Key = tuple[int, int]
"""A turn, and its number for a call."""

_SAID = {"text", "content", "refusal"}
_THOUGHT = {"thinking", "reasoning", "reasoning_content"}
_OF_CALLS = {"input", "args", "arguments"}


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
        self._open: dict[Key, TrafficEntry] = {}
        self._unchecked: dict[int, tuple[str, list[TrafficEntry]]] = {}  # by turn: a text, its call, and those since
        self._defined: set[tuple[str, str]] = set()

    def sent(self, key: Key, entry: TrafficEntry) -> None:
        self._open[key] = entry

    def received(self, key: Key, status: int, reply: str, unchecked: str | None) -> None:
        """An `unchecked` text, and the turn's calls that may show it to a guardrail's own model, wait for `passed`."""
        if unchecked:
            self.passed(key[0], None)
        if entry := self._open.pop(key, None):
            entry.reply, entry.status, entry.ended = json.loads(reply), status, time.time()
            if unchecked:
                self._unchecked[key[0]] = unchecked, []
            (self._unchecked[key[0]][1].append if key[0] in self._unchecked else self._keep)(entry)

    def passed(self, turn: int, text: str | None) -> None:
        """Keep the turn's latest reply with what its guardrails have left of its text, which may be nothing."""
        unchecked, entries = self._unchecked.pop(turn, ("", []))
        if entries and unchecked.strip() != (text or "").strip():
            entries[0].reply = _with_text(entries[0].reply, unchecked, [text or ""])
            for entry in entries[1:]:
                request, entry.reply = _replaced(
                    [json.loads(entry.request), entry.reply], unchecked.strip(), text or ""
                )
                entry.request = json.dumps(request, ensure_ascii=False, separators=(",", ":"))
        for entry in entries:
            self._keep(entry)

    def defined(self, agent: str, tool: str, definition: Callable[[], str]) -> None:
        if self.is_kept and (agent, tool) not in self._defined:
            self._defined.add((agent, tool))
            self.add(TrafficEntry(kind="definition", agent=agent, name=tool, request=definition()))

    def add(self, entry: TrafficEntry, reply: Any = None, status: int = 200) -> None:
        entry.reply, entry.status, entry.ended = reply, status, time.time()
        if self.is_kept:
            self._keep(entry)

    def close(self) -> None:
        for (turn, _), entry in self._open.items():
            (self._unchecked[turn][1].append if turn in self._unchecked else self._keep)(entry)
        self._open.clear()
        for turn in [*self._unchecked]:
            self.passed(turn, None)


def _with_text(value: Any, old: str, new: list[str], key: str = "") -> Any:
    """A reply in any format, without its thinking, and with `new` in the first place that had text."""
    if isinstance(value, dict):
        return {name: each if name in _OF_CALLS else _with_text(each, old, new, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_with_text(each, old, new, key) for each in value]
    if not (isinstance(value, str) and value and key in _SAID | _THOUGHT):
        return value
    return new.pop() if new and key in _SAID and (value.strip() in old or old.strip() in value) else ""


def _replaced(value: Any, old: str, new: str) -> Any:
    if isinstance(value, dict):
        return {name: _replaced(each, old, new) for name, each in value.items()}
    if isinstance(value, list):
        return [_replaced(each, old, new) for each in value]
    return value.replace(old, new) if isinstance(value, str) else value
