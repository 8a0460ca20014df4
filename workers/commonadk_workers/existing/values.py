"""A run's user, session and values, in the forms that SDKs give to an agent's code."""

import contextlib
import copy
import inspect
import typing
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from commonadk_protocol.context import Context
from commonadk_workers.failures import BadOptions

IDENTITY = ("user_id", "session_id", "thread_id")
"""A caller's value of one of these names is left out, or it could pass for another user or conversation."""


class Values(dict[str, Any]):
    """The context of an agent that names no type for it. Its code may read keys or attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the run has no value `{name}`")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


def identity_of(ours: Context) -> dict[str, Any]:
    return {name: value for name, value in {"user_id": ours.user, "session_id": ours.session}.items() if value}


def values_of(ours: Context) -> dict[str, Any]:
    """The caller's values, with the identity. SDKs keep names that begin with `_` for themselves."""
    given = {name: value for name, value in ours.values.items() if name not in IDENTITY and name[:1] != "_"}
    return copy.deepcopy(given) | identity_of(ours)


def has_any(values: Mapping[str, Any]) -> bool:
    """Whether the caller has named a user or passed a value. A session alone is no reason to make a context."""
    return bool(values.keys() - {"session_id"})


def filled(kind: Any, values: dict[str, Any], warn: Callable[[str], None]) -> Any:
    """An SDK's context object of this type, with the values that it has fields for. None if it needs others."""
    kind = typing.get_origin(kind) or kind
    if kind in (None, type(None), object, Any) or not isinstance(kind, type):
        return Values(values) if has_any(values) else None
    if kind is Context:  # or a value could fill its `user`
        raise BadOptions("its SDK's context cannot be a commonadk.Context; call `Context.current()`, or set `context:`")
    if hasattr(kind, "__required_keys__"):  # a TypedDict
        return {name: values[name] for name in kind.__annotations__ if name in values} if has_any(values) else None
    if issubclass(kind, Mapping):
        return dict(values) if has_any(values) else None
    if not (is_dataclass(kind) or issubclass(kind, BaseModel)):  # a caller must not choose a client's address, say
        return None
    fields = inspect.signature(kind).parameters.values()
    given = {field.name: values[field.name] for field in fields if field.name in values}
    needed = (field.name for field in fields if field.default is field.empty and "VAR" not in field.kind.name)
    if missing := [name for name in needed if name not in given]:
        if has_any(given):
            warn(f"it gets no {kind.__name__}, as the run has no value `{missing[0]}`")
        return None
    try:
        return kind(**_converted(kind, given))
    except (TypeError, ValueError) as error:
        if not given:
            return None
        # A value may be a token, so the error shows none.
        said = error.errors()[0] if isinstance(error, ValidationError) else {"loc": [], "msg": type(error).__name__}
        cause = ": ".join(map(str, [*said["loc"], said["msg"]]))
        raise BadOptions(f"the run's values do not fit its {kind.__name__}: {cause}") from None


def _converted(kind: type, given: dict[str, Any]) -> dict[str, Any]:
    """A dataclass does not convert JSON to its fields' types, as a pydantic model does."""
    hints: dict[str, Any] = {}
    with contextlib.suppress(NameError):
        hints = typing.get_type_hints(kind) if is_dataclass(kind) else {}
    for name in given.keys() & hints.keys():
        with contextlib.suppress(PydanticUserError):  # a type that pydantic does not know
            given = given | TypeAdapter(dict[str, hints[name]]).validate_python({name: given[name]})  # type: ignore[valid-type]
    return given
