"""Define agents once and run them as one crew across agent SDKs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from commonadk_protocol.context import Context as Context
    from commonadk_protocol.files import File as File

    from .client.fleet import Fleet as Fleet
    from .client.handle import RunHandle as RunHandle
    from .delegating import delegate as delegate
    from .delegating import delegate_async as delegate_async
    from .engine.state.result import RunResult as RunResult
    from .engine.state.trace import Trace as Trace
    from .errors import CommonADKError as CommonADKError
    from .errors import RunFailed as RunFailed
    from .errors import ValidationError as ValidationError
    from .evals.cases import read_cases as read_cases
    from .evals.evaluate import evaluate as evaluate
    from .native.build import get_adapter as get_adapter
    from .native.mixed import MixedSystem as MixedSystem
    from .native.mixed import RuntimeUnit as RuntimeUnit
    from .native.mixed import build_mixed as build_mixed
    from .native.project import Project as Project
    from .native.project import load as load
    from .project.config import AgentConfig as AgentConfig
    from .project.config import EnvRequirement as EnvRequirement
    from .project.config import InteractionEdge as InteractionEdge
    from .project.config import InteractionGraph as InteractionGraph
    from .project.config import ProjectConfig as ProjectConfig
    from .project.config import Requires as Requires
    from .project.project import AgentSpec as AgentSpec
    from .project.tools.spec import ToolParameter as ToolParameter
    from .project.tools.spec import ToolSpec as ToolSpec
    from .recordings.replay import replay as replay
    from .reporting.mermaid import render_mermaid as render_mermaid
    from .reporting.mermaid import write_interaction_layer as write_interaction_layer
    from .runners import get_runner as get_runner
    from .runners.agent import run_agent as run_agent
    from .runners.agent import stream_agent as stream_agent
    from .scripted.server import ScriptedModel as ScriptedModel

# Imported on first use, so that `commonadk run` loads neither pydantic nor YAML.
_HOMES = {
    "AgentConfig": ".project.config",
    "AgentSpec": ".project.project",
    "CommonADKError": ".errors",
    "Context": "commonadk_protocol.context",
    "EnvRequirement": ".project.config",
    "File": "commonadk_protocol.files",
    "Fleet": ".client.fleet",
    "InteractionEdge": ".project.config",
    "InteractionGraph": ".project.config",
    "MixedSystem": ".native.mixed",
    "Project": ".native.project",
    "ProjectConfig": ".project.config",
    "Requires": ".project.config",
    "RunFailed": ".errors",
    "RunHandle": ".client.handle",
    "RunResult": ".engine.state.result",
    "RuntimeUnit": ".native.mixed",
    "ScriptedModel": ".scripted.server",
    "ToolParameter": ".project.tools.spec",
    "ToolSpec": ".project.tools.spec",
    "Trace": ".engine.state.trace",
    "ValidationError": ".errors",
    "build_mixed": ".native.mixed",
    "delegate": ".delegating",
    "delegate_async": ".delegating",
    "evaluate": ".evals.evaluate",
    "get_adapter": ".native.build",
    "get_runner": ".runners",
    "load": ".native.project",
    "read_cases": ".evals.cases",
    "render_mermaid": ".reporting.mermaid",
    "replay": ".recordings.replay",
    "run_agent": ".runners.agent",
    "stream_agent": ".runners.agent",
    "write_interaction_layer": ".reporting.mermaid",
}
_MODULES = ("errors", "events", "runners")
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f".{name}", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
