"""Python values as JSON, and back. Only classes that are already imported are made, and no code is stored."""

import base64
import contextlib
import dataclasses
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from functools import reduce
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any, cast
from uuid import UUID

from pydantic import BaseModel

from commonadk_workers.tools.results import is_the_users

_KIND = "$kind"
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}


class NotData(TypeError):
    pass


def dump(value: Any) -> Any:
    """Convert a value to JSON data. Raises NotData if it cannot be serialised."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return [*map(dump, value)]
    if kind is dict and all(type(key) is str for key in value) and _KIND not in value:
        return {key: dump(item) for key, item in value.items()}
    if kind is dict:
        return {_KIND: "dict", "value": [[dump(key), dump(item)] for key, item in value.items()]}
    if kind in _COLLECTIONS.values():
        return {_KIND: kind.__name__, "value": [*map(dump, value)]}
    if kind is bytes:
        return {_KIND: "bytes", "value": base64.b64encode(value).decode()}
    if _class_named(name := _name_of(kind)) is kind:
        if isinstance(value, Enum):
            return {_KIND: name, "value": dump(value.value)}
        if isinstance(value, date | datetime | time | Decimal | UUID | PurePath):
            return {_KIND: name, "value": str(value)}
        if isinstance(value, defaultdict):
            return {
                _KIND: name,
                "value": dump([dict(value), value.default_factory and _name_of(value.default_factory)]),
            }
        if isinstance(value, deque):
            return {_KIND: name, "value": dump([list(value), value.maxlen])}
        if kind in (Counter, OrderedDict) or hasattr(kind, "_make"):
            return {_KIND: name, "value": dump(list(value) if isinstance(value, tuple) else dict(value))}
        if isinstance(value, BaseModel) or dataclasses.is_dataclass(value) or _is_plain(kind):
            return {_KIND: name, "value": dump(_fields(value))}
    raise NotData(f"a {kind.__qualname__} is no data")


def load(data: Any) -> Any:
    """Rebuild a value that `dump` converted. Raises NotData if its class is gone."""
    if isinstance(data, list):
        return [*map(load, data)]
    if not isinstance(data, dict):
        return data
    if _KIND not in data:
        return {key: load(item) for key, item in data.items()}
    name, value = data[_KIND], load(data["value"])
    if make := {"dict": dict, "bytes": base64.b64decode, **_COLLECTIONS}.get(name):
        return make(value)  # type: ignore[operator]
    kind = _class_named(name)
    if kind and issubclass(kind, BaseModel):
        return kind.model_construct(**value)
    if kind is defaultdict:
        return defaultdict(_class_named(value[1] or ""), value[0])
    if kind is deque:
        return deque(*value)
    if kind in (Counter, OrderedDict) or hasattr(kind, "_make"):
        return getattr(kind, "_make", kind)(value)
    if kind and (hasattr(kind, "__dataclass_fields__") or _is_plain(kind)):
        return _with(kind.__new__(kind), value)
    if kind and issubclass(kind, date | time):
        return kind.fromisoformat(value)
    if kind and issubclass(kind, Enum | Decimal | UUID | PurePath):
        return kind(value)
    raise NotData(f"the class {name} is gone")


def dump_fields(holder: Any) -> dict[str, Any]:
    """Serialise a context object's fields. Any that cannot be, such as a connection, is left to the object's maker."""
    kept = {}
    for name, value in _fields(holder).items():
        with contextlib.suppress(NotData, RecursionError):
            kept[name] = dump(value)
    return kept


def load_fields(holder: Any, kept: dict[str, Any]) -> None:
    """Restore an object's fields in place, since the SDK holds a reference to the object."""
    now, old = dump_fields(holder), _fields(holder)
    for name in now.keys() - kept.keys() if isinstance(holder, dict) else ():
        del holder[name]
    new = {name: load(value) for name, value in kept.items() if now.get(name, ...) != value}
    for name in (name for name in new if isinstance(new[name], defaultdict) and isinstance(old.get(name), defaultdict)):
        new[name].default_factory = old[name].default_factory  # a function cannot be serialised
    _with(holder, new)


def dump_error(error: BaseException) -> list[str]:
    return [_name_of(type(error)), str(error)]


def load_error(data: list[str]) -> Exception:
    """Rebuild an exception with the same class and message, so that the code that caught it before catches it again."""
    name, words = data
    with contextlib.suppress(TypeError):
        if (kind := _class_named(name)) and issubclass(kind, Exception):
            again = type(kind.__name__, (kind,), {"__str__": lambda _: words, "__module__": kind.__module__})
            return cast(Exception, kind.__new__(again, words))
    return ValueError(words)  # pydantic's ValidationError is a ValueError, and cannot be constructed


def _fields(holder: Any) -> dict[str, Any]:
    if isinstance(holder, dict | BaseModel):
        return {name: value for name, value in dict(holder).items() if isinstance(name, str)}
    if dataclasses.is_dataclass(holder):
        return {field.name: getattr(holder, field.name) for field in dataclasses.fields(holder)}
    return dict(getattr(holder, "__dict__", {}))


def _with(holder: Any, fields: dict[str, Any]) -> Any:
    for name, value in fields.items():
        (dict.__setitem__ if isinstance(holder, dict) else object.__setattr__)(holder, name, value)
    return holder


def _is_plain(kind: type) -> bool:
    """Whether this is a class of the user's own, all of whose state is in its attributes."""
    is_theirs = all(is_the_users(base) and "__slots__" not in vars(base) for base in kind.__mro__[:-1])
    return kind is SimpleNamespace or (is_theirs and kind is not object)


def _name_of(kind: Any) -> str:
    return f"{getattr(kind, '__module__', '')}:{getattr(kind, '__qualname__', '')}"


def _class_named(name: str) -> Any:
    module, _, path = name.partition(":")
    found = reduce(lambda holder, part: getattr(holder, part, None), path.split("."), sys.modules.get(module))
    return found if isinstance(found, type) else None
