"""Keeps a project's fleet up between runs, so that only the first pays for starting workers."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from commonadk.client.fleet import Fleet
from commonadk.project.in_memory import has_folder
from commonadk.project.project import Project
from commonadk.project.variables.shell import shell_variables

IDLE_SECONDS = 300
_MAX_IDLE = 2


@dataclass(eq=False)
class _Kept:
    fleet: Fleet
    opening: asyncio.Task[Fleet]
    users: int = 0
    expiry: asyncio.TimerHandle | None = None


_kept: dict[object, _Kept] = {}  # the least recently used first
_closing: set[asyncio.Task[None]] = set()
for _state in _kept, _closing:  # a forked child cannot use its parent's sockets
    os.register_at_fork(after_in_child=_state.clear)


@contextlib.asynccontextmanager
async def warm_fleet(project: Project) -> AsyncIterator[Fleet]:
    """For the background loop alone."""
    # As if the agents ran in this process, they see its folder and its variables as they are now.
    variables = frozenset(item for item in shell_variables().items() if item[0] != "PYTEST_CURRENT_TEST")
    key = has_folder(project) and project.root, Path.cwd(), variables
    if key in _kept and _kept[key].opening.done() and not _kept[key].fleet.is_connected and not _kept[key].users:
        _close(key)
    if (kept := _kept.pop(key, None)) is None:
        fleet = Fleet(project)
        kept = _Kept(fleet, asyncio.create_task(fleet.__aenter__()))
    _kept[key] = kept
    kept.users += 1
    if kept.expiry:
        kept.expiry.cancel()
    try:
        yield await asyncio.shield(kept.opening)
    finally:
        kept.users -= 1
        if not kept.users:
            kept.expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, _close, key)
        for idle in [key for key, kept in _kept.items() if not kept.users][:-_MAX_IDLE]:
            _close(idle)


async def close_all() -> None:
    for key in list(_kept):
        _close(key)
    await asyncio.gather(*_closing)


def _close(key: object) -> None:
    kept = _kept.pop(key)
    if kept.expiry:
        kept.expiry.cancel()

    async def close() -> None:
        await asyncio.gather(kept.opening, return_exceptions=True)
        await kept.fleet.__aexit__()

    _closing.add(task := asyncio.create_task(close()))
    task.add_done_callback(_closing.discard)
