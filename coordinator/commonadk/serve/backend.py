"""The fleet behind the server. It is restarted if it dies, and its runs are resumed."""

import asyncio
import contextlib
import hashlib
import json
import math
import time
from collections.abc import AsyncGenerator, Iterator, Mapping
from typing import Any

from commonadk.client.connection import OpenRequest
from commonadk.client.fleet import Fleet
from commonadk.client.handle import RunHandle
from commonadk.client.launcher import Launcher
from commonadk.client.options import RunOptions
from commonadk.errors import CommonADKError, FleetError, InvalidRequest, ValidationError
from commonadk.journal.archive import StoredRun
from commonadk.project.loader import load_with_warnings
from commonadk.project.project import Project
from commonadk.project.state_folder import StateFolder
from commonadk.terminal import print_notice
from commonadk_protocol.events import Event, LLMCall, RunError, ToolCall
from commonadk_protocol.replies import CoordinatorStatus, FleetStatus

from .users.user import User

_PAUSES = (0.1, 0.5, 1, 2, 4)  # seconds before each retry of a resume; progress starts the sequence over
_HEALTH_SECONDS = 3
_RELOAD_SECONDS = 1


def public(error: Exception | str) -> str:
    """The error as a client may see it. Lines after the first, such as a worker's output, may be from others' runs."""
    if isinstance(error, ValidationError):
        return "the project's files are not valid; the server's output says why"
    return str(error).partition("\n")[0].encode(errors="backslashreplace").decode()


class Backend:
    def __init__(self, project: Project, crew: dict[str, Any]) -> None:
        """`crew` holds `target`, `scripted`, `pins` and `locked`."""
        self.values: dict[str, Any] | None = None
        """For the Context of the console's runs."""
        self.archive = Fleet(project.root).archive
        self.target: str | None = crew["target"]
        self._project = project
        self._checked_at = time.monotonic()
        self._root = project.root
        self._crew = crew
        self._fleet: Fleet | None = None
        self._launch: Launcher | None = None
        self._connecting = asyncio.Lock()
        self._handles: set[RunHandle] = set()
        self._is_stopping = False
        self._hold: OpenRequest | None = None
        self._probe: asyncio.Task[FleetStatus | None] | None = None

    @property
    def busy(self) -> int:
        return len(self._handles)

    async def project(self) -> Project:
        """As its files were a moment ago or, if they are half edited, when they were last valid."""
        if time.monotonic() > self._checked_at + _RELOAD_SECONDS:
            self._checked_at = math.inf
            try:
                with contextlib.suppress(CommonADKError):
                    if await asyncio.to_thread(self._project._sources.changed):
                        self._project, _ = await asyncio.to_thread(load_with_warnings, self._root)
            finally:
                self._checked_at = time.monotonic()
        return self._project

    async def prepare(self) -> None:
        fleet = await self.fleet()
        try:
            await fleet.prepare()
        except FleetError:
            if self._launch:
                raise
            await asyncio.sleep(1)  # the fleet may be an earlier server's, still shutting down
            await (await self.fleet()).prepare()

    async def fleet(self) -> Fleet:
        async with self._connecting:
            if self._is_stopping:
                raise FleetError("the server is shutting down")
            if not (self._fleet and self._fleet.is_connected):
                await self._disconnect()
                if not StateFolder(self._root).running():
                    self._launch = Launcher(self._root, "served", self._crew)
                    await self._launch.address()
                self._fleet = await Fleet(self._root, **self._crew).__aenter__()
            if not (self._hold and self._hold.is_open):
                self._hold = self._fleet.hold()
            return self._fleet

    async def status(self) -> CoordinatorStatus | None:
        return whole["coordinator"] if (whole := await self.fleet_status()) else None

    async def fleet_status(self) -> FleetStatus | None:
        """None unless the coordinator answers. Concurrent callers share one probe."""

        async def probe() -> FleetStatus | None:
            with contextlib.suppress(CommonADKError, OSError):
                return await (await self.fleet()).status()
            return None

        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(probe())
        done, _ = await asyncio.wait([self._probe], timeout=_HEALTH_SECONDS)
        return done.pop().result() if done else None

    async def read(self, run_id: str, brief: bool = True) -> StoredRun | None:
        """The stored run with exactly this id, or None. A prefix of an id does not match."""
        with contextlib.suppress(InvalidRequest):
            if (stored := await asyncio.to_thread(self.archive.read, run_id, brief)).run_state.run_id == run_id:
                return stored
        return None

    async def read_for(self, user: User, run_id: str) -> StoredRun | None:
        """As `read`, and None too if this user may see nothing of it."""
        stored = await self.read(run_id)
        return stored if stored and (user.owns(stored.heading) or user.asked_of(stored)) else None

    @contextlib.contextmanager
    def holding(self, handle: RunHandle) -> Iterator[None]:
        """Count the run as in progress within the block, so that a shutdown waits for it."""
        self._handles.add(handle)
        if self._is_stopping:
            handle.leave()
        try:
            yield
        finally:
            self._handles.discard(handle)

    async def events(self, handle: RunHandle, is_attended: bool = False) -> AsyncGenerator[Event, None]:
        """Yield a run's new events, resuming it if the coordinator is lost.

        Stopping early interrupts a run that `is_attended`. Any other goes on, if the journal is shared.
        """
        pauses, lost = iter(_PAUSES), None
        while True:
            handle.on_leaving = handle.interrupt if is_attended else handle.leave
            with self.holding(handle):
                try:
                    async with contextlib.aclosing(handle.events()) as events:
                        async for event in events:
                            if isinstance(event, RunError) and event.error_type == "Interrupted":
                                print_notice(f"run {event.run_id} was interrupted: {public(event.message)}")
                                lost = event
                                break
                            if isinstance(event, ToolCall) or (isinstance(event, LLMCall) and event.duration_ms):
                                pauses = iter(_PAUSES)
                            yield event
                        else:
                            return
                except FleetError:  # the next coordinator has died too, before it had the run
                    if lost is None:
                        raise
                if not (again := await self._resumed(lost.run_id, pauses)):
                    yield lost
                    return
                handle = again

    async def _resumed(self, run_id: str, pauses: Iterator[float]) -> RunHandle | None:
        while not self._is_stopping and (pause := next(pauses, None)):
            await asyncio.sleep(pause)
            try:
                return (await self.fleet()).reopen_run(run_id, deltas=True, as_begun=True)
            except CommonADKError as error:
                print_notice(str(error))
        return None

    def interrupt(self) -> None:
        """Start nothing more, and interrupt the runs so that they can be resumed later."""
        self._is_stopping = True
        for handle in self._handles:
            handle.leave()

    async def drain(self, seconds: float) -> None:
        """Pass runs to other coordinators, if the journal is shared and the fleet is to end with this server."""
        with contextlib.suppress(CommonADKError):
            if self._fleet and self._launch and (status := await self.status()) and status["servers"] == 1:
                await self._fleet.drain(seconds)

    async def close(self) -> None:
        self.interrupt()
        async with self._connecting:
            if self._launch and await self._has_other_users():
                print_notice("the fleet stays up for as long as others use it")
                self._launch.detach(for_good=False)
            await self._disconnect()

    async def _has_other_users(self) -> bool:
        with contextlib.suppress(CommonADKError, TimeoutError):
            async with asyncio.timeout(_HEALTH_SECONDS):
                coordinator = (await self._fleet.status())["coordinator"] if self._fleet else None
            return bool(coordinator and (coordinator["runs"] or coordinator["servers"] > 1))
        return False

    async def _disconnect(self) -> None:
        fleet, launch, self._fleet, self._launch = self._fleet, self._launch, None, None
        if fleet:
            await fleet.__aexit__()
        if launch:
            await launch.stop()


def options_of(user: User, session: str, headers: Mapping[str, str], given: Any) -> RunOptions:
    """A served run's options. `session` is as its user names it."""
    if not isinstance(values := given.get("values") if isinstance(given, dict) else None, dict | None):
        raise InvalidRequest("`values` must be an object")
    options = RunOptions(served=True, deltas=True, user=user.name, session=user.session_for(session), context=values)
    return options | {"traceparent": headers.get("traceparent")}


def key_of(*parts: Any) -> str:
    """An idempotency key: the same for a request that is sent again."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
