"""JSON Schemas that users and models write. jsonschema is imported only when one is met."""

import re
from collections.abc import Callable, Hashable, Iterator
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic_core import SchemaError, SchemaValidator, core_schema

Schema = dict[str, Any]


class Uncheckable(ValueError):
    """The check could not be made. The message has no subject: the caller puts the checked thing's name first."""


class Misfit(NamedTuple):
    path: str
    keyword: str
    message: str


def check_schema(schema: Any) -> None:
    """Raise ValueError for an invalid schema. The caller puts the schema's name before the message."""
    import jsonschema

    try:
        if not isinstance(schema, dict):
            raise ValueError("expected an object")
        _validator_of(schema).check_schema(schema)
    except (ValueError, RecursionError, jsonschema.SchemaError) as error:
        where = f" at {error.json_path}" if isinstance(error, jsonschema.SchemaError) and error.path else ""
        raise ValueError(f"is not a valid JSON Schema{where}: {str(error).splitlines()[0]:.300}") from None
    if outside := next((ref for ref in references(schema) if not ref.startswith("#")), None):
        raise ValueError(f"may refer only to its own parts, not to {outside:.100}")


def misfits(schema: Schema, value: Any, most: int = 1) -> list[Misfit]:
    """The most relevant errors. Raises Uncheckable. It may never end, so untrusted data goes through checker.py."""
    import jsonschema
    import referencing

    extend: Any = jsonschema.validators.extend
    kind = extend(
        _validator_of(schema), {"multipleOf": _multiple_of, "pattern": _pattern, "uniqueItems": _unique_items}
    )
    validator = kind(schema, registry=referencing.Registry(), format_checker=kind.FORMAT_CHECKER)  # fetches no `$ref`
    try:
        errors = sorted(validator.iter_errors(value), key=jsonschema.exceptions.relevance, reverse=True)
    except Exception:
        raise Uncheckable("is nested too deeply, or its schema has a broken `$ref`") from None
    best = (jsonschema.exceptions.best_match([error]) for error in errors[:most])
    return [Misfit(error.json_path, str(error.validator), _brief(error.message)) for error in best]


def frozen(value: Any) -> Hashable:
    """A hashable form that compares as JSON does: 1 equals 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((key, frozen(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(frozen, value))
    return (bool, value) if isinstance(value, bool) else value


def references(value: Any) -> Iterator[str]:
    for key, item in value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ()):
        yield from [item] if key == "$ref" and isinstance(item, str) else references(item)


def _validator_of(schema: Schema) -> Any:
    import jsonschema

    if not isinstance(schema.get("$schema", ""), str):
        raise ValueError("`$schema` must be text")
    return jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)


def _multiple_of(validator: Any, step: float, value: Any, schema: Any) -> Iterator[Any]:
    """Check `multipleOf` in decimal: in binary, 19.99 is no multiple of 0.01."""
    import jsonschema

    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[Any]:
    import jsonschema

    if isinstance(value, str) and not _matcher(pattern)(value):
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


@lru_cache
def _matcher(pattern: str) -> Callable[[str], object]:
    """Prefer pydantic's engine, which takes linear time. `re` can take years, but only it has lookaround."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    except SchemaError:
        return re.compile(pattern).search


def _unique_items(validator: Any, is_wanted: bool, value: Any, schema: Any) -> Iterator[Any]:
    """Check `uniqueItems` in linear time. jsonschema's own check compares every pair of objects."""
    import jsonschema

    if is_wanted and isinstance(value, list) and len(set(map(frozen, value))) < len(value):
        yield jsonschema.ValidationError(f"{value!r} has non-unique elements")


def _brief(message: str) -> str:
    return message if len(message) <= 300 else f"{message[:150]}...{message[-150:]}"  # the reason follows the value
