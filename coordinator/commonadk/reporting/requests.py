"""Model requests for people to read: as YAML, and each with only what is new since its agent's last."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from commonadk.engine.state.traffic import TrafficEntry

Json = dict[str, Any]

_SAME = "<as before>"
_MARK = re.compile(r"<+(?:(\d{1,9})-(\d{1,9}) )?as before>")  # a real text like this is written with one more `<`
_SHORTEST_ABRIDGED = 40
_NEEDS_ESCAPES = re.compile("[\r\x85\xa0\u2028\u2029\ufeff]")  # these would not be read back as they are


class _Dumper(yaml.SafeDumper):  # the faster one in C writes emoji as escapes
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = '"' if _NEEDS_ESCAPES.search(text) else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(value: Any) -> str:
    """Long lines are not folded, so that a change of a word is a change of one line."""
    text = yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
    return text.removesuffix("...\n") if not isinstance(value, dict | list) else text


def abridged(request: Json, before: Json) -> Json:
    """The request, with a mark in place of each value, and each run of a list's items, that `before` has too."""

    def short(value: Any, old: Any) -> Any:
        if len(text := json.dumps(value)) < _SHORTEST_ABRIDGED:
            return [*map(_escaped, value)] if isinstance(value, list) else _escaped(value)
        if value == old and text == json.dumps(old):  # True equals 1
            return _SAME
        if not isinstance(value, list):
            return _escaped(value)
        matcher = difflib.SequenceMatcher(
            None, [*map(json.dumps, old if isinstance(old, list) else ())], [*map(json.dumps, value)], autojunk=False
        )
        items: list[Any] = []
        for change, start, end, first, last in matcher.get_opcodes():
            items += [f"<{start + 1}-{end} as before>"] if change == "equal" else map(_escaped, value[first:last])
        return items

    return {key: short(value, before.get(key)) for key, value in request.items()}


def expanded(request: Json, before: Json) -> Json:
    """Undo `abridged`. The result shares its parts with `before`. Raises ValueError if a mark fits nothing there."""

    def whole(key: str, value: Any) -> Any:
        if value == _SAME and key not in before:
            raise ValueError(f"`{key}` is {_SAME}, but the agent's last request has none")
        if value == _SAME or not isinstance(value, list):
            return before[key] if value == _SAME else _unescaped(value)
        old, used = before[key] if isinstance(before.get(key), list) else [], 0
        items: list[Any] = []
        for item in value:
            if isinstance(item, str) and (mark := _MARK.fullmatch(item)) and mark[1] and not item.startswith("<<"):
                if not used < int(mark[1]) <= int(mark[2]) <= len(old):
                    raise ValueError(f"`{key}` has {item}, which does not fit the agent's last request")
                items += old[int(mark[1]) - 1 : (used := int(mark[2]))]
            else:
                items.append(_unescaped(item))
        return items

    return {key: whole(key, value) for key, value in request.items()}


def whole_calls(traffic: Iterable[TrafficEntry]) -> Iterator[Json]:
    """The model calls of a run, as `runs show --requests --json` has them."""
    for entry in (entry for entry in traffic if entry.kind == "model"):
        about = {"agent": entry.agent, "model": entry.name, "format": entry.format, "thread": entry.thread}
        times = {"began_at": entry.began, "ended_at": entry.ended}
        yield about | times | {"request": json.loads(entry.request), "status": entry.status, "reply": entry.reply}


def readable_calls(traffic: Iterable[TrafficEntry], is_abridged: bool = True) -> Iterator[Json]:
    """As `whole_calls`, with the request and the reply as YAML."""
    latest: dict[str, Json] = {}
    for call in whole_calls(traffic):
        request = call["request"] or {}
        new = abridged(request, latest.get(call["agent"], {})) if is_abridged else request
        latest[call["agent"]] = request
        ending = {None: "no reply", 0: "the connection failed", 200: ""}.get(call["status"], f"status {call['status']}")
        reply = as_yaml(call["reply"]) if call["reply"] is not None else "(not kept)\n" * (call["status"] == 200)
        yield call | {"request": as_yaml(new) if request else "(too large to keep)\n", "reply": reply, "ending": ending}


def _escaped(value: Any) -> Any:
    return f"<{value}" if isinstance(value, str) and _MARK.fullmatch(value) else value


def _unescaped(value: Any) -> Any:
    return value[1:] if isinstance(value, str) and value.startswith("<<") and _MARK.fullmatch(value) else value
