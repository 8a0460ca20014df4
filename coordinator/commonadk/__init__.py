"""Define agents once and run them as one crew across agent SDKs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .errors import CommonADKError as CommonADKError
    from .errors import RunFailed as RunFailed
    from .errors import ValidationError as ValidationError
    from .fleet.client import Fleet as Fleet
    from .project.loader import load as load
    from .project.project import Project as Project
    from .runs.result import RunResult as RunResult
    from .runs.trace import Trace as Trace
    from .scripted.server import ScriptedModel as ScriptedModel

# Imported on first use, so that `commonadk run` loads neither pydantic nor YAML.
_HOMES = {
    "CommonADKError": ".errors",
    "Fleet": ".fleet.client",
    "Project": ".project.project",
    "RunFailed": ".errors",
    "RunResult": ".runs.result",
    "ScriptedModel": ".scripted.server",
    "Trace": ".runs.trace",
    "ValidationError": ".errors",
    "load": ".project.loader",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
