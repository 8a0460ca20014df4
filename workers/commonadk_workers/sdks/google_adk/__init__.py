"""Google's Agent Development Kit: an `LlmAgent`, with `AgentTool`s for delegates and `sub_agents` for handoffs."""

from .agents import build
from .models import connect
from .running import run
from .tools import tool_object

__all__ = ["build", "connect", "run", "tool_object"]

SHARED = True
IMPORTED_LATE = [
    f"google.adk.{module}"
    for module in (
        "flows.llm_flows.auto_flow",
        "tools.google_search_tool",
        "tools.vertex_ai_search_tool",
        "workflow._llm_agent_wrapper",
        "workflow._node_runner_utils",
        "workflow._workflow",
    )
]
