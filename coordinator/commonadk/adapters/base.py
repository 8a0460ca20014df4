from abc import ABC, abstractmethod
from typing import Any

from ..project.project import Project


class BaseAdapter(ABC):
    target: str

    @abstractmethod
    def build(self, project: Project, agent_name: str) -> Any:
        """The SDK's own object for this agent and all that it can reach."""
