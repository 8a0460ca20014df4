"""All that run logic knows of workers."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from commonadk_protocol import messages as m

from ..errors import FleetError


class WorkerLost(FleetError):
    """A worker's process has ended. Every turn that was on it gets the same instance."""


Deliver = Callable[[m.TurnReport | Exception], None]
"""Takes what the worker says about a turn, or the error that ended the worker."""

Send = Callable[[m.TurnOrder], bool]
"""False if the turn is already over, so that the order went nowhere."""


class Workers(Protocol):
    def open(self, agents: list[str], turn: int, deliver: Deliver, alone: bool) -> AbstractAsyncContextManager[Send]:
        """A turn on the worker of these agents or, with `alone`, on one that runs nothing else. Leaving stops it."""


class Caller(Protocol):
    """The program that asked for the run, which may hold tools and output types."""

    async def call(self, agent: str, tool: str, arguments: str, timeout: float) -> m.Result: ...

    def has_type(self, agent: str | None) -> bool:
        """For this agent's output or, with None, for the run's."""

    async def check(self, agent: str | None, text: str) -> str | None:
        """What is wrong with this JSON, if anything."""
