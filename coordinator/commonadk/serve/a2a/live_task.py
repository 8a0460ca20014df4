"""A run that the server keeps driving, whether or not any client listens."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator

from a2a import types as a2a

from commonadk_protocol import events

from .tasks import answer, ids_of

Update = a2a.TaskStatusUpdateEvent | a2a.TaskArtifactUpdateEvent


class LiveTask:
    """Streams a run's updates. Listeners pull what is new when ready, so a slow one blocks and queues nothing."""

    def __init__(self) -> None:
        self.is_over = False
        self._agent: str | None = None
        self._pieces: list[str] = []  # the text so far of the latest reply to the user
        self._is_whole = True
        self._changed = asyncio.Event()

    async def follow(self, run: AsyncIterator[events.Event]) -> None:
        try:
            async for event in run:
                if isinstance(event, events.AgentStarted):
                    self._agent = event.agent_name
                elif isinstance(event, events.TextDelta) and not event.thread:
                    if self._is_whole:
                        self._pieces, self._is_whole = [], False
                    self._pieces.append(event.text)
                else:
                    self._is_whole |= isinstance(event, events.LLMCall) and not event.thread
                    continue
                self._tell()
        finally:
            self.is_over = True
            self._tell()

    async def updates(self, task: a2a.Task) -> AsyncGenerator[Update, None]:
        """Yield the task's updates. Each reply replaces the last, since only its end shows whether it is the answer."""
        ids = ids_of(task)
        agent, pieces, sent = None, None, 0
        while True:
            changed, is_over = self._changed, self.is_over
            if agent != self._agent:
                working = a2a.TaskStatus(state=a2a.TaskState.TASK_STATE_WORKING)
                yield a2a.TaskStatusUpdateEvent(**ids, status=working, metadata={"agent": (agent := self._agent)})
            if pieces is not self._pieces:
                pieces, sent = self._pieces, 0
            if new := pieces[sent:]:
                yield a2a.TaskArtifactUpdateEvent(**ids, artifact=answer(a2a.Part(text="".join(new))), append=sent > 0)
                sent += len(new)
            if is_over:
                return
            await changed.wait()

    def _tell(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
