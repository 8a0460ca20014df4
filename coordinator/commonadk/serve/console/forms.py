"""The fields with which a person answers a question or edits a call, and the values that those give."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal

from pydantic_core import from_json

from commonadk.errors import InvalidRequest

Kind = Literal["text", "date", "number", "choice", "choices", "lines", "json"]
Given = Mapping[str, list[str]]
"""What a form has sent, by the name of each field."""

_MAX_DEPTH = 4
_MAX_FIELDS = 100


@dataclass
class Field:
    path: tuple[str, ...]
    kind: Kind
    title: str = ""
    hint: str = ""
    is_required: bool = False
    options: list[Any] = field(default_factory=list)
    default: Any = None

    @property
    def label(self) -> str:
        return self.title or " / ".join(self.path) or "Your answer"

    @property
    def text(self) -> str:
        """Its default, as a person would type it."""
        if self.default is None or (self.kind in ("text", "date") and isinstance(self.default, str)):
            return self.default or ""
        if self.kind == "lines" and isinstance(self.default, list):
            return "\n".join(map(str, self.default))
        return json.dumps(self.default, ensure_ascii=False, indent=2)

    def read(self, given: list[str]) -> Any:
        text = given[0] if given else ""
        try:
            match self.kind:
                case "choice":
                    return self.options[int(text)]
                case "choices":
                    return [self.options[int(each)] for each in given]
                case "lines":
                    return [line.strip() for line in text.splitlines() if line.strip()]
                case "number":
                    return _number(text)
                case "json":
                    return from_json(text, allow_inf_nan=False)
        except (ValueError, IndexError) as error:
            wanted = {"number": "a number", "json": f"JSON: {error}"}.get(self.kind, "one of those listed")
            raise InvalidRequest(f"`{self.label}` must be {wanted}") from None
        return text


def fields_of(request: Mapping[str, Any]) -> list[Field]:
    """A form names each by its place in this list."""
    if request["kind"] == "approval":
        return [Field((name,), _kind_like(value), default=value) for name, value in request["arguments"].items()]
    if request["kind"] == "review":
        return []
    if not (schema := request["schema"]):
        return [
            Field((), "choice" if request["choices"] else "text", is_required=True, options=request["choices"] or [])
        ]
    found = [*islice(_fields_in(schema, schema, (), True), _MAX_FIELDS + 1)]
    return found if len(found) <= _MAX_FIELDS else [_as_json(schema, (), True)]


def changes_in(request: Mapping[str, Any], given: Given) -> dict[str, Any] | None:
    """The form sends only the arguments that were edited, since it shows secrets masked."""
    edited = ((each, given[str(place)]) for place, each in enumerate(fields_of(request)) if str(place) in given)
    return {each.path[0]: each.read(texts) for each, texts in edited} or None


def answer_in(request: Mapping[str, Any], given: Given) -> Any:
    """A field that is empty and not required is left out."""
    answer: dict[str, Any] = {}
    for place, each in enumerate(fields_of(request)):
        if any(texts := given.get(str(place), [])) or each.is_required:
            if not each.path:
                return each.read(texts)
            within = answer
            for name in each.path[:-1]:
                within = within.setdefault(name, {})
            within[each.path[-1]] = each.read(texts)
    return answer


def _fields_in(root: Any, given: Any, path: tuple[str, ...], is_required: bool) -> Iterator[Field]:
    schema = _plain(root, given)
    kind, items = schema.get("type"), _plain(root, schema.get("items"))
    if (properties := schema.get("properties")) and len(path) < _MAX_DEPTH and kind in ("object", None):
        required = schema.get("required") or ()
        if required or not (path and is_required):  # else an empty form would leave out what must be there
            for name, own in properties.items():
                yield from _fields_in(root, own, (*path, name), is_required and name in required)
            return

    def made(kind: Kind, options: Any = ()) -> Field:
        title, hint = (str(schema.get(key, "")) for key in ("title", "description"))
        return Field(path, kind, title, hint, is_required, [*options], schema.get("default"))

    if options := schema.get("enum") or [True, False] * (kind == "boolean"):
        yield made("choice", options)
    elif kind in ("integer", "number"):
        yield made("number")
    elif kind == "string":
        yield made("date" if schema.get("format") == "date" else "text")
    elif kind == "array" and (items.get("enum") or items.get("type") == "string"):
        yield made("choices", items["enum"]) if items.get("enum") else made("lines")
    else:
        yield _as_json(schema, path, is_required)


def _plain(root: Any, given: Any) -> dict[str, Any]:
    """Without a reference to a definition, and without the choice of null, both of which pydantic writes."""
    schema: dict[str, Any] = dict(given) if isinstance(given, dict) else {}
    others = [each for each in schema.get("anyOf", ()) if isinstance(each, dict) and each.get("type") != "null"]
    schema = others[0] | schema if len(others) == 1 else schema
    match str(schema.get("$ref")).split("/"):
        case ["#", "$defs" | "definitions" as place, name] if isinstance(meant := root.get(place, {}).get(name), dict):
            schema = meant | schema
    if isinstance(kinds := schema.get("type"), list) and len(left := {*kinds} - {"null"}) == 1:
        schema["type"] = left.pop()
    return schema


def _as_json(schema: Any, path: tuple[str, ...], is_required: bool) -> Field:
    return Field(path, "json", hint=f"JSON that fits {json.dumps(schema, ensure_ascii=False)}", is_required=is_required)


def _kind_like(value: Any) -> Kind:
    return "text" if isinstance(value, str) else "number" if type(value) in (int, float) else "json"


def _number(text: str) -> int | float:
    try:
        return int(text)
    except ValueError:
        if not math.isfinite(number := float(text)):
            raise
        return number
