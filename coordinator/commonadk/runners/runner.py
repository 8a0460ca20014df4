"""The one runner. Its runs go on in the background, and their events come back to the caller's thread."""

import contextlib
import queue
from concurrent.futures import Future

from commonadk import loop_thread
from commonadk.client.caller import CallerCode, pack_project
from commonadk.engine.state.trace import Trace
from commonadk.environments.runtimes import get_runtime
from commonadk.events import Event, PlanUpdated, RunError, RunFinished, RunWaiting, TextDelta, ToolRequested
from commonadk.project.project import Project

from .hooks import HookRegistry
from .once import Fire, on_this_loop, run_once
from .session import RunSession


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


class Runner:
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
        """A run that fails raises RunFailed, after its run_error. One that cannot start raises before any event."""
        caller, watched = CallerCode(pack_project(project)), _Watched(hooks)
        fire = on_this_loop(watched.fire)
        with contextlib.closing(watched):
            return await loop_thread.call(self._run(project, caller, agent_name, prompt, session, watched.hooks, fire))

    def run_sync(
        self,
        project: Project,
        agent_name: str,
        prompt: str,
        *,
        session: RunSession | None = None,
        hooks: HookRegistry | None = None,
    ) -> Trace:
        """As `run`. It also works where an event loop is already running."""
        caller, watched = CallerCode(pack_project(project), on_this_loop=False), _Watched(hooks)
        inbox: queue.SimpleQueue[Event | Future[Trace]] = queue.SimpleQueue()
        running = loop_thread.submit(self._run(project, caller, agent_name, prompt, session, watched.hooks, inbox.put))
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
        caller: CallerCode,
        agent_name: str,
        prompt: str,
        session: RunSession | None,
        hooks: HookRegistry,
        fire: Fire,
    ) -> Trace:
        deltas = any(kind in hooks._hooks for kind in (TextDelta, ToolRequested, PlanUpdated))
        result = await run_once(project, caller, self.target, agent_name, prompt, session, fire, deltas=deltas)
        return result.raise_for_status().trace


def get_runner(target: str) -> Runner:
    """`target` is the runtime of agents that name none. No SDK has to be installed here."""
    return Runner(get_runtime(target).name)
