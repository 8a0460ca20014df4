"""JSON Schemas that users and models write. jsonschema is imported only when one is met."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

Schema = dict[str, Any]


class BrokenReference(ValueError):
    """A `$ref` leads nowhere, in circles, or to something that is no schema."""


def check_schema(schema: Any) -> None:
    """Raises ValueError, with a text that follows the schema's name."""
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


def misfits(schema: Schema, value: Any, most: int = 1) -> list[Any]:
    """The most telling of jsonschema's errors. Raises BrokenReference."""
    import jsonschema
    import referencing

    extend: Any = jsonschema.validators.extend
    kind = extend(_validator_of(schema), {"multipleOf": _multiple_of})
    validator = kind(schema, registry=referencing.Registry(), format_checker=kind.FORMAT_CHECKER)  # it fetches nothing
    try:
        errors = sorted(validator.iter_errors(value), key=jsonschema.exceptions.relevance, reverse=True)
    except Exception:
        raise BrokenReference from None
    return [jsonschema.exceptions.best_match([error]) for error in errors[:most]]


def references(value: Any) -> Iterator[str]:
    for key, item in value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ()):
        yield from [item] if key == "$ref" and isinstance(item, str) else references(item)


def _validator_of(schema: Schema) -> Any:
    import jsonschema

    if not isinstance(schema.get("$schema", ""), str):
        raise ValueError("`$schema` must be text")
    return jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)


def _multiple_of(validator: Any, step: float, value: Any, schema: Any) -> Iterator[Any]:
    """In decimal: in binary, 19.99 is no multiple of 0.01."""
    import jsonschema

    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")
