"""A tool as a project describes it."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, PrivateAttr

from commonadk_protocol.messages import Need


class ToolParameter(BaseModel):
    name: str
    type: str
    required: bool = True
    default: str | None = None
    is_context: bool = False
    """Whether it is known to take a `Context`. Only a worker finds one whose type tools.py imports by a detour."""


class ToolSpec(BaseModel):
    name: str
    description: str = ""
    parameters: list[ToolParameter] = []
    return_type: str | None = None
    has_docstring: bool = False
    fully_typed: bool = False
    json_schema: dict[str, Any] | None = None
    """The arguments' schema. Set only on the way to a coordinator, for a function kept in the caller's process."""
    needs: list[Need] = []
    """What that function takes beside its arguments."""
    _file: Path | None = PrivateAttr(None)
    _given: Callable[..., Any] | None = PrivateAttr(None)

    def __init__(self, func: Callable[..., Any] | None = None, **fields: Any) -> None:
        super().__init__(**fields)
        self._given = func

    @property
    def func(self) -> Callable[..., Any]:
        """The function. A loaded project's tools.py is imported into this process only when this is read."""
        if self._given or self._file is None:
            assert self._given, f"the tool {self.name} has no function"
            return self._given
        from commonadk_workers.tools.imports import load_here

        function: Callable[..., Any] = getattr(load_here(self._file), self.name)
        return function

    @func.setter
    def func(self, function: Callable[..., Any]) -> None:
        self._given = function

    @classmethod
    def from_function(cls, func: Callable[..., Any]) -> Self:
        if not hasattr(func, "__name__"):
            raise TypeError(f"{func!r:.100} has no name; give it as ToolSpec(func, name=..., description=...)")
        from commonadk_workers.tools.context_parameters import context_parameters

        contexts = context_parameters(func)
        signature, description = inspect.signature(func), inspect.getdoc(func) or ""
        parameters = [
            ToolParameter(
                name=parameter.name,
                type=_written(parameter.annotation) or "",
                required=parameter.default is parameter.empty,
                default=None if parameter.default is parameter.empty else repr(parameter.default),
                is_context=parameter.name in contexts,
            )
            for parameter in signature.parameters.values()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        return cls(
            func,
            name=func.__name__,
            description=description,
            parameters=parameters,
            return_type=_written(signature.return_annotation),
            has_docstring=bool(description),
            fully_typed=all(parameter.type for parameter in parameters),
        )


def _written(annotation: Any) -> str | None:
    if annotation is inspect.Signature.empty:
        return None
    return annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
