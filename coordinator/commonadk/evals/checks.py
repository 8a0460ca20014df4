"""The checks that need only what a run has given."""

import json
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from commonadk.recordings.differences import call_text
from commonadk.units import dollars

from .cases import Expect, ExpectedCall, Route
from .outcome import Outcome

_Taken = tuple[str, dict[str, Any]]
_MAX_QUOTED, _MAX_LISTED = 300, 20


class Check(NamedTuple):
    name: str
    problem: str | None
    """None if it has passed."""


def checks_of(expect: Expect, outcome: Outcome, edges: Collection[str]) -> Iterator[Check]:
    """The values decide with the context's credentials whole, and a problem is worded with those masked."""
    shown = _checks(expect, outcome, edges)
    for whole, masked in zip(_checks(expect, outcome._whole or outcome, edges), shown, strict=True):
        yield masked if whole.problem and masked.problem else whole


def _checks(expect: Expect, outcome: Outcome, edges: Collection[str]) -> Iterator[Check]:
    def check(name: str, holds: object, problem: str) -> Check:
        return Check(name, None if holds else problem)

    yield check("status", outcome.status == expect.status, _ending(outcome, expect.status))
    if outcome.status != expect.status:
        return
    text = outcome.error or outcome.result.final_text or ""  # not masked, so that a check can find a secret
    said = f"the {'error' if outcome.error else 'answer'} is {_quoted(outcome.error or outcome.answer)}"
    if expect.equals is not None:
        yield check("equals", text.strip() == expect.equals.strip(), f"expected {_quoted(expect.equals)}, but {said}")
    yield from (check("contains", part in text, f"expected {_quoted(part)}, but {said}") for part in expect.contains)
    yield from (
        check("not_contains", part not in text, f"{said}, which has {_quoted(part)}") for part in expect.not_contains
    )
    if expect.matches:
        yield check("matches", expect.matches.search(text), f"expected /{expect.matches.pattern}/, but {said}")
    if expect.output is not None:
        yield Check(
            "output",
            f"expected JSON, but {said}" if outcome.output is None else misfit(expect.output, outcome.output, "output"),
        )
    if route := expect.tools:
        named = {each.name for each in route.named}
        yield from _of_route(
            "tools", route, [(c.tool, c.arguments) for c in outcome.calls if c.tool in named or c.tool not in edges]
        )
    if route := expect.agents:
        named = {each.name for each in route.named}
        yield from _of_route(
            "agents", route, [(name, {}) for name in outcome.agents if name in named or "/" not in name]
        )
    if (most := expect.max_cost_usd) is not None and outcome.cost_usd is None:
        yield Check("max_cost_usd", "the cost is unknown: a model reported no usage, or has no price under `prices:`")
    elif most is not None and (cost := outcome.cost_usd) is not None:
        yield check("max_cost_usd", cost <= most, f"it cost {dollars(cost)}, which is over {dollars(most)}")
    if (most := expect.max_seconds) is not None:
        yield check(
            "max_seconds", outcome.seconds <= most, f"it took {outcome.seconds:.2f} s, which is over {most:g} s"
        )


def misfit(expected: Any, found: Any, path: str) -> str | None:
    """The first place where `found` does not have what is expected. A mapping may have more keys."""
    if isinstance(expected, dict) and isinstance(found, dict):
        within = (
            misfit(each, found[key], f"{path}.{key}") if key in found else f"{path} has no `{key}`"
            for key, each in expected.items()
        )
        return next(filter(None, within), None)
    if isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        return next(filter(None, (misfit(each, found[i], f"{path}[{i}]") for i, each in enumerate(expected))), None)
    is_same = expected == found and isinstance(expected, bool) == isinstance(found, bool)
    return None if is_same else f"expected {path} to be {_quoted(expected)}, but it is {_quoted(found)}"


def has_arguments(expected: dict[str, Any], given: Any) -> bool:
    """A number is the same as its digits, since a file and a model may each have either, and a tool converts them."""
    if isinstance(given, dict):
        given = given | {
            name: each
            for name, each in expected.items()
            if {type(each), type(given.get(name))} in ({str, int}, {str, float}) and str(each) == str(given[name])
        }
    return not (expected and misfit(expected, given, ""))


def _of_route(name: str, route: Route, taken: list[_Taken]) -> Iterator[Check]:
    def check(how: str, expected: list[ExpectedCall], holds: bool) -> Check:
        wanted = _listed([(each.name, each.arguments) for each in expected])
        return Check(name, None if holds else f"expected {how} {wanted}, but the run had {_listed(taken)}")

    if (exactly := route.exactly) is not None:
        yield check("exactly", exactly, len(exactly) == len(taken) and all(map(_fits, exactly, taken)))
    if route.in_order:
        rest = iter(taken)
        yield check(
            "in this order", route.in_order, all(any(_fits(each, made) for made in rest) for each in route.in_order)
        )
    if route.any_order:
        yield check("in any order", route.any_order, _each_has_its_own(route.any_order, taken))
    if route.never:
        yield check("never", route.never, not any(_fits(each, made) for each in route.never for made in taken))


def _fits(expected: ExpectedCall, made: _Taken) -> bool:
    return expected.name == made[0] and has_arguments(expected.arguments, made[1])


def _each_has_its_own(expected: list[ExpectedCall], taken: list[_Taken]) -> bool:
    """One that names few arguments must give way to one that needs the same call."""
    owners: dict[int, ExpectedCall] = {}

    def place(wanted: ExpectedCall, tried: set[int]) -> bool:
        fitting = [index for index, made in enumerate(taken) if _fits(wanted, made)]
        for index in (index for index in sorted(fitting, key=owners.__contains__) if index not in tried):
            tried.add(index)
            if index not in owners or place(owners[index], tried):
                owners[index] = wanted
                return True
        return False

    return all(place(each, set()) for each in expected)


def _ending(outcome: Outcome, expected: str) -> str:
    if outcome.status == "waiting":
        asked = outcome.result.requests[0]
        what = call_text(asked["tool"], asked["arguments"]) if "tool" in asked else f"a {asked['kind']}"
        return f"it waits for a person, at {what}; `decisions:` says what they answer"
    return (
        f"it {outcome.status}: {outcome.error}" if outcome.error else f"it finished, and was expected to be {expected}"
    )


def _listed(calls: list[_Taken]) -> str:
    texts = [_cut(call_text(name, arguments)) if arguments else name for name, arguments in calls[:_MAX_LISTED]]
    return ", ".join(texts + [f"and {len(calls) - _MAX_LISTED} more"] * (len(calls) > _MAX_LISTED)) or "none"


def _quoted(value: Any) -> str:
    return _cut(json.dumps(value, ensure_ascii=False))


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_QUOTED else f"{text[:_MAX_QUOTED]}..."
