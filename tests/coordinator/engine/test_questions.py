"""What a model may ask, and which answers fit."""

import pytest

from commonadk.engine.people.answers import read_answer
from commonadk.engine.people.questions import read_question
from commonadk.errors import InvalidRequest


def asked(**arguments):
    return read_question({"question": "Well?", **arguments})


@pytest.mark.parametrize(
    ("arguments", "given", "told"),
    [
        ({}, " as it is ", " as it is "),
        ({"choices": [], "schema": ""}, "anything", "anything"),
        ({"choices": ["Yes", "No"]}, " yes\n", "Yes"),
        ({"choices": ["a", "A"]}, "A", "A"),
        ({"schema": '{"type": "integer"}'}, "42", "42"),
        ({"schema": {"type": "string"}}, "42", '"42"'),
        ({"schema": {"type": "string"}}, "Zoë", '"Zoë"'),
        ({"schema": {"multipleOf": 0.01}}, "19.99", "19.99"),
        ({"schema": {"type": "object"}}, {"a": [1]}, '{"a": [1]}'),
        ({"schema": {"$defs": {"n": {"type": "null"}}, "$ref": "#/$defs/n"}}, None, "null"),
    ],
)
def test_an_answer_that_fits(arguments, given, told):
    assert read_answer(asked(**arguments), given) == told


@pytest.mark.parametrize(
    ("arguments", "given", "cause"),
    [
        ({}, " ", "the answer is empty"),
        ({}, 3, "must be text"),
        ({"choices": ["ab", "AB"]}, "Ab", 'one of: "ab", "AB"'),
        ({"schema": {"type": "number"}}, "NaN", "not valid JSON"),
        ({"schema": {"type": "number"}}, object(), "not valid JSON"),
        ({"schema": {"type": "integer", "maximum": 3}}, "4", "greater than the maximum"),
        ({"schema": {"type": "string", "format": "date"}}, "soon", "is not a 'date'"),
        ({"schema": {"type": "string", "format": "date-time"}}, "soon", "is not a 'date-time'"),
        ({"schema": {"type": "number", "multipleOf": 0.01}}, "19.995", "not a multiple"),
        ({"schema": {"title": "x", "$ref": "#/title"}}, "1", "broken `\\$ref`"),
        ({"schema": {"$ref": "#/nowhere"}}, "1", "broken `\\$ref`"),
    ],
)
def test_an_answer_that_does_not(arguments, given, cause):
    with pytest.raises(InvalidRequest, match=cause):
        read_answer(asked(**arguments), given)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"question": None}, "`question` must be text"),
        ({"choices": "a, b"}, "list of texts"),
        ({"choices": ["a"], "schema": "{}"}, "not both"),
        ({"schema": "{"}, "not a valid JSON Schema"),
        ({"schema": "[1]"}, "not a valid JSON Schema"),
    ],
)
def test_a_question_that_cannot_be_asked(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        asked(**arguments)
