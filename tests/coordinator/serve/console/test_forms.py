"""The fields that a question's schema gives, and the answers that come of them."""

import json
from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel

from commonadk.errors import InvalidRequest
from commonadk.serve.console.forms import answer_in, changes_in, fields_of


class Address(BaseModel):
    street: str
    floor: int | None = None


class Order(BaseModel):
    to: Address
    back_to: Address | None = None
    on: date
    is_gift: bool
    extras: list[Literal["box", "card"]]
    names: list[str] = []
    prices: dict[str, float] = {}


def asking(schema=None, choices=None):
    return {"kind": "question", "schema": schema, "choices": choices}


def test_a_pydantic_model_is_filled_in():
    request = asking(Order.model_json_schema())
    kinds = ["text", "number", "text", "number", "date", "choice", "choices", "lines", "json"]
    assert [field.kind for field in fields_of(request)] == kinds
    assert [place for place, field in enumerate(fields_of(request)) if field.is_required] == [0, 4, 5, 6]
    typed = {0: "007", 1: "007", 2: "", 4: "2026-01-31", 5: "1", 7: " a \r\n\r\nb", 8: '{"tea": 0.5}'}
    answer = answer_in(request, {str(place): [text] for place, text in typed.items()})
    assert Order.model_validate_json(json.dumps(answer), strict=True) == Order(
        to=Address(street="007", floor=7),
        on=date(2026, 1, 31),
        is_gift=False,
        extras=[],
        names=["a", "b"],
        prices={"tea": 0.5},
    )


@pytest.mark.parametrize(
    ("request_", "typed", "answer"),
    [
        (asking(), "42", "42"),
        (asking(choices=["red", "blue"]), "1", "blue"),
        (asking({"type": "number"}), ".5", 0.5),
        (asking({"type": "integer"}), str(2**60 + 1), 2**60 + 1),
        (asking({"enum": [None, 1]}), "0", None),
        (asking({"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/a"}}}), "[1]", [1]),
    ],
)
def test_one_field(request_, typed, answer):
    assert answer_in(request_, {"0": [typed]}) == answer


def test_a_schema_that_holds_itself_many_times_is_one_field():
    tree = {"properties": {str(number): {"$ref": "#/$defs/a"} for number in range(200)}}
    assert [field.kind for field in fields_of(asking(tree | {"$defs": {"a": tree}}))] == ["json"]


@pytest.mark.parametrize(("place", "typed"), [("0", "nan"), ("0", "1,5"), ("1", "[1,"), ("1", "NaN")])
def test_an_edit_that_cannot_be_read_names_its_field(place, typed):
    with pytest.raises(InvalidRequest, match=f"`{'ab'[int(place)]}` must be"):
        changes_in({"kind": "approval", "arguments": {"a": 1, "b": None}}, {place: [typed]})


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"a": {}}, "required": True},
        {"$defs": [1], "properties": {"a": {"$ref": "#/$defs/0"}}},
        {"properties": {"a": {}}, "required": ["a", "b"]},
        {"properties": {"a": {}}, "allOf": [{"required": ["b"]}]},
    ],
)
def test_what_fields_could_not_answer_is_asked_as_json(schema):
    assert [(field.kind, field.path) for field in fields_of(asking(schema))] == [("json", ())]


def test_empty_fields_mean_null_none_or_nothing():
    inner = {"properties": {"x": {"type": "string", "default": "d"}, "y": {"type": "string"}}, "required": ["y"]}
    chosen = {"type": "array", "items": {"enum": ["p"]}, "default": ["p"]}
    request = asking({"properties": {"n": {"type": ["integer", "null"]}, "l": chosen, "o": inner}, "required": ["n"]})
    assert not any(field.must_be_filled for field in fields_of(request)) and fields_of(request)[2].text == ""
    assert answer_in(request, {"0": [""], "2": [""], "3": [""]}) == {"n": None, "l": []}


def test_an_edit_changes_no_hidden_part_of_its_argument():
    request = {"kind": "approval", "arguments": {"key": "use [secret]", "note": "a\r\n\x1b"}}
    assert changes_in(request, {"1": [fields_of(request)[1].text.replace("a", "b")]}) == {"note": "b\r\n\x1b"}
    with pytest.raises(InvalidRequest, match="`key` has a secret"):
        changes_in(request, {"0": ["use [secret]!"]})
