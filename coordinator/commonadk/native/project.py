"""`commonadk.Project` and `commonadk.load`: a project with the methods that only users call.

They need code that itself depends on a project, such as the engine and the client. So they are added here, above it.
"""

import os
import warnings
from typing import TYPE_CHECKING, Any

from commonadk.project import project
from commonadk.project.files.report import Report
from commonadk.project.loader import load_with_warnings
from commonadk.project.variables.shell import shell_variables
from commonadk.project.variables.variables import Variables

if TYPE_CHECKING:
    from .mixed import MixedSystem


class Project(project.Project):
    def check_env(self, agent_name: str) -> list[str]:
        """The variables that the agent requires and that neither the shell nor a `.env` sets."""
        needs = self.agent(agent_name).config.requires.env
        variables = Variables(self, Report()).effective(shell_variables())
        return [need.name for need in needs if need.required and not variables.get(need.name)]

    def build(self, agent_name: str, target: str) -> Any:
        """The SDK's own object for this agent, with all that it can reach on that one SDK."""
        from .build import get_adapter

        return get_adapter(target).build(self, agent_name)

    def build_mixed(self, agent_name: str, default_target: str) -> "MixedSystem":
        """Each agent on its `runtime:`, or else on `default_target`."""
        from .mixed import build_mixed

        return build_mixed(self, agent_name, default_target)


def load(path: str | os.PathLike[str]) -> Project:
    """Load a `common/` folder, or a folder holding one. Raises ValidationError with every problem."""
    loaded, notes = load_with_warnings(path, Project)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    assert isinstance(loaded, Project)
    return loaded
