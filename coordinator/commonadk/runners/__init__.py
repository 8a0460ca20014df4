"""Runs a project with one call. It is a thin layer over the fleet."""

from commonadk.engine.state.trace import Trace
from commonadk.events import (
    AgentFinished,
    AgentStarted,
    Event,
    LLMCall,
    RunError,
    RunFinished,
    RunStarted,
    ToolCall,
    Transfer,
)

from .hooks import HookRegistry
from .runner import get_runner
from .session import RunSession

__all__ = [
    "AgentFinished",
    "AgentStarted",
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
    "get_runner",
]
