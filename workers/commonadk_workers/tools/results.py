"""A tool's result as JSON: whole, or not at all. A printout may leave rows out, so a `repr` is never used."""

import contextlib
from collections.abc import Collection, Mapping
from typing import Any

from pydantic_core import to_json

# Of numpy and torch, polars, pyarrow, SQLAlchemy's rows, and many clients' objects.
_CONVERTERS = ("tolist", "to_dicts", "to_pylist", "_asdict", "to_dict")


def as_json(value: Any) -> bytes:
    """Raises ValueError or TypeError."""
    return to_json(value, fallback=_plain, inf_nan_mode="strings")


def _plain(value: Any) -> Any:
    kind = type(value)
    if kind.__name__ in ("NAType", "NaTType"):
        return None
    if hasattr(kind, "iloc") and hasattr(kind, "notna"):
        return _of_pandas(value)
    if getattr(getattr(value, "dtype", None), "kind", None) in ("M", "m"):  # numpy's times would become bare numbers
        return value.astype(str).tolist()
    if converter := next((name for name in _CONVERTERS if hasattr(kind, name)), None):
        return getattr(value, converter)()
    if isinstance(value, Mapping) or (hasattr(kind, "keys") and hasattr(kind, "__getitem__")):  # as sqlite3.Row
        if len(whole := dict(value)) != len(value):
            raise ValueError(f"a {kind.__name__} has two columns of one name")
        return whole
    if hasattr(kind, "__len__") and hasattr(kind, "__iter__"):
        return list(value)
    has_text = any("__str__" in vars(base) for base in kind.__mro__[:-1]) and not isinstance(value, Collection)
    if not callable(value) and (attributes := _attributes(value, with_properties=not has_text)):
        return attributes
    if has_text and (text := str(value)) != repr(value):  # such as an id or a fraction
        return text
    raise TypeError(f"it holds a {kind.__name__}; return text, or data such as dicts and lists")


def _of_pandas(table: Any) -> Any:
    """A list of rows where that loses nothing, and otherwise `index`, `columns` and `data`."""
    is_numbered = not any(table.index.names) and list(table.index) == list(range(len(table)))
    table = table.astype(object).where(table.notna(), None)
    if table.ndim == 1:
        return table.tolist() if is_numbered else {"index": table.index.tolist(), "data": table.tolist()}
    if not all(isinstance(name, str) for name in table.columns) or not table.columns.is_unique:
        return table.to_dict("split")
    if all(name and name not in table.columns for name in table.index.names):
        return table.reset_index().to_dict("records")
    return table.to_dict("records" if is_numbered and len(table) else "split")


def _attributes(value: Any, with_properties: bool) -> dict[str, Any]:
    """The public ones, and the properties that stand for private ones."""
    slots = (name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()))
    found = {}
    for name in (*getattr(value, "__dict__", ()), *slots):
        public = name.lstrip("_")
        if name == public or (with_properties and isinstance(getattr(type(value), public, None), property)):
            with contextlib.suppress(AttributeError):  # a slot that was never set
                found[public] = getattr(value, public)
    return found
