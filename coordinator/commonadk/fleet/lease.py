"""The workers of one run."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass

from commonadk_protocol import messages as m

from ..errors import FleetError, MissingVariables, ValidationError
from ..runs.workers import Deliver, Line
from .spec import WorkerSpec
from .team import Team


@dataclass
class Lease:
    specs: Mapping[str, WorkerSpec]
    teams: dict[str, Team]
    """Both by agent."""
    spare_for: Callable[[Team], Team]

    @asynccontextmanager
    async def open(self, agents: list[str], turn: int, deliver: Deliver, alone: bool) -> AsyncIterator[Line]:
        team = self.spare_for(self.teams[agents[0]]) if alone else self.teams[agents[0]]
        async with team.to_oneself if alone else nullcontext():
            try:
                worker = await team.ready_worker(agents, self.specs[agents[0]].needs)
            except (MissingVariables, ValidationError) as error:
                raise FleetError(error.errors[0] if isinstance(error, ValidationError) else str(error)) from None

            def send(order: m.TurnOrder) -> bool:
                if is_open := turn in worker.turns and worker.usable:
                    worker.send(order)
                return is_open

            worker.turns[turn] = deliver
            try:
                yield Line(send, worker.name)
            finally:
                if worker.turns.pop(turn, None):
                    worker.send(m.StopTurn(turn=turn))
