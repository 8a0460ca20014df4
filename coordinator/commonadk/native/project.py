"""`commonadk.Project` and `commonadk.load`: a project that can also build its SDKs' own objects.

Building needs the engine and the client, which both depend on `project/`. So these methods are added here, above them.
"""

import os
import warnings
from typing import TYPE_CHECKING, Any

from commonadk.project import project
from commonadk.project.loader import load_with_warnings

if TYPE_CHECKING:
    from .mixed import MixedSystem


class Project(project.Project):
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
