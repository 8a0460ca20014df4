"""This process's variables, told apart from those that a project's `.env` put there."""

import os
from collections.abc import Mapping

from .secret_values import NOT_FOR_TOOLS

_exported: dict[str, str] = {}


def shell_variables() -> dict[str, str]:
    """`os.environ` without what `export` put there, or one project's key would be taken for the next project's."""
    return {name: value for name, value in os.environ.items() if _exported.get(name) != value}


def export(variables: Mapping[str, str]) -> list[str]:
    """Put variables in `os.environ`. Returns the names for which this replaces an earlier export's value."""
    changed = {
        name: value for name, value in variables.items() if os.environ.get(name) != value and name not in NOT_FOR_TOOLS
    }
    replaced = sorted(changed.keys() & _exported.keys() & os.environ.keys())
    os.environ.update(changed)
    _exported.update(changed)
    return replaced
