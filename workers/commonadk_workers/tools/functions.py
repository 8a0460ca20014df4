"""Turns a Python function into a description, a JSON schema and a validator of its arguments."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from commonadk_protocol.arguments import any_typed_dict, validated
from commonadk_protocol.conversation import parse_arguments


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
            key: _field(parameter, documented.get(parameter.name)) for key, parameter in self._parameters.items()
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

    def bind(self, arguments_json: str) -> Callable[[], Any]:
        """The call, ready to make, with each argument as the type that the function declares."""
        text = arguments_json.strip()
        try:
            parsed = validated(self._arguments, "{}" if text in ("", "null") else text)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise InvalidArguments("; ".join(problems)) from None
        positional, named = [], dict(parsed.model_extra or {})
        for key, parameter in self._parameters.items():
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(getattr(parsed, key))
            elif key in parsed.model_fields_set or isinstance(parameter.default, FieldInfo):
                named[parameter.name] = getattr(parsed, key)
        return partial(self._function, *positional, **named)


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
        self.native, self.description, self.parameters, self._call = native, description, parameters, call

    def bind(self, arguments_json: str) -> Callable[[], Any]:
        return partial(self._call, parse_arguments(arguments_json))


Runnable = Function | ToolObject


def _field(parameter: inspect.Parameter, description: str | None) -> tuple[Any, Any]:
    annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
    settings = Field(alias=parameter.name, **({"description": description} if description else {}))  # type: ignore[call-overload]
    return Annotated[annotation, settings], ... if parameter.default is parameter.empty else parameter.default
