"""Sends a view to a browser, and then each region of it that changes."""

import asyncio
import contextlib
import json
import time
import traceback
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import partial

from commonadk.errors import CommonADKError
from commonadk.serve.backend import Backend, public
from commonadk.serve.refusal import Refused
from commonadk.serve.users.user import User
from commonadk.terminal import print_notice

from . import views
from .visit import Regions, Visit

_BUSY_SECONDS, _IDLE_SECONDS = 0.08, 0.7  # between two looks, with and without a run at work in the view
_REST = 3  # times as long as a look took, if that is more: no view takes over a quarter of a core
_CHECK_SECONDS = 2
"""How often the user is verified again, and something is sent so that the browser knows the server is there."""


async def stream(
    visit: Visit, backend: Backend, verify: Callable[[], Awaitable[User]], is_stopping: Callable[[], bool]
) -> AsyncGenerator[bytes]:
    """Lines of JSON. It ends once the user's token or role has changed, and the browser then asks anew."""
    sent: Regions = {}
    joined: set[str] = set()
    checked_at = time.monotonic()
    while not is_stopping():
        began, visit.project, visit.going = time.monotonic(), await backend.project(), set()
        if is_due := began > checked_at + _CHECK_SECONDS:
            checked_at = began
            try:
                if await verify() != visit.user:
                    return
            except CommonADKError:
                return
        if visit.path == "fleet" and visit.user.is_admin:
            visit.fleet = await backend.fleet_status()
        looked_at = time.monotonic()
        regions = await asyncio.to_thread(_regions, visit)
        took = time.monotonic() - looked_at
        if (changed := {name: html for name, html in regions.items() if sent.get(name) != html}) or is_due:
            sent = regions
            yield json.dumps(changed).encode() + b"\n"
        for run_id in visit.going - joined if visit.path == "chat" else ():
            joined.add(run_id)
            await _join(visit, backend, run_id)
        await asyncio.sleep(max(_BUSY_SECONDS if visit.going else _IDLE_SECONDS, _REST * took))


def _regions(visit: Visit) -> Regions:
    regions: Regions = {}
    try:
        regions |= views.navigation(visit)
        return regions | views.regions_of(visit)
    except Exception as error:
        if not isinstance(error, CommonADKError):
            visit.kept("fault", repr(error), partial(print_notice, traceback.format_exc()))  # once
            error = CommonADKError("the server has met a fault of its own, and its output has the cause")
        is_missing = isinstance(error, Refused) and error.status == 404
        return regions | {"main": visit.render("problem.html", cause=public(error), is_missing=is_missing)}


async def _join(visit: Visit, backend: Backend, run_id: str) -> None:
    """Get the text of a served run that another server has, and carry on one that none has."""
    with contextlib.suppress(CommonADKError):
        if not visit.live.get(run_id) and (stored := await backend.read(run_id)) and stored.run_state.start.message_id:
            await visit.live.adopt(run_id)
