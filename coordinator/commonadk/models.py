"""The parts of a project."""

from .project.config import AgentConfig, EnvRequirement, InteractionEdge, InteractionGraph, ProjectConfig, Requires
from .project.project import AgentSpec, Project
from .project.tool_spec import ToolParameter, ToolSpec

__all__ = [
    "AgentConfig",
    "AgentSpec",
    "EnvRequirement",
    "InteractionEdge",
    "InteractionGraph",
    "Project",
    "ProjectConfig",
    "Requires",
    "ToolParameter",
    "ToolSpec",
]
