"""`ask_user`: what a model may ask."""

from typing import Any

from pydantic_core import from_json

from commonadk_protocol.arguments import unquoted
from commonadk_protocol.messages import BrokeredTool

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
    """Parse the arguments of `ask_user`, or raise ValueError. Models send empty values for what they leave out."""
    question, choices, schema = arguments.get("question"), unquoted(arguments.get("choices")), arguments.get("schema")
    if not (isinstance(question, str) and question.strip()):
        raise ValueError("`question` must be text")
    if choices and not (isinstance(choices, list) and all(isinstance(c, str) and c.strip() for c in choices)):
        raise ValueError("`choices` must be a list of texts")
    if choices and schema:
        raise ValueError("give `choices` or `schema`, not both")
    return {"question": question, "choices": choices or None, "schema": _read_schema(schema) if schema else None}


def _read_schema(given: Any) -> dict[str, Any]:
    """Parse the schema into a dict. Whether it is a valid JSON Schema is left to `SchemaChecker`."""
    try:
        schema = from_json(given, allow_inf_nan=False) if isinstance(given, str) else given
        if not isinstance(schema, dict):
            raise ValueError("expected an object")
    except ValueError as error:
        raise ValueError(f"`schema` is not a valid JSON Schema: {error}") from None
    return schema
