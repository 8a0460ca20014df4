"""A conversation that the caller keeps between runs."""

import uuid
from dataclasses import dataclass, field
from typing import Any


@dataclass
class RunSession:
    """A conversation that goes on from run to run. It is kept here, so it outlasts any fleet."""

    session_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    turns: int = 0
    """Those that finished."""
    native: dict[str, Any] = field(default_factory=dict)
    """The conversation with each target, as plain data."""
