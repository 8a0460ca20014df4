"""`output_schema`, as people write it. A mistake in a schema tends to allow everything, so it is read strictly."""

import json
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, JsonValue, PydanticUserError, TypeAdapter

from commonadk.errors import suggest
from commonadk.project.files.document import Document
from commonadk.project.files.report import Report
from commonadk_protocol.arguments import any_typed_dict

from .json_schema import Schema, Uncheckable, check_schema, misfits, references

_SHAPING = ("type", "properties", "items", "enum", "const", "anyOf", "oneOf", "allOf", "$ref")
_OTHER_KEYWORDS = """
    title description default examples example deprecated readOnly writeOnly then else minContains maxContains
    definitions contentEncoding contentMediaType contentSchema discriminator propertyOrdering
""".split()  # noqa: SIM905
_MEANT = {"min": "minimum", "max": "maximum", "nullable": "type", "optional": "required", "choices": "enum"}
_ANY = ["object", "array", "string", "number", "boolean", "null"]
_ONE, _LIST, _NAMED = (
    ("items", "additionalProperties", "not", "if", "then", "else"),
    ("anyOf", "oneOf", "allOf", "prefixItems"),
    ("properties", "patternProperties", "$defs", "definitions"),
)


@any_typed_dict()
def schema_of(given: Any) -> Schema:
    """A JSON Schema from a mapping, or from a type that pydantic can validate. Raises ValueError."""
    if isinstance(given, str):
        raise ValueError("can name a file only in agent-config.yaml; give a mapping or a type")
    if isinstance(given, list | int | float):
        raise ValueError("must be a JSON Schema, as in `{type: object, properties: {name: {type: string}}}`")
    if not isinstance(given, dict):
        try:
            return TypeAdapter(given).json_schema() or {"type": _ANY}
        except (PydanticUserError, TypeError) as error:
            cause = str(error).split(". ")[0]
            raise ValueError(f"must be a JSON Schema, or a type that JSON can express: {cause:.300}") from None
    try:
        schema = TypeAdapter(dict[str, JsonValue], config=ConfigDict(allow_inf_nan=False)).validate_python(given)
    except ValueError as error:
        value = error.errors()[0]["input"]  # type: ignore[attr-defined]
        raise ValueError(f"holds {value!r:.100}, which JSON cannot have there; put it in quotes") from None
    for part in _parts(schema):
        if "type" in part:  # YAML reads the word null as no value
            kinds = part["type"]
            part["type"] = [kind or "null" for kind in kinds] if isinstance(kinds, list) else kinds or "null"
    check_schema(schema)
    if problem := next(_slips(schema), None):
        raise ValueError(problem)
    return schema


def read_output_schema(agent: Document, report: Report) -> None:
    """If `output_schema` names a file beside the agent's config, replace the name with that file's contents."""
    if not (name := agent.text("output_schema")):
        return
    del agent.data["output_schema"]
    path = agent.path.parent / name
    if Path(name).suffix.lower() not in (".json", ".yaml", ".yml") or not path.is_file():
        report.sources.add(path)
        agent.error(
            ("output_schema",),
            f"`output_schema` must be a JSON Schema, or a JSON or YAML file; {name!r:.80} is neither",
        )
    elif path.suffix.lower() != ".json":
        if document := Document.read(path, report):
            agent.data["output_schema"] = document.data
    elif (text := report.read_text(path)) is not None:
        try:
            schema = json.loads(text)
        except (ValueError, RecursionError) as error:
            report.error(
                path, getattr(error, "lineno", 0), f"invalid JSON: {getattr(error, 'msg', 'nested too deeply')}"
            )
        else:
            agent.data["output_schema"] = schema if isinstance(schema, dict) else {}


def _slips(schema: Schema) -> Iterator[str]:
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    if not schema.keys() & {*_SHAPING}:
        yield "allows any answer; write it as in `{type: object, properties: {name: {type: string}}}`"
    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
    for reference in references(schema):
        try:
            resolver.lookup(reference)
        except (Unresolvable, ValueError, TypeError):
            yield f"refers to {reference:.100}, which it does not have"
    keywords = [*jsonschema.Draft202012Validator.VALIDATORS, *jsonschema.Draft7Validator.VALIDATORS, *_OTHER_KEYWORDS]
    formats = jsonschema.Draft202012Validator.FORMAT_CHECKER.checkers
    for part in _parts(schema):
        for key in (key for key in part if key not in keywords and not key.startswith(("$", "x-"))):
            hint = suggest(_MEANT.get(key, key), keywords) or "; a note of your own can begin with `x-`"
            yield f"has the unknown keyword `{key}`{hint}"
        if (named := part.get("format", "date")) not in formats and (
            close := get_close_matches(named, formats, 1, 0.9)
        ):
            yield f"has the unknown format `{named}`; did you mean `{close[0]}`?"
        if part.get("type") == "string" and any(not isinstance(c, str | None) for c in part.get("enum", ())):
            yield f"has the choices {json.dumps(part['enum']):.100} for a string; put each in quotes"
    try:
        misfits(schema, None)
    except Uncheckable:
        yield "has a `$ref` that leads in circles, or to something that is no schema"


def _parts(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        for key, value in schema.items():
            named = value.values() if key in _NAMED and isinstance(value, dict) else ()
            for inner in [value] if key in _ONE else value if key in _LIST and isinstance(value, list) else named:
                yield from _parts(inner)
