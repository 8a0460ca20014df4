"""A tool's result as JSON: whole, or not at all. A printout may leave rows out, so a `repr` is never used."""

import contextlib
import io
import sys
from collections.abc import Iterable, Mapping, Sequence, Set, ValuesView
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from pydantic_core import to_json

from commonadk_protocol.files import File, signed_type

_OF_LIBRARIES = (f"{sys.prefix}/lib", f"{sys.base_prefix}/lib")
# Of numpy and torch, polars, pyarrow, SQLAlchemy's rows, and many clients' objects.
_CONVERTERS = ("tolist", "to_dicts", "to_pylist", "_asdict", "to_dict")


def as_json(value: Any) -> bytes:
    """Raises ValueError or TypeError."""
    return to_json(_with_names(value), fallback=lambda inner: _with_names(_plain(inner)), inf_nan_mode="strings")


def as_file(value: Any) -> File | None:
    """A File, one of Pillow's images, or the bytes of an image or a PDF, as a file that the running code has made."""
    if isinstance(value, File) or (isinstance(value, bytes) and signed_type(value)):
        return File(value)
    if (pillow := sys.modules.get("PIL.Image")) and isinstance(value, pillow.Image):
        (value.convert("RGB") if value.mode == "CMYK" else value).save(data := io.BytesIO(), "PNG")
        return File(data.getvalue(), "image.png")
    return None


def _with_names(value: Any) -> Any:
    """Pydantic would write a named tuple as a list, and an image's bytes as text."""
    if file := as_file(value):
        return file
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _with_names(item) for key, item in value.items()}
    return [*map(_with_names, value)] if isinstance(value, list | tuple) else value


def _plain(value: Any) -> Any:
    kind = type(value)
    if kind.__name__ in ("NAType", "NaTType"):
        return None
    if hasattr(kind, "iloc") and hasattr(kind, "notna"):
        return _of_pandas(value)
    if getattr(getattr(value, "dtype", None), "kind", None) in ("M", "m"):  # numpy's times would become bare numbers
        return value.astype(str).tolist()
    if names := getattr(getattr(value, "dtype", None), "names", None):
        return list(value) if value.ndim else {name: value[name] for name in names}
    if converter := next((name for name in _CONVERTERS if hasattr(kind, name)), None):
        return getattr(value, converter)()
    if isinstance(value, Mapping) or (isinstance(value, Sequence) and hasattr(kind, "keys")):  # as sqlite3.Row
        if len(whole := dict(value)) != len(value):
            raise ValueError(f"a {kind.__name__} has two columns of one name")
        return whole
    # A library's object may keep its data anywhere, and a credential among its attributes.
    attributes = _attributes(value) if kind is SimpleNamespace or (is_the_users(kind) and not callable(value)) else {}
    if attributes and not isinstance(value, BaseException):
        is_listed = any(isinstance(each, list | tuple | dict) for each in attributes.values())
        return attributes | ({"items": list(value)} if isinstance(value, Iterable) and not is_listed else {})
    if isinstance(value, Sequence | Set | ValuesView) or (isinstance(value, Iterable) and is_the_users(kind)):
        return list(value)
    if not hasattr(kind, "__len__") and (text := str(value)) != repr(value):  # such as an id or a fraction
        return text
    raise TypeError(f"it holds a {kind.__name__}; return text, or data such as dicts and lists")


def _of_pandas(table: Any) -> Any:
    """A list of rows where that loses nothing, and otherwise `index`, `columns` and `data`."""
    is_numbered = not any(table.index.names) and list(table.index) == list(range(len(table)))
    table = table.astype(object).where(table.notna(), None)
    if table.ndim == 1:
        return table.tolist() if is_numbered else {"index": table.index.tolist(), "data": table.tolist()}
    if all(isinstance(name, str) for name in table.columns) and table.columns.is_unique and len(table):
        if is_numbered:
            return table.to_dict("records")
        if all(name and name not in table.columns for name in table.index.names):
            return table.reset_index().to_dict("records")
    return {"index": table.index.tolist(), "columns": table.columns.tolist(), "data": table.to_numpy().tolist()}


def _attributes(value: Any) -> dict[str, Any]:
    """The public ones, and the properties that the user wrote."""
    names = [*getattr(value, "__dict__", ())]
    for base in filter(is_the_users, type(value).__mro__):
        names += [name for name, each in vars(base).items() if isinstance(each, property | MemberDescriptorType)]
    found = {}
    for name in (name for name in names if not name.startswith("_")):
        with contextlib.suppress(AttributeError):  # a slot that was never set
            found[name] = getattr(value, name)
    return found


def is_the_users(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return kind.__module__.partition(".")[0] not in sys.stdlib_module_names and not file.startswith(_OF_LIBRARIES)
