"""How one recording differs from another: in what was sent, which tools were called, and what was answered."""

import bisect
import difflib
import itertools
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from commonadk.reporting.requests import as_yaml

from .matching import Unused
from .neutral import Neutral, digest, unordered
from .recording import AnswerStep, ModelStep, Recording, Step, ToolStep, Turn

Kind = Literal["requests", "tools", "order", "answer"]

_ABSENT = object()
_MAX_SHOWN, _MAX_LINES, _WIDTH, _LEAD = 10, 12, 200, 60
_MAX_ALIGNED = 2_000  # items or lines, beyond those that are equal at both ends; to align more can take minutes


@dataclass
class Difference:
    kind: Kind
    where: str
    removed: list[str]
    added: list[str]
    repeats: int = 0
    """In how many later requests it is again."""


def differences(old: Recording, new: Recording) -> list[Difference]:
    neutral, found = Neutral(*old.moments, *new.moments), dict[object, Difference]()
    was_parallel = False
    for number, (then, now) in enumerate(zip(old.turns, new.turns, strict=False), 1):
        was_parallel |= any(step.overlaps and isinstance(step, ModelStep) for step in (*then.steps, *now.steps))
        for difference in (
            *_of_steps(then, now, neutral, was_parallel),
            *_of_endings(then, now, neutral),
        ):
            difference.where = f"turn {number}, " * bool(old.turns[1:]) + difference.where
            same = (*difference.removed, None, *difference.added) if difference.kind == "requests" else len(found)
            if found.setdefault(same, difference) is not difference:
                found[same].repeats += 1
    return [*found.values()]


def as_text(found: list[Difference]) -> str:
    lines = []
    for each in found[:_MAX_SHOWN]:
        lines.append(each.where + f" (and {each.repeats} more time{'s' * (each.repeats > 1)})" * bool(each.repeats))
        shared = _shared(each.removed[0], each.added[0]) if each.removed and each.added else 0
        for sign, texts in ("-", each.removed), ("+", each.added):
            lines += (f"  {sign} {_cut(text, shared * (not index))}" for index, text in enumerate(texts[:_MAX_LINES]))
            lines += [f"  {sign} ... and {len(texts) - _MAX_LINES} more lines"] * (len(texts) > _MAX_LINES)
    return "\n".join(lines + [f"... and {len(found) - _MAX_SHOWN} more; --json has all"] * (len(found) > _MAX_SHOWN))


def call_text(tool: str, arguments: dict[str, Any]) -> str:
    return (
        f"{tool}({', '.join(f'{name}={json.dumps(value, ensure_ascii=False)}' for name, value in arguments.items())})"
    )


def _of_steps(then: Turn, now: Turn, neutral: Neutral, was_parallel: bool) -> Iterator[Difference]:
    old, new = _without_retries(then.steps, neutral), _without_retries(now.steps, neutral)
    unused, old_names, new_names = Unused(old.items(), neutral), _names(old), _names(new)
    equal = {index: same for index, step in new.items() if (same := unused.take_equal(step)) is not None}
    for index, step in new.items():
        name, kind = new_names[index], _kind(step)
        if (same := equal[index] if index in equal else unused.take_closest(step)) is None:
            yield Difference(kind, f"{name} is new", [], _gist(step, unused.content_of(step)))
            continue
        if index not in equal:
            contents = unused.content_of(old[same]), unused.content_of(step)
            yield from _of_contents(name, step, *contents, was_parallel)
        yield from _of_particulars(name, old[same], step)
    for index in unused.left:
        gist = _gist(old[index], unused.content_of(old[index]))
        yield Difference(_kind(old[index]), f"{old_names[index]} is gone", gist, [])
    if swapped := _first_swap(old, new, equal):
        one, other = (new_names[index] for index in swapped)
        yield Difference("order", "the order of the work", [f"{other}, then {one}"], [f"{one}, then {other}"])


def _of_contents(name: str, step: Step, old: Any, new: Any, was_parallel: bool) -> Iterator[Difference]:
    if isinstance(step, ToolStep):
        yield Difference("tools", f"{name} differs", _gist(step, old), _gist(step, new))
    elif not (was_parallel and isinstance(step, ModelStep) and digest(unordered(old)) == digest(unordered(new))):
        for path, removed, added in _changes(old, new, ""):
            yield Difference("requests", name + f", at {path}" * bool(path), removed, added)


def _of_particulars(name: str, old: Step, new: Step) -> Iterator[Difference]:
    """A model that only the request's address names, and a lost approval, may change nothing else."""
    if isinstance(old, ModelStep) and isinstance(new, ModelStep) and "model" not in new.request:
        if (models := [step.model.partition("/")[2] for step in (old, new)])[0] != models[1]:
            yield Difference("requests", f"the model of {name}", models[:1], models[1:])
    elif isinstance(old, ToolStep) and isinstance(new, ToolStep) and old.decision and not (new.decision or new.waits):
        yield Difference("tools", f"{name} no longer waits for a person", [], [call_text(new.tool, new.arguments)])


def _first_swap(old: dict[int, Step], new: dict[int, Step], equal: dict[int, int]) -> tuple[int, int] | None:
    """Two steps of `new` that follow each other, and that did so the other way round."""
    given = [index for index in equal if not isinstance(step := new[index], ToolStep) or step.result is not None]

    def began_then(index: int) -> int:
        return equal[index] - old[equal[index]].overlaps

    latest: list[int] = []  # of the steps up to each, the one that had begun last
    for index in given:
        latest.append(max([*latest[-1:], index], key=began_then))
    for index in given:
        if (ended := bisect.bisect_left(given, index - new[index].overlaps)) and began_then(latest[ended - 1]) > equal[
            index
        ]:
            return latest[ended - 1], index
    return None


def _of_endings(then: Turn, now: Turn, neutral: Neutral) -> Iterator[Difference]:
    was_cut_off = any(isinstance(step, ModelStep) and not step.status for step in then.steps)  # played as a 502

    def ending(turn: Turn) -> dict[str, Any]:
        if turn.status != then.status or turn.status != now.status:
            return {"how it ended": ": ".join(filter(None, (turn.status, turn.error or turn.answer)))}
        return {
            "the error": None if was_cut_off else turn.error,
            "who answered": turn.answered_by,
            "the answer": turn.answer,
        }

    for where, removed, added in _changes(neutral.value(ending(then)), neutral.value(ending(now)), ""):
        yield Difference("answer", where, removed, added)


def _without_retries(steps: list[Step], neutral: Neutral) -> dict[int, Step]:
    """By index. How often a failing request is tried again depends on the clock."""
    firsts: dict[object, int] = {}
    for index, step in enumerate(steps):
        request = neutral.request(step.request) if isinstance(step, ModelStep) and step.status != 200 else None
        firsts.setdefault(index if request is None else (step.agent, digest(request)), index)
    return {index: steps[index] for index in firsts.values()}


def _kind(step: Step) -> Kind:
    return "tools" if isinstance(step, ToolStep) else "requests"


def _names(steps: dict[int, Step]) -> dict[int, str]:
    counts, names = Counter[str](), {}
    for index, step in steps.items():
        if isinstance(step, ModelStep):
            counts[step.agent] += 1
            names[index] = f"request {counts[step.agent]} of {step.agent}"
        else:
            names[index] = (
                f"{step.agent}'s call of {step.tool}" if isinstance(step, ToolStep) else f"the turn of {step.agent}"
            )
    return names


def _gist(step: Step, content: Any) -> list[str]:
    """For a request, its last message."""
    if isinstance(step, ToolStep):
        return [call_text(step.tool, content)]
    if isinstance(step, AnswerStep):
        return _lines(content)
    said = next((content[key] for key in ("messages", "input", "contents") if key in content), content)
    return _lines(said[-1:] if isinstance(said, list) else said)


def _changes(old: Any, new: Any, path: str) -> Iterator[tuple[str, list[str], list[str]]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            within = f"{path}.{key}" if path else key
            if key in old and key in new:
                yield from _changes(old[key], new[key], within)
            else:
                removed, added = (_lines({key: side[key]}) if key in side else [] for side in (old, new))
                yield path, removed, added
    elif isinstance(old, list) and isinstance(new, list):
        for start, end, first, last in _unequal([*map(digest, old)], [*map(digest, new)]):
            pairs = itertools.zip_longest(old[start:end], new[first:last], fillvalue=_ABSENT)
            for index, (then, now) in enumerate(pairs, first):
                yield from _changes(then, now, f"{path}[{index}]")
    elif isinstance(old, str) and isinstance(new, str):
        before, after = old.split("\n"), new.split("\n")
        for start, end, first, last in _unequal(before, after):
            yield path, _visible(before[start:end]), _visible(after[first:last])
    elif old is _ABSENT or new is _ABSENT or digest(old) != digest(new):
        removed, added = ([] if side is _ABSENT else as_yaml(side).splitlines() for side in (old, new))
        yield path, removed, added


def _unequal(old: list[str], new: list[str]) -> Iterator[tuple[int, int, int, int]]:
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(old), len(new)) > _MAX_ALIGNED:
        yield head, head + len(old), head, head + len(new)
        return
    for change, start, end, first, last in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if change != "equal":
            yield head + start, head + end, head + first, head + last


def _shared(old: Sequence[str], new: Sequence[str]) -> int:
    """The length of their common beginning."""
    return sum(1 for _ in itertools.takewhile(bool, map(str.__eq__, old, new)))


def _lines(value: Any) -> list[str]:
    return value.split("\n") if isinstance(value, str) else as_yaml(value).splitlines()


def _visible(lines: list[str]) -> list[str]:
    """A line is quoted if it is blank, or begins or ends with a space, or a change of those would not show."""
    return [line if line and line == line.strip() else json.dumps(line, ensure_ascii=False) for line in lines]


def _cut(line: str, shared: int) -> str:
    """Around the place where it begins to differ."""
    start = shared - _LEAD if shared > _LEAD and len(line) > _WIDTH else 0
    return "..." * bool(start) + line[start : start + _WIDTH] + "..." * (len(line) > start + _WIDTH)
