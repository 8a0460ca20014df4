import uuid
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from .. import background
from ..project.project import Project
from ..runs.trace import Trace
from .hooks import HookRegistry


@dataclass
class RunSession:
    """A conversation that goes on from run to run. It is kept here, so it outlasts any fleet."""

    session_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    turns: int = 0
    """Those that finished."""
    native: dict[str, Any] = field(default_factory=dict)
    """The conversation with each target, as plain data."""


class BaseRunner(ABC):
    target: str

    @abstractmethod
    async def run(
        self,
        project: Project,
        agent_name: str,
        prompt: str,
        *,
        session: RunSession | None = None,
        hooks: HookRegistry | None = None,
    ) -> Trace:
        """A run that fails raises RunFailed, after its run_error. One that cannot start raises before any event."""

    def run_sync(
        self,
        project: Project,
        agent_name: str,
        prompt: str,
        *,
        session: RunSession | None = None,
        hooks: HookRegistry | None = None,
    ) -> Trace:
        """As `run`. It also works where an event loop is already running."""
        return background.wait(self.run(project, agent_name, prompt, session=session, hooks=hooks))
