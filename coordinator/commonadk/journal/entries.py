"""A run's records and events as entries of its log, and back.

A row of the log is a JSON list of `[kind, number, fields]`, with all that the run did since the row before. A record's
first entry leaves out the fields that have their defaults, and later ones have only those that changed. An entry with
a fourth item leaves out what it shares with the record of that number: see `_shared`.
"""

import dataclasses
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from commonadk.engine.state.recorder import speaker, summary_of
from commonadk.engine.state.records import (
    Attachment,
    Choice,
    Message,
    Note,
    Record,
    Start,
    Step,
    Stop,
    Thread,
    ToolUse,
)
from commonadk.engine.state.run_state import RunState
from commonadk.engine.state.secrets import Secrets
from commonadk_protocol.conversation import parse_arguments
from commonadk_protocol.events import AgentFinished, Event, RunError, RunFinished, RunStarted, ToolCall, event_from_dict
from commonadk_protocol.files import links_in

from .storage.interface import Damaged

Fields = dict[str, Any]
Change = Callable[[Any], Any]
"""Seals, unseals or masks secrets in what a user, a model or a tool wrote, as it is saved or loaded."""

HISTORY = "history"
"""The kind of the entry with a history that the client keeps. It has a row of its own, which goes when the run ends."""

_KINDS: dict[str, type[Record]] = {
    "start": Start,
    "thread": Thread,
    "message": Message,
    "call": ToolUse,
    "step": Step,
    "choice": Choice,
    "attachment": Attachment,
    "note": Note,
    "stop": Stop,
}
_NAMES = {kind: name for name, kind in _KINDS.items()}
TEXTS = {
    *("prompt", "history", "text", "reply_text", "arguments", "result"),
    *("unchecked", "final_text", "brief", "value", "project"),
    *("proposed", "reason", "notice", "values", "state", "credentials", "state_changes", "input", "addresses"),
}
_LARGE = {"start": "history", HISTORY: "history", "note": "value", "step": "value"}
_SOURCES = {
    "message": "start",
    RunStarted.kind: "start",
    ToolCall.kind: "call",
    AgentFinished.kind: "message",
    RunFinished.kind: "message",
}
_REQUIRED = object()


class Changes(dict[int, tuple[Record | Event, Fields | None]]):
    """Items that have yet to be saved, each with the fields that changed, or None for all."""

    def add(self, item: Record | Event, fields: Fields | None = None) -> None:
        if fields and (earlier := self.get(id(item))):
            fields = earlier[1] and earlier[1] | fields
        self[id(item)] = item, fields


def as_it_is(value: Any) -> Any:
    """The `Change` that does nothing, so sealed secrets stay sealed."""
    return value


def key_of(item: Record | Event) -> tuple[str, int]:
    return ("event", item.seq) if isinstance(item, Event) else (_NAMES[type(item)], item.number)


def encode(run_state: RunState, changes: Changes, secrets: Secrets) -> str:
    entries = [(*key_of(item), fields) if fields else _whole(run_state, item) for item, fields in changes.values()]
    if secrets.may_be_in(text := _as_json(entries)):
        text = _as_json([(*each[:2], _changed(each[2], secrets.seal_within), *each[3:]) for each in entries])
    return text


def encode_history(history: list[Fields], secrets: Secrets) -> str:
    return _as_json([(HISTORY, 0, {"history": secrets.seal_within(history)})])


class Reader:
    """Takes a run's rows in order. If it is `brief`, it keeps the requests, the ending and nothing large."""

    def __init__(self, run_id: str, change: Change, brief: bool = False) -> None:
        self._run_id = run_id
        self._change = change
        self._brief = brief
        self._merged: defaultdict[tuple[str, int], Fields] = defaultdict(dict)

    def take(self, row: str) -> list[Fields]:
        """Returns the row's events, for `event`. Those that only a live stream has are among them, and are not kept."""
        with decoding():
            entries, events = json.loads(row), []
            for kind, number, fields, *_ in entries:
                self._merged[kind, number].update(fields)
            for kind, number, fields, *source in entries:
                if source:
                    what = fields.get("type", kind)
                    shared = _shared(what, self._merged[_SOURCES[what], source[0]])
                    self._merged[kind, number] = shared | self._merged[kind, number]
                if kind == "event":
                    events.append(self._merged[kind, number])
            for kind, number, *_ in entries:
                if kind == "event" and self._merged[kind, number].pop("live", False):
                    del self._merged[kind, number]
                elif self._brief:
                    self._thin_out(kind, number)
            return sorted(events, key=lambda fields: fields.get("seq", 0))

    def event(self, fields: Fields) -> Event:
        with decoding():
            return event_from_dict({"run_id": self._run_id, **_changed(fields, self._change)})

    def start(self) -> Start:
        with decoding():
            return Start(**_changed(self._merged["start", 0] | self._merged[HISTORY, 0], self._change))

    def run_state(self) -> RunState:
        with decoding():
            _upgrade(self._merged)
            items = [
                self.event(fields) if kind == "event" else _KINDS[kind](**_changed(fields, self._change))
                for (kind, _), fields in sorted(self._merged.items())
                if kind not in ("start", HISTORY)
            ]
        return RunState(self._run_id, self.start(), items)

    def _thin_out(self, kind: str, number: int) -> None:
        fields = self._merged[kind, number]
        if kind == "event" and fields["type"] not in (RunFinished.kind, RunError.kind):
            del self._merged[kind, number]
            if fields.get("scripted"):
                self._merged[kind, 0] = fields
        elif kind == "call" and fields.get("state") in ("done", "unknown") and not fields.get("request"):
            fields.update(arguments="{}", result="\n".join(links_in(fields.get("result", ""))), value=None)
        elif kind == "message" and (fields["thread"] or fields["role"] == "user"):
            fields["text"] = ""
        elif kind in _LARGE:
            fields[_LARGE[kind]] = None


@contextmanager
def decoding() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise Damaged(f"a record cannot be read: {type(error).__name__}") from None


def _whole(run_state: RunState, item: Record | Event) -> tuple[Any, ...]:
    kind, number = key_of(item)
    implied, source = _DEFAULTS[type(item)], _source_of(run_state, item)
    if source:
        implied = implied | _shared(item.kind if isinstance(item, Event) else kind, vars(source))
    fields = {name: value for name, value in vars(item).items() if implied[name] != value}
    if isinstance(item, Event):
        del fields["run_id"]
        fields["type"] = item.kind
        if not item.is_stored:
            fields["live"] = True
    elif isinstance(item, Start) and item.history:
        fields["history"] = []
    return (kind, number, fields, source.number) if source else (kind, number, fields)


def _source_of(run_state: RunState, item: Record | Event) -> Record | None:
    """The record that has a part of this item already."""
    kind: type = type(item)
    if kind is RunStarted or (isinstance(item, Message) and not item.number):
        return run_state.start
    if isinstance(item, ToolCall) and item.call is not None and item.arguments is not None:
        return run_state.uses[item.call]
    if isinstance(item, AgentFinished | RunFinished):
        return run_state.last_message(run_state.threads[item.thread])
    return None


def _shared(what: str, source: Fields) -> Fields:
    """What an item takes from its source, as that is at the end of the item's row. Stored logs depend on this."""
    match what:
        case "message":
            return {"text": source["prompt"]}
        case RunStarted.kind:
            return {"prompt": source["prompt"], "session_id": source.get("session")}
        case AgentFinished.kind:
            return {"output_summary": summary_of(source["text"])}
        case RunFinished.kind:
            return {"final_text": source["text"]}
    result, has_failed = source.get("result", ""), source.get("failed")
    return {
        "agent_name": speaker(source["agent"], source.get("part")),
        "tool_name": source["tool"],
        "arguments": parse_arguments(source["arguments"]),
        "result_summary": None if has_failed else summary_of(result),
        "error": summary_of(result.removeprefix("Error: ")) if has_failed else None,
    }


def _defaults(kind: Any) -> Fields:
    def default(field: dataclasses.Field[Any]) -> Any:
        if field.default_factory is list:
            return []
        return _REQUIRED if field.default is dataclasses.MISSING else field.default

    return {field.name: default(field) for field in dataclasses.fields(kind)}


_DEFAULTS: dict[type, Fields] = {kind: _defaults(kind) for kind in (*_NAMES, *Event.__subclasses__())}


def _upgrade(merged: dict[tuple[str, int], Fields]) -> None:
    """Convert records of formats 1 and 2: calls had `replayable`, and threads `redone_from` and `interrupted`."""
    for thread in (fields for (kind, _), fields in merged.items() if kind == "thread"):
        thread.pop("interrupted", None)
    threads = {number: fields.pop("redone_from", None) for (kind, number), fields in merged.items() if kind == "thread"}
    for call in (fields for (kind, _), fields in merged.items() if kind == "call" and "replayable" in fields):
        if call.pop("replayable") and call["reply"] is None:
            call.setdefault("redone_from", 1)
        elif call["thread"] and not merged["thread", call["thread"]].get("speaking") and call["replay_of"] is None:
            call.setdefault("redone_from", threads[call["thread"]])


def _as_json(entries: Iterable[Any]) -> str:
    try:
        return to_json(entries).decode()
    except PydanticSerializationError:  # a lone surrogate, as in a file name, which only the slower `json` can write
        return json.dumps(entries)


def _changed(fields: Fields, change: Change) -> Fields:
    return {**fields, **change({name: fields[name] for name in fields.keys() & TEXTS})}
