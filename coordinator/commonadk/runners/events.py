"""Where commonadk 0.0.2 has the events."""

from commonadk_protocol.events import event_from_dict, next_seq

from ..events import AgentFinished, AgentStarted, Event, LLMCall, RunError, RunFinished, RunStarted, ToolCall, Transfer

__all__ = [
    "AgentFinished",
    "AgentStarted",
    "Event",
    "LLMCall",
    "RunError",
    "RunFinished",
    "RunStarted",
    "ToolCall",
    "Transfer",
    "event_from_dict",
    "next_seq",
]
