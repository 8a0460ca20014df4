"""The one runner. Its runs go on in the background, and their events come back to the caller's thread."""

import asyncio
import contextlib
import os
import queue
from collections.abc import Callable
from concurrent.futures import Future
from weakref import WeakValueDictionary

from .. import background
from ..events import Event, RunError, RunFinished, RunWaiting, TextDelta
from ..project.project import Project
from ..runs.trace import Trace
from .base import BaseRunner, RunSession
from .hooks import HookRegistry
from .warm import warm_fleet

_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by session
os.register_at_fork(after_in_child=_locks.clear)


class _Watched:
    """Hooks that saw a run start also see it end, even if the caller gives up on it."""

    def __init__(self, hooks: HookRegistry | None) -> None:
        self.hooks = hooks or HookRegistry()
        self._last: Event | None = None

    def fire(self, event: Event) -> None:
        if not isinstance(self._last, RunFinished | RunError | RunWaiting):
            self._last = event
            self.hooks.fire(event)

    def close(self) -> None:
        if last := self._last:
            self.fire(RunError(seq=last.seq + 1, run_id=last.run_id, message="cancelled", error_type="Cancelled"))


class Runner(BaseRunner):
    def __init__(self, target: str) -> None:
        self.target = target

    async def run(
        self,
        project: Project,
        agent_name: str,
        prompt: str,
        *,
        session: RunSession | None = None,
        hooks: HookRegistry | None = None,
    ) -> Trace:
        loop, watched = asyncio.get_running_loop(), _Watched(hooks)

        def fire(event: Event) -> None:
            with contextlib.suppress(RuntimeError):  # the caller's loop has closed
                loop.call_soon_threadsafe(watched.fire, event)

        with contextlib.closing(watched):
            return await background.call(self._run(project, agent_name, prompt, session, watched.hooks, fire))

    def run_sync(
        self,
        project: Project,
        agent_name: str,
        prompt: str,
        *,
        session: RunSession | None = None,
        hooks: HookRegistry | None = None,
    ) -> Trace:
        watched = _Watched(hooks)
        inbox: queue.SimpleQueue[Event | Future[Trace]] = queue.SimpleQueue()
        running = background.submit(self._run(project, agent_name, prompt, session, watched.hooks, inbox.put))
        running.add_done_callback(inbox.put)
        try:
            while isinstance(event := inbox.get(), Event):
                watched.fire(event)
            return running.result()
        finally:
            running.cancel()  # after Ctrl-C
            watched.close()

    async def _run(
        self,
        project: Project,
        agent_name: str,
        prompt: str,
        session: RunSession | None,
        hooks: HookRegistry,
        fire: Callable[[Event], None],
    ) -> Trace:
        project.agent(agent_name)
        own = session or RunSession()
        async with _locks.setdefault(own.session_id, asyncio.Lock()), warm_fleet(project) as fleet:
            before = own.native.get(self.target, {})
            # Naming the same agent again continues with whoever answered last.
            last = before.get("agent") if before.get("asked") == agent_name else None
            handle = fleet._start(
                prompt,
                agent=last if last in project.agents else agent_name,
                session=session.session_id if session else None,
                history=before.get("history", []) if session else None,
                deltas=TextDelta in hooks._hooks,
                target=self.target,
                project=project._changes(),
            )
            async for event in handle.events():
                fire(event)
            result = handle.outcome.raise_for_status()
            history = [*before.get("history", ()), *(handle.added or ())]
            own.native[self.target] = {"asked": agent_name, "agent": result.agent, "history": history}
            own.turns += 1
            return result.trace
