"""All that run logic knows of workers."""

from collections.abc import Callable
from typing import Protocol

from commonadk_protocol import messages as m

Deliver = Callable[[m.TurnReport | Exception], None]
"""Takes what the worker says about a turn, or the error that ended the worker."""


class OpenTurn(Protocol):
    def send(self, message: m.Answer | m.Proceed) -> None: ...

    def close(self) -> None:
        """Stop the turn if it is still going. Nothing more is delivered."""


class Workers(Protocol):
    async def open(self, start: m.StartTurn | m.StartIsland, deliver: Deliver) -> OpenTurn: ...
