"""Checks arguments against Python types, as leniently as models and Python 3.11 need."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic._internal import _generate_schema
from pydantic_core import from_json, to_json

M = TypeVar("M", bound=BaseModel)

_WANTS_A_CONTAINER = {f"{kind}_type" for kind in ("list", "tuple", "set", "frozen_set", "dict", "model", "dataclass")}
_MAX_LAYERS = 4


def validated(model: type[M], arguments_json: str) -> M:
    """Validate the arguments, or raise ValidationError.

    Models often write a list or an object as JSON within a string. Such a string is parsed, and validation is retried.
    """
    for _ in range(_MAX_LAYERS):
        try:
            return model.model_validate_json(arguments_json)
        except ValidationError as invalid:
            if not (places := [e["loc"] for e in invalid.errors() if e["type"] in _WANTS_A_CONTAINER]):
                raise
            arguments = from_json(arguments_json)
            if not sum(_unquote(arguments, place) for place in places):
                raise
            arguments_json = to_json(arguments).decode()
    return model.model_validate_json(arguments_json)


def unquoted(value: Any) -> Any:
    """Parse a string that holds a JSON list or object. Any other value is returned as it is."""
    with contextlib.suppress(ValueError):
        if isinstance(value, str) and isinstance(inner := from_json(value, allow_inf_nan=False), list | dict):
            return inner
    return value


@contextlib.contextmanager
def any_typed_dict() -> Iterator[None]:
    """Before Python 3.12 pydantic refuses `typing.TypedDict`, only because it cannot see a base's pydantic config."""
    before = vars(_generate_schema).get("_SUPPORTS_TYPEDDICT")
    vars(_generate_schema).update(_SUPPORTS_TYPEDDICT=True)
    try:
        yield
    finally:
        vars(_generate_schema).update(_SUPPORTS_TYPEDDICT=before)


def _unquote(within: Any, place: tuple[int | str, ...]) -> bool:
    for step in place:
        with contextlib.suppress(LookupError, TypeError):  # a step may be the name of a union's member
            if isinstance(value := within[step], str):
                within[step] = unquoted(value)
                return within[step] is not value
            within = value
    return False
