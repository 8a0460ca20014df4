"""The runs that the server keeps driving, whether or not any client listens: A2A's tasks, and the console's."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from commonadk.client.handle import RunHandle
from commonadk.errors import CommonADKError, FleetError
from commonadk.terminal import print_notice
from commonadk_protocol import events

from .backend import Backend


class LiveRun:
    """What the journal does not have yet. Listeners pull what is new when ready, so a slow one queues nothing."""

    def __init__(self) -> None:
        self.is_over = False
        self.agent: str | None = None
        self.pieces: list[str] = []
        """The text so far of the latest reply to the user. Each reply has a new list."""
        self.problem: CommonADKError | None = None
        """Why the run could not go on."""
        self.changed = asyncio.Event()
        """It is set once, and then replaced."""
        self._is_whole = True

    async def follow(self, run: AsyncIterator[events.Event]) -> None:
        try:
            async for event in run:
                if isinstance(event, events.AgentStarted):
                    self.agent = event.agent_name
                elif isinstance(event, events.TextDelta) and not event.thread:
                    if self._is_whole:
                        self.pieces, self._is_whole = [], False
                    self.pieces.append(event.text)
                else:
                    self._is_whole |= isinstance(event, events.LLMCall) and not event.thread
                    continue
                self._tell()
        except CommonADKError as error:
            self.problem = error
        finally:
            self.is_over = True
            self._tell()

    def _tell(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()


class LiveRuns:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._carried: dict[str, LiveRun] = {}
        self._following: set[asyncio.Task[None]] = set()
        self._deciding: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def get(self, run_id: str) -> LiveRun | None:
        return self._carried.get(run_id)

    async def resume_unfinished(self) -> None:
        """Resume the runs that an earlier server left. In a shared journal, coordinators do that."""
        if not self._backend.archive.storage.is_shared:
            for run_id in await asyncio.to_thread(self._backend.archive.served_unfinished):
                await self.adopt(run_id)

    async def start(self, handle: RunHandle) -> str:
        """For a new run that has a `message_id`. Returns its id, once nothing can refuse it."""
        try:
            return await self._admit(handle)
        except FleetError:
            if not handle.kept_id:
                raise
            return handle.kept_id  # the run is journalled, and reading it resumes it

    async def decide(self, run_id: str, decision: Callable[[], Awaitable[dict[str, Any]]]) -> None:
        """A run's decisions are worked out in turn, so that the second of two is refused at once.

        The coordinator would refuse it too, but only at the run's next pause.
        """
        async with self._deciding.setdefault(run_id, asyncio.Lock()):
            decided = await decision()
            await self._admit((await self._backend.fleet()).reopen_run(run_id, decided, deltas=True, as_begun=True))

    async def adopt(self, run_id: str) -> None:
        """Carry on a run that is interrupted, or follow one that another server has."""
        with contextlib.suppress(FleetError):  # the run stays interrupted
            await self.resume(run_id, retry=False)

    async def resume(self, run_id: str, retry: bool) -> LiveRun:
        fleet = await self._backend.fleet()
        return self.get(run_id) or self._carry(
            run_id, fleet.reopen_run(run_id, deltas=True, retry=retry, as_begun=True)
        )

    async def _admit(self, handle: RunHandle) -> str:
        with self._backend.holding(handle):
            run_id = await handle.admitted()
        self._carry(run_id, handle)
        return run_id

    def _carry(self, run_id: str, handle: RunHandle) -> LiveRun:
        async def follow() -> None:
            try:
                await live.follow(self._backend.events(handle))
            finally:
                if self._carried.get(run_id) is live:
                    del self._carried[run_id]
            if live.problem:
                print_notice(f"run {run_id} cannot go on: {live.problem}")

        live = self._carried[run_id] = LiveRun()
        self._following.add(following := asyncio.create_task(follow()))
        following.add_done_callback(self._following.discard)
        return live
