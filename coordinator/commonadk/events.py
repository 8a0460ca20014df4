"""The events of a run, as `Fleet.stream` yields them and a `Trace` holds them."""

from commonadk_protocol.events import (
    AgentFinished,
    AgentStarted,
    Event,
    LLMCall,
    ModelSwitched,
    PlanUpdated,
    RunError,
    RunFinished,
    RunStarted,
    RunWaiting,
    StateUpdated,
    TextDelta,
    ToolCall,
    ToolRequested,
    Transfer,
)

__all__ = [
    "AgentFinished",
    "AgentStarted",
    "Event",
    "LLMCall",
    "ModelSwitched",
    "PlanUpdated",
    "RunError",
    "RunFinished",
    "RunStarted",
    "RunWaiting",
    "StateUpdated",
    "TextDelta",
    "ToolCall",
    "ToolRequested",
    "Transfer",
]
