"""Turns a Python function into a description, a JSON schema and a validator of its arguments."""

import inspect
import json
from collections.abc import Awaitable, Callable
from decimal import Decimal
from functools import partial
from typing import Annotated, Any

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from commonadk_protocol.arguments import any_typed_dict, validated
from commonadk_protocol.context import current_context
from commonadk_protocol.conversation import parse_arguments
from commonadk_protocol.files import linked
from commonadk_protocol.messages import Need

from .context_parameters import context_parameters, needs_of

_OF_FILES: list[Need] = ["context", "files"]


class InvalidArguments(Exception):
    """The model's arguments do not fit the function."""


class _WithoutFieldTitles(GenerateJsonSchema):
    """A title only repeats the property's name, and costs tokens on every model call."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Function:
    native = None

    @any_typed_dict()
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name = name
        self.description = inspect.getdoc(function) or ""
        self.is_async = inspect.iscoroutinefunction(function)
        self._function = function
        self._contexts = context_parameters(function)
        every = inspect.signature(function).parameters.values()
        # Fields get neutral names, since a parameter may be called `schema`, `model_config` or `_id`.
        self._parameters = {
            f"p{index}": parameter
            for index, parameter in enumerate(every)
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }
        open_ended = any(parameter.kind is parameter.VAR_KEYWORD for parameter in every)
        documented = {p.arg_name: p.description for p in docstring_parser.parse(self.description).params}
        fields: dict[str, Any] = {
            key: _field(parameter, documented.get(parameter.name))
            for key, parameter in self._parameters.items()
            if parameter.name not in self._contexts
        }
        try:
            self._arguments = create_model(
                name,
                __config__=ConfigDict(extra="allow" if open_ended else "forbid"),
                __module__=inspect.unwrap(function).__module__,  # where string annotations are resolved
                **fields,
            )
            self.parameters = self._arguments.model_json_schema(schema_generator=_WithoutFieldTitles)
        except PydanticUserError as error:
            cause = error.message.split(". ")[0]
            raise TypeError(f"a parameter of {name}() has a type that JSON cannot express: {cause}") from None
        del self.parameters["title"]
        takes_files = _mentions_files(self._arguments.__pydantic_core_schema__)
        self.needs: list[Need] = [*dict.fromkeys([*needs_of(function), *_OF_FILES * takes_files])]

    def bind(self, arguments_json: str) -> Callable[[], Any]:
        """The call, ready to make, with each argument as the type that the function declares."""
        parsed, context = self._validated(arguments_json), current_context.get()
        if self._contexts and not context:
            raise RuntimeError(f"{self.name} takes a Context, which only a run provides")
        positional, named = [], dict(parsed.model_extra or {})
        for key, parameter in self._parameters.items():
            is_context = parameter.name in self._contexts
            value = context if is_context else getattr(parsed, key)
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(value)
            elif is_context or key in parsed.model_fields_set or isinstance(parameter.default, FieldInfo):
                named[parameter.name] = value
        return partial(self._function, *positional, **named)

    def checked(self, arguments_json: str) -> str:
        """The result of a `start_call` with `only_check`: the arguments as the function would get them."""
        arguments = _with_numbers(self._validated(arguments_json).model_dump(by_alias=True, warnings=False))
        return to_json({"arguments": arguments}, fallback=str, inf_nan_mode="strings").decode()

    def _validated(self, arguments_json: str) -> BaseModel:
        text = arguments_json.strip()
        try:
            parsed: BaseModel = validated(self._arguments, "{}" if text in ("", "null") else text)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise InvalidArguments("; ".join(problems)) from None
        return parsed


class ToolObject:
    """An SDK's own kind of tool, in a tools.py. The SDK gets that; `call` is for a call that has left its turn."""

    is_async = True

    def __init__(
        self,
        native: Any,
        description: str,
        parameters: dict[str, Any],
        call: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> None:
        self.name = ""
        self.needs: list[Need] = []
        self.native, self.description, self.parameters, self._call = native, description, parameters, call

    def bind(self, arguments_json: str) -> Callable[[], Any]:
        return partial(self._call, parse_arguments(arguments_json))

    def checked(self, arguments_json: str) -> str:
        """Only its SDK can validate its arguments, so the coordinator is given their schema."""
        return json.dumps({"arguments": parse_arguments(arguments_json), "schema": self.parameters})


Runnable = Function | ToolObject


class Check:
    """Runs a function's validators, which are the user's code too, and not the function."""

    is_async = False

    def __init__(self, function: Runnable) -> None:
        self.name, self._function = function.name, function

    def bind(self, arguments_json: str) -> Callable[[], Any]:
        return partial(self._function.checked, arguments_json)


def _mentions_files(schema: Any) -> bool:
    within = schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list | tuple) else ()
    return schema is linked or any(map(_mentions_files, within))


def _with_numbers(value: Any) -> Any:
    """Pydantic would write a Decimal as text, which no condition could compare with a number."""
    if isinstance(value, dict):
        return {key: _with_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [*map(_with_numbers, value)]
    return float(value) if isinstance(value, Decimal) else value


def _field(parameter: inspect.Parameter, description: str | None) -> tuple[Any, Any]:
    annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
    settings = Field(alias=parameter.name, **({"description": description} if description else {}))  # type: ignore[call-overload]
    return Annotated[annotation, settings], ... if parameter.default is parameter.empty else parameter.default
