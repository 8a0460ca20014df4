"""The fields with which a person answers a question or edits a call, and the values that those give."""

import contextlib
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from itertools import islice
from typing import Any, Literal

from pydantic_core import from_json

from commonadk.engine.state.secrets import MASK
from commonadk.errors import InvalidRequest
from commonadk.terminal import harmless

Kind = Literal["text", "date", "number", "choice", "choices", "lines", "json"]
Given = Mapping[str, list[str]]
"""What a form has sent, by the name of each field."""

_MAX_DEPTH = 4
_MAX_FIELDS = 100
_IS_NULLABLE = "nullable"
_COMBINING = {"allOf", "anyOf", "oneOf", "if", "dependentRequired", "dependentSchemas", "minProperties"}


@dataclass
class Field:
    path: tuple[str, ...]
    kind: Kind
    title: str = ""
    hint: str = ""
    is_required: bool = False
    is_nullable: bool = False
    options: list[Any] = field(default_factory=list)
    default: Any = None

    @property
    def label(self) -> str:
        return self.title or " / ".join(self.path) or "Your answer"

    @property
    def must_be_filled(self) -> bool:
        return self.is_required and not self.is_nullable and self.kind not in ("choices", "lines")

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
        choices = request["choices"] or []
        return [Field((), "choice" if choices else "text", is_required=True, options=choices)]
    with contextlib.suppress(TypeError, AttributeError):  # an old draft of JSON Schema has keywords of other shapes
        if len(found := [*islice(_fields_in(schema, schema, (), True, True), _MAX_FIELDS + 1)]) <= _MAX_FIELDS:
            return found
    return [_as_json(schema, (), True)]


def changes_in(request: Mapping[str, Any], given: Given) -> dict[str, Any] | None:
    """The form sends only the arguments that were edited, since it shows secrets masked."""
    edited = [(each, given[str(place)]) for place, each in enumerate(fields_of(request)) if str(place) in given]
    for each in (each for each, texts in edited if MASK in each.text and MASK in "".join(texts)):
        raise InvalidRequest(
            f"`{each.label}` has a secret, which is shown as {MASK}; leave it as it is, or replace that"
        )
    return {each.path[0]: each.read(texts) for each, texts in edited} or None


def answer_in(request: Mapping[str, Any], given: Given) -> Any:
    """An empty field is left out, unless it is required or that would bring a list's default back."""
    top: dict[str, Any] = {"answer": {}}
    for place, each in enumerate(fields_of(request)):
        is_empty = not any(texts := given.get(str(place), []))
        if not is_empty or each.is_required or (each.kind in ("choices", "lines") and each.default):
            *above, name = "answer", *each.path
            within = reduce(lambda outer, key: outer.setdefault(key, {}), above, top)
            within[name] = None if is_empty and each.is_nullable else each.read(texts)
    return top["answer"]


def _fields_in(root: Any, given: Any, path: tuple[str, ...], is_required: bool, is_there: bool) -> Iterator[Field]:
    """`is_there` if the object that it is in must be. Within any other, a default would bring that object about."""
    schema = _plain(root, given)
    kind, items = schema.get("type"), _plain(root, schema.get("items"))
    is_nullable = schema.get(_IS_NULLABLE, False)
    if _is_a_form(schema, must_be_there=bool(path and is_required)) and len(path) < _MAX_DEPTH:
        for name, own in schema["properties"].items():
            is_needed = is_required and name in schema.get("required", ())
            yield from _fields_in(root, own, (*path, name), is_needed, is_required)
        return

    def made(kind: Kind, options: Any = ()) -> Field:
        title, hint = (str(schema.get(key, "")) for key in ("title", "description"))
        default = schema.get("default") if is_there else None
        return Field(path, kind, title, hint, is_required, is_nullable, [*options], default)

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


def _is_a_form(schema: dict[str, Any], must_be_there: bool) -> bool:
    """Whether a field for each of its properties lets a person give any answer that it needs."""
    properties, required = schema.get("properties") or {}, {*schema.get("required", ())}
    if must_be_there and (not required or schema.get(_IS_NULLABLE)):
        return False
    is_object = schema.get("type", "object") == "object"
    return bool(properties) and is_object and required <= properties.keys() and not schema.keys() & _COMBINING


def _plain(root: Any, given: Any) -> dict[str, Any]:
    """Without a reference to a definition, and without the choice of null, both of which pydantic writes."""
    schema: dict[str, Any] = dict(given) if isinstance(given, dict) else {}
    if len(others := [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]) == 1:
        schema = {_IS_NULLABLE: schema.pop("anyOf") != others} | others[0] | schema
    match str(schema.get("$ref")).split("/"):
        case ["#", "$defs" | "definitions" as place, name] if isinstance(meant := root.get(place, {}).get(name), dict):
            schema = meant | schema
    if isinstance(kinds := schema.get("type"), list) and len(left := {*kinds} - {"null"}) == 1:
        schema |= {"type": left.pop(), _IS_NULLABLE: "null" in kinds}
    return schema


def _as_json(schema: Any, path: tuple[str, ...], is_required: bool) -> Field:
    return Field(path, "json", hint=f"JSON that fits {json.dumps(schema, ensure_ascii=False)}", is_required=is_required)


def _kind_like(value: Any) -> Kind:
    if isinstance(value, str):
        return "text" if harmless(value) == value else "json"  # a text box would change its control characters
    return "number" if type(value) in (int, float) else "json"


def _number(text: str) -> int | float:
    try:
        return int(text)
    except ValueError:
        if not math.isfinite(number := float(text)):
            raise
        return number
