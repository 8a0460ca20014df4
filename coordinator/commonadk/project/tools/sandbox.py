"""The settings of the sandbox that `execute` runs in."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from commonadk.project.files.fields import Name, Section


class Sandbox(Section):
    network: bool = False
    """Lets commands reach all that this machine can, and its own ports too."""
    read: list[Name] = []
    """More folders and files that commands may read, relative to the agent's folder."""


def _settings_or_flag(given: Any) -> Any:
    if not isinstance(given, bool | dict | Sandbox):
        raise ValueError("must be `false`, or have `network` or `read`")
    return Sandbox.model_validate(given) if isinstance(given, dict) else given


SandboxSetting = Annotated[Sandbox | bool, BeforeValidator(_settings_or_flag)]
