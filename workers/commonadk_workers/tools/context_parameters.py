"""Finds a function's `Context` parameters, and what its code may use them for."""

import ast
import contextlib
import inspect
import re
import textwrap
from collections.abc import Callable
from functools import reduce
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from commonadk_protocol.context import Context
from commonadk_protocol.messages import Need

_EVERYTHING: list[Need] = ["context", "state", "files"]


def context_parameters(function: Callable[..., Any]) -> list[str]:
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    parameters = inspect.signature(function).parameters.values()
    return [parameter.name for parameter in parameters if _is_context(parameter.annotation, scope)]


def needs_of(function: Callable[..., Any]) -> list[Need]:
    """Calls that may reach `state` take turns, and only those that may reach `files` are sent them.

    A function whose source only reads other fields needs neither. In any doubt it needs both.
    """
    if not (names := context_parameters(function)):
        return []
    with contextlib.suppress(OSError, TypeError, SyntaxError):
        nodes = [*ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function))))]
        uses = [node for node in nodes if isinstance(node, ast.Name) and node.id in names]
        fields = [node.attr for node in nodes if isinstance(node, ast.Attribute) and node.value in uses]
        is_plain = len(fields) == len(uses) and set(fields) <= Context.__dataclass_fields__.keys()
        if is_plain and not hasattr(function, "__wrapped__"):
            return [need for need in _EVERYTHING if need == "context" or need in fields]
    return _EVERYTHING


def _is_context(annotation: Any, scope: dict[str, Any]) -> bool:
    if isinstance(annotation, str):  # its module may import Context only for type checkers
        written = re.sub(r"(typing\.)?(Optional|Annotated)\[|,.*|\]|\| *None|None *\||['\" ]", "", annotation)
        first, *rest = written.split(".")
        if first not in scope:
            return written in ("Context", "commonadk.Context")
        return reduce(lambda found, name: getattr(found, name, None), rest, scope[first]) is Context
    if get_origin(annotation) in (Annotated, Union, UnionType):
        return any(each is Context for each in get_args(annotation))
    return annotation is Context
