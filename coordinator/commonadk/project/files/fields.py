"""What the sections of the YAML files are made of."""

import json
import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from commonadk.project.expressions import expression
from commonadk.project.variables.secret_values import NOT_FOR_TOOLS


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_boolean)]
Integer = Annotated[int, Field(gt=-(2**63), lt=2**63), BeforeValidator(_not_boolean)]
Rate = Annotated[Number, Field(ge=0)]
Name = Annotated[str, Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", populate_by_name=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_absent(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}


def http_url(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError("must start with http:// or https://")
    return url


def _remote_url(url: str) -> str:
    parts = urlsplit(url)
    if not parts.hostname or parts.port == 0 or not url.isprintable() or " " in url:
        raise ValueError("is no address of a server")
    if parts.username is not None:
        raise ValueError("must hold no password; `token_env` names a variable that holds a token")
    return url


def for_tools(name: str) -> str:
    if name in NOT_FOR_TOOLS:
        raise ValueError(f"{name} lets its holder approve calls, so no tool may have it; use another variable")
    return name


def _variable(name: str) -> str:
    is_a_token = any(not (run.isalpha() or run.isupper()) for run in re.findall(r"[A-Za-z0-9]{24,}", name))
    if is_a_token or not name.isidentifier():
        raise ValueError("must be the name of a variable, whose value goes in the shell or in a .env")
    return name


def _models(given: Any) -> Any:
    names = given if isinstance(given, list) else [given]
    if not (names and all(isinstance(name, str) for name in names)):
        raise ValueError("must be a model's name, or a list of them with the first choice first")
    return given


def listed(models: str | list[str] | None) -> list[str]:
    return [models] if isinstance(models, str) else models or []


Models = Annotated[str | list[str], BeforeValidator(_models)]
"""A model, or a model and its backups."""
Condition = Annotated[
    str,
    BeforeValidator(lambda given: json.dumps(given) if isinstance(given, bool) else given),
    AfterValidator(lambda text: expression(text).text),
]
Url = Annotated[Name, AfterValidator(http_url)]
RemoteUrl = Annotated[Url, AfterValidator(_remote_url)]
Variable = Annotated[Name, AfterValidator(_variable)]
Header = Annotated[str, Field(pattern=r"^[\w-]+$")]
