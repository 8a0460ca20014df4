"""Runs a project with one call, as commonadk 0.0.2 does. It is a thin layer over the fleet."""

from ..environments.runtimes import get_runtime, runtime_names
from .base import BaseRunner, RunSession
from .events import (
    AgentFinished,
    AgentStarted,
    Event,
    LLMCall,
    RunError,
    RunFinished,
    RunStarted,
    ToolCall,
    Transfer,
    event_from_dict,
)
from .hooks import HookRegistry
from .runner import Runner
from .trace import Trace

__all__ = [
    "AgentFinished",
    "AgentStarted",
    "BaseRunner",
    "Event",
    "HookRegistry",
    "LLMCall",
    "RunError",
    "RunFinished",
    "RunSession",
    "RunStarted",
    "ToolCall",
    "Trace",
    "Transfer",
    "event_from_dict",
    "get_runner",
    "known_targets",
    "known_unported_targets",
]


def get_runner(target: str) -> BaseRunner:
    """`target` is the runtime of agents that name none. No SDK has to be installed here."""
    return Runner(get_runtime(target).name)


def known_targets() -> list[str]:
    return runtime_names()


def known_unported_targets() -> list[str]:
    """Targets that can be built but not run. There are none."""
    return []
