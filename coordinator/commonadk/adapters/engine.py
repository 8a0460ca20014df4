"""Runs a mixed system from this process: each island here if its SDK is installed, and otherwise in a worker."""

import asyncio
import contextlib
import uuid
import weakref
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any

from commonadk_protocol import messages as m
from commonadk_protocol.link import HEARTBEAT_SECONDS
from commonadk_workers.adapter import Adapter
from commonadk_workers.turn import Turn

from ..environments.runtime import Runtime
from ..fleet.caller import executor
from ..fleet.client import print_notice
from ..fleet.lease import Lease
from ..fleet.log import FleetLog
from ..fleet.planner import Plan
from ..fleet.pool import Pool
from ..fleet.state import State, remove_sockets, socket_folder
from ..project.checker import Checker
from ..project.report import Report
from ..project.shell import export
from ..project.variables import Variables
from ..runs.crew import Crew
from ..runs.progress import Progress
from ..runs.recorder import Recorder
from ..runs.records import Start
from ..runs.result import RunResult, plain_json
from ..runs.run import Run
from ..runs.trace import Trace
from ..runs.workers import Deliver, Line
from .local import adapter_of, code_of, runs_here


class Engine:
    """It lives on the background loop. Its workers start when first needed, and stay until it is closed."""

    def __init__(self, crew: Crew) -> None:
        self._crew = crew
        self._plan = Plan(crew, [])
        self._state = State(crew.project.root)
        self._log = FleetLog(self._state.log)
        self._log.secrets.add(Variables(crew.project, Report()).secrets(crew.variables))
        self._pool: Pool | None = None
        self._checker = Checker()
        self._adapter_of = cache(adapter_of)  # its own, since each keeps clients that hold this project's keys
        self._closing = contextlib.AsyncExitStack()

    async def run(self, agent: str, prompt: str) -> RunResult:
        specs = {name: spec for name, spec in self._plan.workers(agent)[0].items() if not runs_here(self._crew, name)}
        progress = Progress(uuid.uuid4().hex, Start(prompt=prompt))
        recorder = Recorder(progress, self._log.secrets, notice=print_notice)
        async with self._workers().lease(specs, print_notice) if specs else contextlib.nullcontext() as lease:
            places = _Places(self._crew, lease, self._adapter_of)
            run = Run(self._crew, places, progress, recorder, self._checker, native=True)
            run.begin(agent)
            await run.execute()
        trace, whole = Trace([*map(recorder.masked, progress.events)]), getattr(progress.events[-1], "final_text", None)
        return RunResult.of(trace, read=plain_json if progress.is_structured else None, answer=whole)

    async def close(self) -> None:
        self._checker.close()
        self._pool, self._checker = None, Checker()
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
    lease: Lease | None
    adapter_of: Callable[[Runtime], Adapter]

    def open(self, agents: list[str], turn: int, deliver: Deliver, alone: bool) -> AbstractAsyncContextManager[Line]:
        if self.lease and agents[0] in self.lease.teams:
            return self.lease.open(agents, turn, deliver, alone)
        return self._here(turn, deliver)

    @contextlib.asynccontextmanager
    async def _here(self, number: int, deliver: Callable[[Any], None]) -> AsyncIterator[Line]:
        playing: dict[Turn, asyncio.Task[None]] = {}

        def send(order: m.TurnOrder) -> bool:
            if order.type == "start_turn":
                export(self.crew.variables)  # another project may have been built since
                adapter = self.adapter_of(self.crew.member(order.agent).runtime)
                turn, code = Turn(order, executor(), deliver), code_of(self.crew, order, adapter)
                playing[turn] = asyncio.create_task(turn.play(adapter.run(turn, code)))
            else:
                assert isinstance(order, m.Answer | m.Proceed)
                next(iter(playing)).receive(order)
            return True

        try:
            yield Line(send, "caller")
        finally:
            for turn in playing:
                turn.receive(m.StopTurn(turn=number))
