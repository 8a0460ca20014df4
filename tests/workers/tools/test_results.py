"""A tool's result arrives whole and with its types, or is an error."""

import collections
import datetime
import email
import fractions
import json
import sqlite3
import threading
from xml.etree import ElementTree

import httpx
import numpy as np
import pandas as pd
import pytest

from commonadk_workers.tools.execution import Executor
from commonadk_workers.tools.functions import Function


class Money:
    def __init__(self):
        self.amount, self.currency = 5, "EUR"

    def __str__(self):
        return "about five"


class Account:
    __slots__ = ("_balance", "_pin", "owner")

    def __init__(self):
        self.owner, self._balance, self._pin = "Ann", 7, 1234

    @property
    def balance(self):
        return self._balance


class Page:
    def __init__(self):
        self.total, self._rows = 9, [1, 2]

    def __iter__(self):
        return iter(self._rows)


class Preview:
    def __repr__(self):
        return "<10 of 100 rows>"


def row(query):
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    return database.execute(query).fetchone()


async def outcome_of(value):
    return await Executor(own_loop=False).run(Function("tool", lambda: value), "{}", 60)


ROWS = [{"id": 2**60 + number, "price": number / 4, "ok": True} for number in range(100)]
SALES = pd.DataFrame({"shop": ["a", "a", "b"], "sum": [1, 2, 4]})
OF_LIBRARIES = [httpx.Response(200), email.message_from_string("To: a\n\nBody"), ElementTree.fromstring("<a>42</a>")]
WHOLE = {
    "frame": (pd.DataFrame(ROWS), ROWS),
    "nested frame": ({"rows": pd.DataFrame(ROWS)}, {"rows": ROWS}),
    "gaps": (
        pd.DataFrame({"n": pd.array([1, None]), "x": [0.5, None], "at": pd.to_datetime(["2020-01-02", None])}),
        [{"n": 1, "x": 0.5, "at": "2020-01-02T00:00:00"}, {"n": None, "x": None, "at": None}],
    ),
    "grouped": (SALES.groupby("shop").sum(), [{"shop": "a", "sum": 3}, {"shop": "b", "sum": 4}]),
    "filtered": (SALES[SALES["sum"] > 3], {"index": [2], "columns": ["shop", "sum"], "data": [["b", 4]]}),
    "twin columns": (SALES[["sum", "sum"]][:1], {"index": [0], "columns": ["sum", "sum"], "data": [[1, 1]]}),
    "series": (SALES.groupby("shop")["sum"].sum(), {"index": ["a", "b"], "data": [3, 4]}),
    "array": (np.arange(2000), list(range(2000))),
    "scalars": ([np.int64(3), np.bool_(True), np.float32(0.5), pd.NA], [3, True, 0.5, None]),
    "times": (np.array(["2020-01-02T03:04"], "datetime64[ns]"), ["2020-01-02T03:04:00.000000000"]),
    "row": (row("SELECT 1 AS a, 'x' AS b"), {"a": 1, "b": "x"}),
    "views": ([range(3), {"a": 1}.values(), collections.deque([1])], [[0, 1, 2], [1], [1]]),
    "object": (Money(), {"amount": 5, "currency": "EUR"}),
    "slots": (Account(), {"balance": 7, "owner": "Ann"}),
    "page": (Page(), {"total": 9, "items": [1, 2]}),
    "named": ([collections.namedtuple("Point", "x y")(1, 2)], [{"x": 1, "y": 2}]),
    "records": (np.array([(1, 0.5)], [("n", int), ("x", float)]), [{"n": 1, "x": 0.5}]),
    "values": ([fractions.Fraction(1, 3), datetime.date(2020, 1, 2)], ["1/3", "2020-01-02"]),
}


@pytest.mark.parametrize("kind", WHOLE)
async def test_a_result_arrives_whole(kind):
    value, expected = WHOLE[kind]
    assert (await outcome_of(value)).text == json.dumps(expected, separators=(",", ":"))


@pytest.mark.parametrize(
    "value", [Preview(), [object()], threading.Lock(), print, row("SELECT 1 AS a, 2 AS a"), *OF_LIBRARIES]
)
async def test_what_has_only_a_repr_is_an_error(value):
    outcome = await outcome_of(value)
    assert outcome.failed and outcome.text.startswith("Error: tool ran, but its result cannot be written as JSON")
