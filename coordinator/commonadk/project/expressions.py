"""The expressions of `when:`, `if:`, `until:` and `${...}`: a part of Python's syntax, on JSON values.

simpleeval evaluates them. They are stricter than Python where it would turn a slip into a quiet `False`, which could
let a call run unapproved: text is neither true nor false, and cannot be compared with a number.
"""

import ast
import json
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from commonadk.errors import suggest

MAX_CHARACTERS = 2_000
CONTEXT_FIELDS = ("user", "session", "values", "state")

_MAX_DEPTH = 50
_CONSTANTS = {"true": True, "false": False, "null": None}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (len, abs, round, sum, min, max, int, str)},
    "float": lambda value: json.loads(json.dumps(float(value), allow_nan=False)),
    "any": lambda values: any(map(_truth, values)),
    "all": lambda values: all(map(_truth, values)),
}
_METHODS = {"get": dict, **dict.fromkeys(("lower", "upper", "strip", "startswith", "endswith", "split"), str)}
_SYNTAX = (
    *(ast.Expression, ast.Name, ast.Constant, ast.Attribute, ast.Subscript, ast.Slice, ast.Call, ast.expr_context),
    *(ast.List, ast.Tuple, ast.Dict, ast.ListComp, ast.GeneratorExp, ast.comprehension, ast.IfExp),
    *(ast.BoolOp, ast.boolop, ast.Compare, ast.cmpop, ast.UnaryOp, ast.Not, ast.USub),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod),
)
_HINTS = {
    r"&&|\|\||!(?!=)": "write `and`, `or` and `not`",
    r"\$\{|\{\{": "write it without braces",
    "[\u201c\u201d\u2018\u2019]": "use straight quotes",
    r"===": "compare with `==`",
    r"(?<![=!<>])=(?!=)": "compare with `==`",
}
_KINDS = {str: "text", bool: "true or false", int: "a number", float: "a number", list: "a list", dict: "an object"}
_PLACEHOLDER = re.compile(r"""\$\$\{|\$\{(?:((?:[^{}"']|"[^"]*"|'[^']*'|\{[^{}]*\})*+)\})?""")


class Unevaluable(Exception):
    """An expression has no value for these names. The message holds none of their values, which may be secret."""


class Expression:
    """Raises ValueError unless the text is one."""

    def __init__(self, text: str) -> None:
        self.text = text = text.replace("\xa0", " ").strip()
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"an expression may have {MAX_CHARACTERS:,} characters at most")
        if "#" in re.sub(r""""[^"]*"|'[^']*'""", "", text):  # on several lines, it would swallow the later ones
            raise ValueError(f"`{text}` has a comment; put that outside it")
        try:
            with warnings.catch_warnings(action="ignore"):
                self._tree = ast.parse(text.replace("\n", " "), mode="eval")
        except (SyntaxError, RecursionError, MemoryError):
            hint = next((f"; {hint}" for slip, hint in _HINTS.items() if re.search(slip, text)), "")
            raise ValueError(f"`{text}` is no expression{hint}") from None
        if isinstance(self._tree.body, ast.Tuple):  # which would always be true
            raise ValueError(
                f"`{text}` has a comma; write a number without one, and join conditions with `and` or `or`"
            )
        if _depth(self._tree) > _MAX_DEPTH:
            raise ValueError(f"an expression may be nested {_MAX_DEPTH} levels deep at most")
        for node in ast.walk(self._tree):
            if problem := _problem_with(node):
                raise ValueError(f"`{text}` {problem}")

    @property
    def references(self) -> list[tuple[str, str | None]]:
        """Each name that it reads, with the field that it takes of that, if any."""
        nodes = [*ast.walk(self._tree)]
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        fields = {node.value: node.attr for node in nodes if isinstance(node, ast.Attribute) and node not in called}
        names = [node for node in nodes if isinstance(node, ast.Name) and node not in called]
        own = {*_CONSTANTS, *(node.id for node in names if isinstance(node.ctx, ast.Store))}
        return [*dict.fromkeys((node.id, fields.get(node)) for node in names if node.id not in own)]

    def value(self, names: Mapping[str, Any], absent_is_null: bool = False) -> Any:
        """Raises Unevaluable. With `absent_is_null`, a field of null is null, as of a step that has not run."""
        import simpleeval

        def field(node: ast.Attribute) -> Any:
            return item(node.value, node.attr)

        def item(of: ast.expr, key: Any) -> Any:
            if (value := evaluate(of)) is None and absent_is_null:
                return None
            try:
                return value[key]
            except (LookupError, TypeError):
                name = f"`{key}`" if f"{key}" in self.text else "such item"
                raise Unevaluable(f"`{ast.unparse(of)}` is {_kind(value)}, and has no {name}") from None

        def call(node: ast.Call) -> Any:
            arguments = map(evaluate, node.args)
            if not isinstance(node.func, ast.Attribute):
                return _FUNCTIONS[ast.unparse(node.func)](*arguments)
            return getattr(_METHODS[node.func.attr], node.func.attr)(evaluate(node.func.value), *arguments)

        def joined(node: ast.BoolOp) -> bool:
            return (all if isinstance(node.op, ast.And) else any)(_truth(evaluate(each)) for each in node.values)

        def evaluate(node: ast.expr) -> Any:
            return evaluator.nodes[type(node)](node)

        evaluator = simpleeval.EvalWithCompoundTypes(
            simpleeval.DEFAULT_OPERATORS | _STRICT, {}, {**names, **_CONSTANTS}
        )
        evaluator.nodes |= {ast.Attribute: field, ast.Call: call, ast.BoolOp: joined}
        evaluator.nodes[ast.Subscript] = lambda node: item(node.value, evaluate(node.slice))
        evaluator.nodes[ast.IfExp] = lambda node: evaluate(node.body if _truth(evaluate(node.test)) else node.orelse)
        try:
            return evaluator.eval(self.text, self._tree.body)
        except simpleeval.NameNotDefined as error:
            raise Unevaluable(f"there is no `{error.name}`") from None
        except (simpleeval.InvalidExpression, TypeError, ArithmeticError, RecursionError) as error:
            raise Unevaluable(str(error)) from None
        except (ValueError, LookupError):
            raise Unevaluable("a function or an operator cannot take the value that it is given") from None

    def holds(self, names: Mapping[str, Any], absent_is_null: bool = False) -> bool:
        return _truth(self.value(names, absent_is_null))


expression = lru_cache(4_096)(Expression)


def expressions_in(template: Any) -> Iterator[Expression]:
    """Those in the `${...}` of any JSON value. Raises ValueError."""
    if isinstance(template, str):
        for found in _PLACEHOLDER.finditer(template):
            if found[0] == "${":
                raise ValueError("a `${` is not closed; write `$${` for those two characters themselves")
            if found[1] is not None:
                yield expression(found[1])
    for inner in template.values() if isinstance(template, dict) else template if isinstance(template, list) else ():
        yield from expressions_in(inner)


def filled(template: Any, value_of: Callable[[Expression], Any]) -> Any:
    """A string that is one `${...}` becomes its value, of whatever type. `$${` stands for `${`."""

    def as_text(found: re.Match[str]) -> str:
        value = "${" if found[1] is None else value_of(expression(found[1]))
        return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)

    if isinstance(template, dict):
        return {key: filled(inner, value_of) for key, inner in template.items()}
    if isinstance(template, list):
        return [filled(inner, value_of) for inner in template]
    if not isinstance(template, str):
        return template
    whole = _PLACEHOLDER.fullmatch(template)
    return value_of(expression(whole[1])) if whole and whole[1] else _PLACEHOLDER.sub(as_text, template)


def _problem_with(node: ast.AST) -> str | None:
    match node:
        case ast.Call(func=ast.Attribute(attr=name)) if name not in _METHODS:
            return f"calls the unknown method `{name}`{suggest(name, _METHODS)}"
        case ast.Call(func=ast.Name(id=name)) if name not in _FUNCTIONS:
            return f"calls the unknown function `{name}`{suggest(name, _FUNCTIONS)}"
        case ast.Call(func=function) if not isinstance(function, ast.Attribute | ast.Name):
            return "calls what is no function"
        case ast.Constant(value=value) if not isinstance(value, str | int | float | None):
            return "has a value that JSON lacks"
        case ast.comprehension(target=target) if not isinstance(target, ast.Name):
            return "must have one name after `for`"
    if isinstance(node, ast.Set):
        return "has braces; write it without them, or write a list in square brackets"
    if isinstance(node, ast.BitAnd | ast.BitOr):
        return "has `&` or `|`; write `and` and `or`"
    return None if isinstance(node, _SYNTAX) else f"uses Python's {type(node).__name__}, which expressions lack"


def _depth(tree: ast.AST) -> int:
    depth, level = 0, [tree]
    while level := [child for node in level for child in ast.iter_child_nodes(node)]:
        depth += 1
    return depth


def _kind(value: Any) -> str:
    return _KINDS.get(list if isinstance(value, tuple) else type(value), "null")


def _truth(value: Any) -> bool:
    if isinstance(value, str):
        raise Unevaluable("text is neither true nor false; compare it with something")
    return bool(value)


def _equal(one: Any, other: Any) -> bool:
    if one is not None and other is not None and _kind(one) != _kind(other):
        raise Unevaluable(f"{_kind(one)} cannot be compared with {_kind(other)}")
    return bool(one == other)


def _within(item: Any, values: Any) -> bool:
    return any(_equal(item, each) for each in values) if isinstance(values, list | tuple) else item in values


_STRICT: dict[type[ast.AST], Callable[..., bool]] = {
    ast.Not: lambda value: not _truth(value),
    **dict.fromkeys((ast.Eq, ast.Is), _equal),
    **dict.fromkeys((ast.NotEq, ast.IsNot), lambda one, other: not _equal(one, other)),
    ast.In: _within,
    ast.NotIn: lambda item, values: not _within(item, values),
}
