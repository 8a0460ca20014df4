"""Define agents once and run them as one crew across agent SDKs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .adapters import BaseAdapter as BaseAdapter
    from .adapters import get_adapter as get_adapter
    from .delegating import delegate as delegate
    from .delegating import delegate_async as delegate_async
    from .errors import CommonADKError as CommonADKError
    from .errors import RunFailed as RunFailed
    from .errors import ValidationError as ValidationError
    from .fleet.client import Fleet as Fleet
    from .mermaid import render_mermaid as render_mermaid
    from .mermaid import write_interaction_layer as write_interaction_layer
    from .mixed import MixedSystem as MixedSystem
    from .mixed import RuntimeUnit as RuntimeUnit
    from .mixed import build_mixed as build_mixed
    from .models import AgentConfig as AgentConfig
    from .models import AgentSpec as AgentSpec
    from .models import EnvRequirement as EnvRequirement
    from .models import InteractionEdge as InteractionEdge
    from .models import InteractionGraph as InteractionGraph
    from .models import Project as Project
    from .models import ProjectConfig as ProjectConfig
    from .models import Requires as Requires
    from .models import ToolParameter as ToolParameter
    from .models import ToolSpec as ToolSpec
    from .project.loader import load as load
    from .runners import BaseRunner as BaseRunner
    from .runners import get_runner as get_runner
    from .runners.agent import run_agent as run_agent
    from .runners.agent import stream_agent as stream_agent
    from .runs.result import RunResult as RunResult
    from .runs.trace import Trace as Trace
    from .scripted.server import ScriptedModel as ScriptedModel

# Imported on first use, so that `commonadk run` loads neither pydantic nor YAML.
_HOMES = {
    "AgentConfig": ".models",
    "AgentSpec": ".models",
    "BaseAdapter": ".adapters",
    "BaseRunner": ".runners",
    "CommonADKError": ".errors",
    "EnvRequirement": ".models",
    "Fleet": ".fleet.client",
    "InteractionEdge": ".models",
    "InteractionGraph": ".models",
    "MixedSystem": ".mixed",
    "Project": ".models",
    "ProjectConfig": ".models",
    "Requires": ".models",
    "RunFailed": ".errors",
    "RunResult": ".runs.result",
    "RuntimeUnit": ".mixed",
    "ScriptedModel": ".scripted.server",
    "ToolParameter": ".models",
    "ToolSpec": ".models",
    "Trace": ".runs.trace",
    "ValidationError": ".errors",
    "build_mixed": ".mixed",
    "delegate": ".delegating",
    "delegate_async": ".delegating",
    "get_adapter": ".adapters",
    "get_runner": ".runners",
    "load": ".project.loader",
    "render_mermaid": ".mermaid",
    "run_agent": ".runners.agent",
    "stream_agent": ".runners.agent",
    "write_interaction_layer": ".mermaid",
}
_MODULES = ("adapters", "errors", "events", "loader", "mermaid", "mixed", "models", "runners", "validation")
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f".{name}", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
