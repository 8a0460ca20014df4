"""Works out what a request asks for: a new run, decisions, or resuming a run that it started earlier."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from ag_ui import core as ui
from starlette.requests import Request

from commonadk.client.fleet import Fleet
from commonadk.client.handle import RunHandle
from commonadk.engine.people.requests import pending
from commonadk.engine.state.run_state import RunState
from commonadk.errors import AlreadyStarted, InvalidRequest
from commonadk.serve.backend import Backend, key_of, options_of
from commonadk.serve.users.rates import Rates
from commonadk.serve.users.user import User

from .conversation import is_answered, start_of
from .interrupts import decisions_of, run_of

Leg = Callable[[Fleet], RunHandle]
"""Starts a run, makes one decision or resumes a run. The run then goes on until it ends or waits."""

_POLL_SECONDS = 0.1


class Course(NamedTuple):
    """The plan for one request: the legs to run in order, and the run's state so far if it exists already."""

    legs: list[Leg]
    so_far: RunState | None = None
    is_repeat: bool = False
    """The request was sent before, and its client may have missed what came of it."""


class Intent:
    def __init__(self, backend: Backend, rates: Rates, given: ui.RunAgentInput, request: Request) -> None:
        self._backend = backend
        self._given = given
        self._rates = rates
        self._headers = request.headers
        self._user: User = request.state.user
        self._session = self._user.session_for(given.thread_id)

    async def plan(self) -> Course:
        given, archive = self._given, self._backend.archive
        if given.resume:
            so_far = await self._at_rest(run_of(given.resume))
            decisions = await asyncio.to_thread(decisions_of, given.resume, so_far, self._user)
            by = self._user.signature("an AG-UI client")
            return (
                Course([_resuming(so_far, each | by) for each in decisions], so_far) if decisions else _repeat(so_far)
            )
        if not given.thread_id.strip():
            raise InvalidRequest("`threadId` is empty")
        fields = await asyncio.to_thread(start_of, given, self._session)
        fields.update(options_of(self._user, given.thread_id, self._headers, given.forwarded_props))
        while run_id := await asyncio.to_thread(archive.started_with, fields["key"]):
            if await self._stands(earlier := await self._at_rest(run_id)):
                return _repeat(earlier)
            fields["key"] = key_of(fields["key"], run_id)
        if is_answered(given):
            raise InvalidRequest("the last message must be the user's")
        await self._rates.count_run(self._user)
        await self._clear_thread(fields["key"])
        return Course([lambda fleet: fleet.open_run(**fields)])

    async def read(self, run_id: str, brief: bool = True) -> tuple[str, RunState]:
        """The status and state of a run. Raises InvalidRequest unless the run belongs to this request's thread."""
        stored = await self._backend.read(run_id, brief)
        if not (stored and self._user.owns(stored.heading) and stored.run_state.start.session == self._session):
            raise InvalidRequest(f"this thread has no run {run_id!r:.100}")
        return stored.heading["status"], stored.run_state

    async def _at_rest(self, run_id: str) -> RunState:
        """Wait until the run has stopped, and read it. It may still be running for a stream that the client lost."""
        while (await self.read(run_id))[0] == "running":
            await asyncio.sleep(_POLL_SECONDS)
        return (await self.read(run_id, brief=False))[1]

    async def _stands(self, earlier: RunState) -> bool:
        """Whether the earlier run still answers this request. A client can have one without effects regenerated."""
        if earlier.status == "finished":
            return is_answered(self._given) or not all(use.harmless or use.unasked for use in earlier.uses)
        if earlier.status == "failed":
            return earlier.run_id == await asyncio.to_thread(self._backend.archive.latest_in, self._session)
        return earlier.status != "cancelled"

    async def _clear_thread(self, key: str) -> None:
        """Cancel the unfinished runs that the user has moved on from. The session keeps what they did."""
        archive = self._backend.archive
        unfinished = await asyncio.to_thread(archive.unfinished_in, self._session)
        twin = await asyncio.to_thread(archive.started_with, key)
        if twin:
            raise AlreadyStarted
        for run_id, status in unfinished.items():
            if status == "waiting":
                names = (f"{run_id}:{request['id']}" for request in pending((await self.read(run_id))[1].uses))
                raise InvalidRequest(f"this thread waits for a person; `resume` must answer {', '.join(names)}")
            with suppress(InvalidRequest):  # the run has just ended
                await asyncio.to_thread(archive.cancel, run_id)


def _repeat(earlier: RunState) -> Course:
    return Course([_resuming(earlier, None)], earlier, is_repeat=True)


def _resuming(so_far: RunState, decided: dict[str, Any] | None) -> Leg:
    return lambda fleet: fleet.reopen_run(so_far.run_id, decided, deltas=True, retry=decided is None, as_begun=True)
