"""Which answers fit a question."""

import json
from contextlib import closing
from typing import Any

from pydantic_core import from_json

from commonadk.errors import InvalidRequest
from commonadk.project.schemas.checker import SchemaChecker
from commonadk.project.schemas.json_schema import Uncheckable


def read_answer(request: dict[str, Any], given: Any) -> str:
    """Check an answer, and return the text that the model gets. Raises InvalidRequest.

    `given` is text as a person typed it, or any JSON value. With a schema, this blocks until the check is done.
    """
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
        if isinstance(given, str):  # try it as JSON first, then as text: 42 may be a number or a name
            readings.insert(0, from_json(given.removeprefix("\ufeff"), allow_inf_nan=False))
        else:
            readings = [json.loads(json.dumps(given, allow_nan=False))]
    except (ValueError, TypeError) as error:
        readings, unreadable = [given] if isinstance(given, str) else [], f"the answer is not valid JSON: {error}"
    try:
        with closing(SchemaChecker()) as checker:
            found = [checker.check_blocking(schema, json.dumps(reading)) for reading in readings]
    except Uncheckable as error:
        raise InvalidRequest(f"the answer {error}; `runs deny` tells the agent") from None
    if [] in found:
        return json.dumps(readings[found.index([])], ensure_ascii=False)
    if unreadable and (not found or found[0][0].keyword == "type"):
        raise InvalidRequest(unreadable)
    misfit = found[0][0]
    where = f" at {misfit.path}" if misfit.path != "$" else ""
    raise InvalidRequest(f"the answer does not fit the question's schema{where}: {misfit.message}")
