"""Reads tools.py without running it: its imports may exist only in a worker's environment."""

import ast
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from commonadk.errors import suggest
from commonadk.project.files.document import Document, Key
from commonadk.project.files.report import Report

from .spec import ToolParameter, ToolSpec

Definition = ast.FunctionDef | ast.AsyncFunctionDef


def read_tools(path: Path, config: Document, report: Report) -> list[ToolSpec]:
    """The tools that the agent's config lists, in its order."""
    listed = [(index, name) for index in config.keys("tools") if (name := config.text("tools", index))]
    if not listed or (module := _parse(path, report)) is None:
        return []
    _check_connections(module, path, report)
    defined = {node.name: node for node in _definitions(module)}
    bound, tools = set(_bound_names(module)), dict[str, ToolSpec]()
    for index, name in listed:
        if name in tools:
            config.warn(("tools", index), f"the tool `{name}` is listed twice")
        elif name.startswith("_"):
            config.error(("tools", index), f"`{name}` starts with `_`, so it is private and cannot be a tool")
        elif name in defined and not _is_described_by_decorator(defined[name]):
            tools[name] = _describe(defined[name], _names_of_context(module), path, report)
            tools[name]._file = path
        elif name in defined or bound & {name, "*"}:  # only its worker can tell what it is
            tools[name] = ToolSpec(name=name)
            tools[name]._file = path
        else:
            hint = suggest(name, (known for known in defined if not known.startswith("_")))
            config.error(("tools", index), f"tools.py has no `def {name}`{hint}")
    return list(tools.values())


def check_function(reference: str, config: Document, key: Key, report: Report) -> None:
    """Check that the `module:function` in `reference` exists beside the config's file."""
    stem, _, name = reference.partition(":")
    path = config.path.with_name(f"{stem}.py")
    if not (module := _parse(path, report)) or {name, "*"}.intersection(_bound_names(module)):
        return
    if name not in (defined := [node.name for node in _definitions(module)]):
        config.error(key, f"{path.name} has no `def {name}`{suggest(name, defined)}")


def _parse(path: Path, report: Report) -> ast.Module | None:
    if (source := report.read_bytes(path)) is None:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except SyntaxError as error:
        report.error(path, error.lineno or 0, f"invalid Python: {error.msg}")
    except (ValueError, RecursionError, MemoryError) as error:
        report.error(path, 0, f"invalid Python: {error}")
    return None


def _check_connections(module: ast.Module, path: Path, report: Report) -> None:
    """Warn of a module-level SQLite connection, which would load and then fail in every tool call."""
    for statement in module.body:
        text = ast.unparse(statement.value) if isinstance(statement, ast.Assign) else ""
        if text.startswith("sqlite3.connect(") and "check_same_thread" not in text:
            advice = "tools run in threads, so connect inside the function, or pass check_same_thread=False"
            report.warn(path, statement.lineno, advice)


def _definitions(node: ast.AST) -> Iterator[Definition]:
    """Functions of the module's own scope, those under an `if` or a `try` included."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Definition):
            yield child
        elif not isinstance(child, ast.ClassDef | ast.expr):
            yield from _definitions(child)


def _is_described_by_decorator(function: Definition) -> bool:
    """Whether a decorator describes the tool, as Claude's `@tool(name, description, schema)` on a one-dict function."""
    calls = (each for each in function.decorator_list if isinstance(each, ast.Call))
    return any(ast.unparse(call.func).endswith("tool") and len(call.args + call.keywords) >= 3 for call in calls)


def _bound_names(node: ast.AST) -> Iterator[str]:
    """The names that the module imports or assigns, as in `refund = Shop().refund`."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ImportFrom):
            yield from (alias.asname or alias.name for alias in child.names)
        elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield child.id
        elif isinstance(child, ast.Tuple) or not isinstance(child, Definition | ast.ClassDef | ast.expr):
            yield from _bound_names(child)


def _names_of_context(module: ast.Module) -> set[str]:
    imports = (node for node in ast.walk(module) if isinstance(node, ast.ImportFrom) and node.module == "commonadk")
    aliases = (alias for node in imports for alias in node.names if alias.name in ("Context", "*"))
    return {"commonadk.Context", *(alias.asname or "Context" for alias in aliases)}


def _describe(function: Definition, contexts: set[str], path: Path, report: Report) -> ToolSpec:
    signature = function.args
    positional = signature.posonlyargs + signature.args
    defaults = [None] * (len(positional) - len(signature.defaults)) + signature.defaults + signature.kw_defaults
    parameters = []
    for argument, default in zip(positional + signature.kwonlyargs, defaults, strict=True):
        if argument.annotation is None:
            message = f"the parameter `{argument.arg}` of {function.name}() needs a type, as in `{argument.arg}: str`"
            report.error(path, argument.lineno, message)
        written = ast.unparse(argument.annotation) if argument.annotation else ""
        parameters.append(
            ToolParameter(
                name=argument.arg,
                type=written,
                is_context=not contexts.isdisjoint(re.findall(r"[\w.]+", written)),
                required=default is None,
                default=ast.unparse(default) if default else None,
            )
        )
    docstring = ast.get_docstring(function)
    if not docstring:
        report.error(
            path, function.lineno, f"{function.name}() needs a docstring: it tells the model what the tool does"
        )
    if function.returns is None:
        report.warn(path, function.lineno, f"{function.name}() has no return type")
    return ToolSpec(
        name=function.name,
        description=docstring or "",
        parameters=parameters,
        return_type=ast.unparse(function.returns) if function.returns else None,
        has_docstring=bool(docstring),
        fully_typed=all(parameter.type for parameter in parameters),
    )
