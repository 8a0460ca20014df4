"""The `scripted_model` fixture, which pytest finds wherever commonadk is installed."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .server import ScriptedModel


@pytest.fixture
def scripted_model() -> Iterator["ScriptedModel"]:
    """A running ScriptedModel with an empty script. Give it one with `play()`."""
    from .server import ScriptedModel

    with ScriptedModel() as model:
        yield model
