"""What an existing agent's state and context can hold."""

import json
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from commonadk_workers.existing import data, state
from commonadk_workers.existing.context import Context


class Point(NamedTuple):
    x: int


@dataclass(frozen=True)
class Line:
    when: date


class Cart:
    def __init__(self, **items):
        self.items = items

    def __repr__(self):
        return f"Cart({self.items})"


VALUES = [{1: (2, {3})}, {"$kind": b"x"}, Counter("aab"), OrderedDict(a=1), defaultdict(list, a=[1]), deque([1], 3)]
VALUES += [Point(1), Line(date(2026, 1, 2)), Cart(tea=Decimal("1.10")), SimpleNamespace(a=["x" * 300] * 2)]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_from_json_as_it_was(value):
    stored = json.loads(json.dumps(state.split(data.dump(value))))
    assert repr(data.load(state.joined(stored))) == repr(value)


def test_only_classes_of_data_are_made():
    for name in "subprocess:Popen", "builtins:eval", "not_imported:Thing":
        with pytest.raises(data.NotData):
            data.load({"$kind": name, "value": {}})


def test_a_session_keeps_what_has_changed_in_a_context_and_the_rest_is_made_anew():
    def made(token):
        context = SimpleNamespace(token=token, lock=threading.Lock(), cart=defaultdict(lambda: 5))
        return SimpleNamespace(context=context, is_resumed=False, without_values=dict)

    first, second = made("old"), made("new")
    earlier = Context(first, {})
    first.context.cart["tea"] += 1
    Context(second, {"context": earlier.kept})
    assert (second.context.token, second.context.cart["tea"], second.context.cart["jam"]) == ("new", 6, 5)
