"""Conversations that go on from run to run. They last as long as the coordinator."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from .run import Conversation


@dataclass
class Session:
    conversation: Conversation | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Sessions:
    def __init__(self) -> None:
        self._sessions: dict[str, Session] = {}

    def is_busy(self, name: str | None) -> bool:
        return name in self._sessions and self._sessions[name].lock.locked()

    @asynccontextmanager
    async def hold(self, name: str | None) -> AsyncIterator[Session]:
        """Runs on one session take turns, in the order that they arrived."""
        session = Session() if name is None else self._sessions.setdefault(name, Session())
        async with session.lock:
            yield session
