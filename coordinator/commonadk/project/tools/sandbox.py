"""The settings of the sandbox that `execute` runs in."""

from commonadk.project.files.fields import Name, Section


class Sandbox(Section):
    network: bool = False
    """Lets commands reach all that this machine can, and its own ports too."""
    read: list[Name] = []
    """More folders and files that commands may read, relative to the agent's folder."""
