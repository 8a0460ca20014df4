"""`ask_user`: what a model may ask, and which answers fit."""

import json
from typing import Any

from pydantic_core import from_json

from commonadk_protocol.messages import BrokeredTool

from ..errors import InvalidRequest
from ..project.json_schema import BrokenReference, check_schema, misfits

ASK_USER = BrokeredTool(
    name="ask_user",
    description="Ask the user a question and get the answer. Give `choices` or `schema` to limit it, or neither.",
    parameters={
        "type": "object",
        "properties": {
            "question": {"type": "string", "description": "The question, with all that is needed to answer it."},
            "choices": {"type": "array", "items": {"type": "string"}, "description": "The user picks one of these."},
            "schema": {"type": "string", "description": "A JSON Schema, as JSON text, that the answer must fit."},
        },
        "required": ["question"],
    },
)


def read_question(arguments: dict[str, Any]) -> dict[str, Any]:
    """`question`, `choices` and `schema`, or ValueError. Models send empty values for what they mean to leave out."""
    question, choices, schema = arguments.get("question"), arguments.get("choices"), arguments.get("schema")
    if not (isinstance(question, str) and question.strip()):
        raise ValueError("`question` must be text")
    if choices and not (isinstance(choices, list) and all(isinstance(c, str) and c.strip() for c in choices)):
        raise ValueError("`choices` must be a list of texts")
    if choices and schema:
        raise ValueError("give `choices` or `schema`, not both")
    return {"question": question, "choices": choices or None, "schema": _read_schema(schema) if schema else None}


def _read_schema(given: Any) -> dict[str, Any]:
    try:
        schema: dict[str, Any] = from_json(given, allow_inf_nan=False) if isinstance(given, str) else given
    except ValueError as error:
        raise ValueError(f"`schema` is not a valid JSON Schema: {error}") from None
    try:
        check_schema(schema)
    except ValueError as error:
        raise ValueError(f"`schema` {error}") from None
    return schema


def read_answer(request: dict[str, Any], given: Any) -> str:
    """What the model is told. `given` is text as a person typed it, or any JSON value. Raises InvalidRequest."""
    if request["schema"]:
        return _fit_schema(request["schema"], given)
    if not (isinstance(given, str) and given.strip()):
        raise InvalidRequest("the answer is empty" if isinstance(given, str) else "the answer must be text")
    return _choose(request["choices"], given) if request["choices"] else given


def _choose(choices: list[str], given: str) -> str:
    if given in choices:
        return given
    loose = {choice for choice in choices if choice.strip().casefold() == given.strip().casefold()}
    if len(loose) == 1:
        return loose.pop()
    raise InvalidRequest(f"the answer must be one of: {', '.join(json.dumps(c, ensure_ascii=False) for c in choices)}")


def _fit_schema(schema: dict[str, Any], given: Any) -> str:
    readings, unreadable = [given], None
    try:
        if isinstance(given, str):  # as JSON if that fits, or else as it stands: 42 may be a number or a name
            readings.insert(0, from_json(given.removeprefix("\ufeff"), allow_inf_nan=False))
        else:
            readings = [json.loads(json.dumps(given, allow_nan=False))]
    except (ValueError, TypeError) as error:
        readings, unreadable = [given] if isinstance(given, str) else [], f"the answer is not valid JSON: {error}"
    try:
        found = [misfits(schema, reading) for reading in readings]
    except BrokenReference:
        raise InvalidRequest("the question's schema has a broken `$ref`; `runs deny` tells the agent") from None
    if [] in found:
        return json.dumps(readings[found.index([])], ensure_ascii=False)
    if unreadable and (not found or found[0][0].validator == "type"):
        raise InvalidRequest(unreadable)
    [misfit] = found[0]
    where = f" at {misfit.json_path}" if misfit.path else ""
    raise InvalidRequest(f"the answer does not fit the question's schema{where}: {misfit.message:.500}")
