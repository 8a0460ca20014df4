"""A YAML file that remembers the line of each value, and reports against a pydantic model."""

import re
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar, Union, get_args, get_origin

import pydantic
import yaml
from pydantic import BaseModel
from pydantic_core import ErrorDetails

from commonadk.errors import suggest

from .report import Report

M = TypeVar("M", bound=BaseModel)
Key = tuple[str | int, ...]

MAX_DEPTH = 64
MAX_VALUES = 200_000

_SPACING = re.compile(r"^[ \xa0-]*+(?:[\w.-]++:[ \xa0]++)?", re.MULTILINE)
_TABBED = re.compile(r"[ -]*\t")
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_EXPECTED = {
    "string_type": "text",
    "list_type": "a list, with `- ` before each item",
    "dict_type": "`key: value` pairs",
    "model_type": "`key: value` pairs",
}


class Document:
    def __init__(self, path: Path, report: Report, first_line: int = 1) -> None:
        self.path = path
        self.data: dict[Any, Any] = {}
        self._report = report
        self._first_line = first_line
        self._places: dict[Key, tuple[int, yaml.Node]] = {}

    @classmethod
    def read(cls, path: Path, report: Report) -> Self | None:
        text = report.read_text(path)
        return None if text is None else cls.parse(text, path, report)

    @classmethod
    def parse(
        cls,
        text: str,
        path: Path,
        report: Report,
        first_line: int = 1,
        limits: tuple[int, int] = (MAX_VALUES, MAX_DEPTH),
    ) -> Self | None:
        document = cls(path, report, first_line)
        try:
            # Text copied from a web page has no-break spaces where YAML needs plain ones.
            document._load(_SPACING.sub(lambda match: match[0].replace("\xa0", " "), text), limits)
        except yaml.MarkedYAMLError as error:
            line, cause = _explain_syntax(error, text.split("\n"))
            report.error(path, first_line + line, f"invalid YAML: {cause}")
        except (yaml.YAMLError, ValueError) as error:  # a control character; a date that does not exist
            report.error(path, 0, f"invalid YAML: {str(error).splitlines()[0]}")
        except (LookupError, AttributeError):
            report.error(path, 0, "invalid YAML: a value does not fit its `!!` tag")
        else:
            return document
        return None

    def get(self, *key: str | int) -> Any:
        value: Any = self.data
        for part in key:
            if isinstance(value, dict):
                value = value.get(part)
            else:
                value = value[part] if isinstance(value, list) and isinstance(part, int) else None
        return value

    def text(self, *key: str | int) -> str | None:
        """The value at `key` if it is text, or else None, so that checks can go on in a file with other errors."""
        value = self.get(*key)
        return value if isinstance(value, str) and value else None

    def written(self, *key: str | int) -> str | None:
        """A plain value as the file has it, before YAML has read 007 as a number or `no` as false."""
        node = self._places.get(key, (0, None))[1]
        return str(node.value) if isinstance(node, yaml.ScalarNode) else None

    def keys(self, *key: str | int) -> list[Any]:
        """The keys of a mapping, or the indexes of a list."""
        value = self.get(*key)
        return list(value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ())

    def error(self, key: Key, message: str) -> None:
        self._report.error(self.path, self._line(key), message)

    def warn(self, key: Key, message: str) -> None:
        self._report.warn(self.path, self._line(key), message)

    def validate(self, model: type[M], *key: str | int) -> M | None:
        try:
            return model.model_validate(self.get(*key))
        except pydantic.ValidationError as invalid:
            errors = invalid.errors()
        if not (key or self.data):
            self.error((), "this file is empty; it needs " + " and ".join(f"`{e['loc'][0]}`" for e in errors))
            return None
        meant = set()  # a misspelt key is one mistake, not an unknown key and a missing one
        for error in errors:
            if error["type"] == "extra_forbidden":
                *parent, name = error["loc"]
                hint = suggest(str(name), _keys_of(model, parent))
                meant.add((*parent, hint.partition("`")[2].partition("`")[0]))
                self.error((*key, *error["loc"]), f"unknown key `{name}`{hint}")
        for error in errors:
            if error["type"] != "extra_forbidden" and (error["type"] != "missing" or error["loc"] not in meant):
                self.error((*key, *error["loc"]), self._explain(error, (*key, *error["loc"])))
        return None

    def _explain(self, error: ErrorDetails, key: Key) -> str:
        name = ".".join(part for part in key if isinstance(part, str))
        kind, node = error["type"], self._places.get(key, (0, None))[1]
        if kind in ("missing", "string_too_short"):
            return f"`{name}` is missing"
        if kind == "string_type" and isinstance(node, yaml.ScalarNode) and node.value:
            read_as = node.tag.rpartition(":")[2]
            return f"`{name}` must be text, but YAML reads {node.value} as type {read_as}; put it in quotes"
        if kind in _EXPECTED:
            subject = f"each item of `{name}`" if key and isinstance(key[-1], int) else f"`{name}`"
            return f"{subject} must be {_EXPECTED[kind]}"
        if kind == "literal_error":
            choices = error["ctx"]["expected"].split("'")[1::2]
            return f"`{name}` cannot be `{error['input']}`{suggest(str(error['input']), choices)}"
        return f"`{name}`: {error['msg'].removeprefix('Value error, ').replace('Input should', 'must')}"

    def _line(self, key: Key) -> int:
        known = next((key[:end] for end in range(len(key), 0, -1) if key[:end] in self._places), None)
        return self._first_line + (self._places[known][0] if known else 0)

    def _load(self, text: str, limits: tuple[int, int]) -> None:
        _check_size(yaml.parse(text, _Loader), *limits)
        loader = _Loader(text)
        if (root := loader.get_single_node()) is None:
            return
        self._index(root, ())
        data = loader.construct_document(root)
        if not isinstance(data, dict | None):
            raise _refusal("expected `key: value` pairs", root)
        self.data = data or {}

    def _index(self, node: yaml.Node, key: Key) -> None:
        children: list[tuple[str | int, yaml.Node, yaml.Node]]
        if isinstance(node, yaml.SequenceNode):
            children = [(index, item, item) for index, item in enumerate(node.value)]
        elif isinstance(node, yaml.MappingNode):
            children = [(name.value, name, value) for name, value in node.value if isinstance(name.value, str)]
        else:
            return
        for part, start, child in children:
            if (*key, part) in self._places and part != "<<":
                message = f"`{part}` is given twice (first on line {self._line((*key, part))}); keep one"
                self._report.error(self.path, self._first_line + start.start_mark.line, message)
                continue
            self._places[(*key, part)] = start.start_mark.line, child
            self._index(child, (*key, part))


def _check_size(events: Iterator[yaml.Event], max_values: int, max_depth: int) -> None:
    """Refuse deep nesting and alias bombs before anything is built from them."""
    sizes: dict[str | None, tuple[int, int]] = {}  # by anchor: values, and levels below it
    unclosed: list[list[Any]] = []  # anchor, values before it, deepest level within it
    values = 0
    for event in events:
        level = len(unclosed)
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, before, level = unclosed.pop()
            sizes[anchor] = values - before, level - len(unclosed)
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _, _ in unclosed):
                raise _refusal(f"the alias *{event.anchor} contains itself", event)
            size, levels = sizes.get(event.anchor, (1, 0))
            values, level = values + size, level + levels
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append([event.anchor, values, level := level + 1])
            values += 1
        elif isinstance(event, yaml.ScalarEvent):
            values += 1
        if unclosed:
            unclosed[-1][2] = max(unclosed[-1][2], level)
        if level > max_depth:
            raise _refusal(f"nested more than {max_depth} levels deep", event)
        if values > max_values:
            raise _refusal(f"more than {max_values:,} values, with aliases expanded", event)


def _refusal(problem: str, place: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)


def _explain_syntax(error: yaml.MarkedYAMLError, lines: list[str]) -> tuple[int, str]:
    at = error.problem_mark.line if error.problem_mark else 0
    line, hint = lines[at] if at < len(lines) else "", ""
    if _TABBED.match(line):
        return at, "this line is indented with a tab; indent with spaces, not tabs"
    if line.startswith("```"):
        hint = "; remove the Markdown fence"
    elif line.count(": ") > 1 and "mapping values" in str(error.problem):
        hint = "; put a value that holds `: ` in quotes"
    elif any(map(_TABBED.match, lines[:at])):
        hint = "; indent with spaces, not tabs"
    return at, f"{', '.join(filter(None, (error.context, error.problem)))}{hint}"


def _keys_of(annotation: Any, key: list[str | int]) -> list[str]:
    """The keys that the model allows in the mapping at `key`."""
    if get_origin(annotation) in (Annotated, Union, types.UnionType):
        return _keys_of(get_args(annotation)[0], key)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
        return _keys_of(fields.get(str(key[0])), key[1:]) if key else list(fields)
    return _keys_of(get_args(annotation)[-1], key[1:]) if get_args(annotation) and key else []
