"""A tool's declaration in a request, as the JSON Schema that a person's edit and a `when:` are checked against."""

from typing import Any

from pydantic.alias_generators import to_camel

from commonadk_workers.gateway.reply import Json

_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")


def schema_in(declared: Json, key: str) -> Json:
    if key == "inputSchema":  # Bedrock
        return dict(declared[key].get("json") or {})
    return dict(declared.get(key) or _from_gemini(declared.get("parameters") or {}))


def _from_gemini(given: Json) -> Json:
    """Gemini's own form has types in upper case, `nullable`, and counts as text. Its keys may be in snake case."""
    schema: dict[str, Any] = {to_camel(key) if "_" in key else key: value for key, value in given.items()}
    schema |= {key: int(schema[key]) for key in _COUNTS if key in schema}
    if (kind := str(schema.pop("type", "")).lower()) not in ("", "type_unspecified"):
        schema["type"] = kind
    if "properties" in schema:
        schema["properties"] = {name: _from_gemini(each) for name, each in schema["properties"].items()}
    if "items" in schema:
        schema["items"] = _from_gemini(schema["items"])
    if "anyOf" in schema:
        schema["anyOf"] = [*map(_from_gemini, schema["anyOf"])]
        schema.pop("type", None)  # ADK adds `OBJECT`, whatever the choices are
    if "enum" in schema and kind != "string":  # its choices are always text
        del schema["enum"]
    if schema.pop("nullable", False):
        return {"anyOf": [schema, {"type": "null"}], **{key: schema[key] for key in schema.keys() & {"default"}}}
    return schema
