"""Finds the runtimes that other packages add. Their code is read, and never run in this process."""

import ast
import importlib
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

import pydantic
from pydantic import BaseModel, ConfigDict, Field

from commonadk.errors import InvalidRequest
from commonadk_protocol.messages import Format, Provider

from .requirements import Pin, Requirement, name_of
from .runtime import OWN_FORMATS, Plugin, Runtime

GROUP = "commonadk.runtimes"
NAME = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")

_CLIENTS = re.compile(rb"\b(openai|responses|anthropic|gemini)_client\b")
_UPGRADE = (
    "it was written for clients that filled in each request and joined each reply. To upgrade it, have its SDK send "
    "the model's name, the instructions and the tools and read the provider's own stream; then add `\"interface\": 2` "
    "to RUNTIME. `commonadk scaffold-plugin` writes an example"
)


class Declaration(BaseModel):
    """The `RUNTIME` of a plugin's adapter."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    sdk: Requirement
    interface: Literal[2] | None = None
    requires: list[Requirement] = []
    providers: Annotated[dict[Provider, Format], Field(min_length=1)] = Field(
        {name: OWN_FORMATS[name] for name in ("openai", "compatible")}, validate_default=True
    )
    oldest: str | None = None
    lock: str | None = None
    variables: dict[str, str] = {}
    forks: bool = False


def names() -> list[str]:
    return list(_modules())


def load(name: str) -> Runtime | None:
    """The runtime of the plugin with this name, or None. Raises InvalidRequest if it is installed but unusable."""
    if not (module := _modules().get(name)):
        return None
    top, *inner = module.split(".")
    if not ((spec := find_spec(top)) and spec.has_location and spec.origin):
        raise InvalidRequest(f"the plugin for `{name}` names the module {module}, which is not installed")
    location = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
    within = location.joinpath(*inner)
    file = within / "__init__.py" if within.is_dir() else within.with_suffix(".py")
    try:
        return _read(name, module, location, file, file.stat().st_mtime_ns)
    except pydantic.ValidationError as error:
        problem = "; ".join(f"RUNTIME{list(e['loc']) or ''}: {e['msg']}" for e in error.errors())
    except (OSError, SyntaxError, ValueError, TypeError) as error:
        problem = str(error)
    raise InvalidRequest(f"the plugin for `{name}` is broken: {file}: {problem}")


def _modules() -> dict[str, str]:
    """Each plugin's module, by runtime name. Not cached, since a plugin may be installed while a fleet is up."""
    from importlib.metadata import entry_points

    importlib.invalidate_caches()
    return {entry.name: entry.module for entry in entry_points(group=GROUP) if NAME.fullmatch(entry.name)}


@cache
def _read(name: str, module: str, location: Path, file: Path, _mtime_ns: int) -> Runtime:
    declared = Declaration.model_validate(_literal(file))
    if not declared.interface and _CLIENTS.search(file.read_bytes()):
        raise ValueError(_UPGRADE)
    plugin = Plugin(
        location, (declared.sdk, *declared.requires), file.parent / declared.lock if declared.lock else None
    )
    formats = {str(provider): str(wire) for provider, wire in declared.providers.items()}
    sdk = name_of(declared.sdk)
    runtime = Runtime(
        name,
        sdk,
        module,
        formats,
        declared.oldest,
        has_responses=False,  # unless `providers` says so
        forks=declared.forks,
        switches=declared.variables,
        plugin=plugin,
    )
    pydantic.TypeAdapter(list[Pin]).validate_python(runtime.pins)
    return runtime


def _literal(file: Path) -> object:
    for statement in ast.parse(file.read_bytes()).body:
        match statement:
            case ast.Assign([ast.Name("RUNTIME")], value) | ast.AnnAssign(ast.Name("RUNTIME"), _, ast.expr() as value):
                try:
                    return ast.literal_eval(value)
                except ValueError:
                    raise ValueError("RUNTIME is read and not run, so it can hold only plain values") from None
    raise ValueError("it has no `RUNTIME = {...}`")
