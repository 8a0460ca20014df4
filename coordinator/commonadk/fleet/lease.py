"""The workers of one run."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass

from commonadk_protocol import messages as m

from ..errors import FleetError
from ..runs.workers import Deliver, Line
from .supervisor import Supervisor


@dataclass
class Lease:
    supervisors: dict[str, Supervisor]
    """By agent."""
    spare_for: Callable[[Supervisor], Supervisor]

    @asynccontextmanager
    async def open(self, agents: list[str], turn: int, deliver: Deliver, alone: bool) -> AsyncIterator[Line]:
        usual = self.supervisors[agents[0]]
        supervisor = self.spare_for(usual) if alone else usual
        async with supervisor.to_oneself if alone else nullcontext():
            worker = await supervisor.ready_worker()
            for agent in agents:
                if worker.ready and agent in worker.ready.broken:
                    raise FleetError(worker.ready.broken[agent])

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
