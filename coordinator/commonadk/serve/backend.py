"""The fleet behind the server. It is started again if it goes, and the runs that it had are carried on."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterator
from pathlib import Path
from typing import Any

from commonadk_protocol.events import Event, RunError

from ..errors import CommonADKError, FleetError, InvalidRequest, ValidationError
from ..fleet.client import Fleet, print_notice
from ..fleet.handle import RunHandle
from ..fleet.launcher import Launch
from ..fleet.state import State
from ..journal.archive import Archive, Stored

_PAUSES = (0.1, 0.5, 1, 2, 4)  # before each try at carrying a run on


def public(error: Exception | str) -> str:
    """Further lines, such as a worker's last output, may be of other people's runs."""
    if isinstance(error, ValidationError):
        return "the project's files are not valid; the server's output says why"
    return str(error).partition("\n")[0].encode(errors="backslashreplace").decode()


class Backend:
    def __init__(self, root: Path, crew: dict[str, Any]) -> None:
        """`crew` holds `target`, `scripted`, `pins` and `locked`."""
        self.archive = Archive(State(root).folder)
        self._root = root
        self._crew = crew
        self._fleet: Fleet | None = None
        self._launch: Launch | None = None
        self._connecting = asyncio.Lock()
        self._handles: set[RunHandle] = set()
        self._is_stopping = False

    @property
    def busy(self) -> int:
        return len(self._handles)

    async def prepare(self) -> None:
        fleet = await self.fleet()
        try:
            await fleet._prepare()
        except FleetError:
            if self._launch:
                raise
            await asyncio.sleep(1)  # it may be that of a server before this one, on its way down
            await (await self.fleet())._prepare()

    async def fleet(self) -> Fleet:
        async with self._connecting:
            if self._is_stopping:
                raise FleetError("the server is shutting down")
            if not (self._fleet and self._fleet._is_connected):
                await self._disconnect()
                if not State(self._root).running():
                    self._launch = Launch(self._root, "shared", self._crew)
                    await self._launch.address()
                self._fleet = await Fleet(self._root, **self._crew).__aenter__()
            return self._fleet

    async def read(self, run_id: str) -> Stored | None:
        """Only by its whole id."""
        with contextlib.suppress(InvalidRequest):
            if (stored := await asyncio.to_thread(self.archive.read, run_id)).progress.run_id == run_id:
                return stored
        return None

    @contextlib.contextmanager
    def holding(self, handle: RunHandle) -> Iterator[None]:
        """So that a shutdown waits for it."""
        self._handles.add(handle)
        if self._is_stopping:
            handle.interrupt()
        try:
            yield
        finally:
            self._handles.discard(handle)

    async def events(self, handle: RunHandle) -> AsyncGenerator[Event, None]:
        """A run's new events, through any loss of the coordinator. Leaving early cancels it."""
        pauses = iter(_PAUSES)
        while True:
            lost = None
            with self.holding(handle):
                async with contextlib.aclosing(handle.events()) as events:
                    async for event in events:
                        if isinstance(event, RunError) and event.error_type == "Interrupted":
                            lost = event
                        else:
                            yield event
                if lost is None:
                    return
                print_notice(f"run {lost.run_id} was interrupted: {public(lost.message)}")
                if self._is_stopping or (pause := next(pauses, None)) is None:
                    yield lost
                    return
                await asyncio.sleep(pause)
                try:
                    handle = (await self.fleet())._resume(lost.run_id, deltas=True)
                except CommonADKError as error:
                    print_notice(str(error))
                    yield lost
                    return

    def interrupt(self) -> None:
        """Start nothing more, and leave the runs to be carried on."""
        self._is_stopping = True
        for handle in self._handles:
            handle.interrupt()

    async def close(self) -> None:
        self.interrupt()
        async with self._connecting:
            await self._disconnect()

    async def _disconnect(self) -> None:
        fleet, launch, self._fleet, self._launch = self._fleet, self._launch, None, None
        if fleet:
            await fleet.__aexit__()
        if launch:
            await launch.stop()
