"""Runs a mixed system from this process: each island here if its SDK is installed, and otherwise in a worker."""

import asyncio
import contextlib
import uuid
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from commonadk_protocol import messages as m
from commonadk_protocol.link import HEARTBEAT_SECONDS
from commonadk_workers.native.turn import IslandTurn

from ..errors import RunFailed
from ..fleet.client import print_notice
from ..fleet.log import FleetLog
from ..fleet.planner import Plan
from ..fleet.pool import Lease, Pool
from ..fleet.state import State, remove_sockets, socket_folder
from ..project.report import Report
from ..project.shell import export
from ..project.variables import Variables
from ..runs.crew import Crew
from ..runs.recorder import Recorder
from ..runs.result import RunResult
from ..runs.run import Conversation, Run
from ..runs.trace import Trace
from ..runs.workers import Deliver, OpenTurn
from .local import executor, functions_of, is_installed


class Engine:
    """It lives on the background loop. Its workers start when first needed, and stay until it is closed."""

    def __init__(self, crew: Crew) -> None:
        self._crew = crew
        self._plan = Plan(crew, [])
        self._state = State(crew.project.root)
        self._log = FleetLog(self._state.log)
        self._log.secrets.add(Variables(crew.project, Report()).secrets(crew.variables))
        self._pool: Pool | None = None
        self._closing = contextlib.AsyncExitStack()

    async def run(self, agent: str, prompt: str) -> RunResult:
        specs = {name: spec for name, spec in self._plan.workers(agent)[0].items() if not is_installed(spec.runtime)}
        trace = Trace()
        recorder = Recorder(uuid.uuid4().hex, trace.append, print_notice, self._log.secrets, deltas=False)
        async with self._workers().lease(specs, print_notice) if specs else contextlib.nullcontext(Lease({})) as lease:
            with contextlib.suppress(RunFailed):  # its run_error has said it
                run = Run(self._crew, _Places(self._crew, lease), recorder, native=True)
                await run.execute(Conversation(agent), prompt)
        return RunResult.of(trace)

    async def close(self) -> None:
        self._pool = None
        await self._closing.aclose()

    def _workers(self) -> Pool:
        if self._pool is None:
            self._state.create()
            sockets = socket_folder()
            self._pool = Pool(f"ipc://{sockets}/workers", self._log)
            self._closing.callback(weakref.finalize(self, remove_sockets, sockets))  # or else at exit
            self._closing.push_async_callback(self._pool.close)
            self._closing.callback(asyncio.create_task(_tick(self._pool)).cancel)
        return self._pool


async def _tick(pool: Pool) -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        pool.tick()


@dataclass
class _Places:
    crew: Crew
    lease: Lease

    async def open(self, start: m.StartTurn | m.StartIsland, deliver: Deliver) -> OpenTurn:
        if start.type == "start_island" and start.agent not in self.lease.supervisors:
            return _Here(start, self.crew, deliver)
        return await self.lease.open(start, deliver)


class _Here:
    def __init__(self, start: m.StartIsland, crew: Crew, deliver: Callable[[Any], None]) -> None:
        export(crew.variables)  # another project may have been built since
        turn = IslandTurn(start, functions_of(crew.project, start.island), executor(), deliver)
        self._playing = asyncio.create_task(turn.play(turn.run()))
        self._stop = m.StopTurn(turn=start.turn)
        self._receive = turn.receive

    def send(self, message: m.Answer | m.Proceed) -> None:
        self._receive(message)

    def close(self) -> None:
        self._receive(self._stop)
