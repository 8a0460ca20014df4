"""One run on a warm fleet, for the runners and for agents that are defined in code."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from commonadk.client.caller import CallerCode
from commonadk.engine.state.result import RunResult
from commonadk.events import Event
from commonadk.project.project import Project

from .session import RunSession
from .warm import warm_fleet

Fire = Callable[[Event], None]

_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by session
os.register_at_fork(after_in_child=_locks.clear)


async def run_once(
    project: Project,
    caller: CallerCode,
    target: str,
    agent: str,
    prompt: str,
    session: RunSession | None,
    fire: Fire,
    **options: Any,
) -> RunResult:
    """For the background loop. `options` are fields of `start_run`."""
    project.agent(agent)
    own = session or RunSession()
    async with _locks.setdefault(own.session_id, asyncio.Lock()), warm_fleet(project) as fleet:
        before = own.native.get(target, {})
        # Naming the same agent again continues with whoever answered last.
        last = before.get("agent") if before.get("asked") == agent else None
        handle = fleet.open_run(
            prompt,
            code=caller,
            agent=last if last in project.agents else agent,
            session=session.session_id if session else None,
            history=before.get("history", []) if session else None,
            target=target,
            **options,
        )
        async for event in handle.events():
            fire(event)
        result = handle.outcome
        if handle.added:  # a run that failed adds its calls
            history = [*before.get("history", ()), *handle.added]
            own.native[target] = {"asked": agent, "agent": result.agent or last, "history": history}
        own.turns += result.status == "finished"
        return result


def on_this_loop(fire: Fire) -> Fire:
    loop = asyncio.get_running_loop()

    def fire_there(event: Event) -> None:
        with contextlib.suppress(RuntimeError):  # it has closed
            loop.call_soon_threadsafe(fire, event)

    return fire_there
