"""The workers of one run."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass

from commonadk.engine.services import Deliver, Line
from commonadk.errors import FleetError, MissingVariables, ValidationError
from commonadk_protocol import messages as m

from .replica_set import ReplicaSet
from .spec import WorkerSpec


@dataclass
class Lease:
    """Opens turns on a run's workers. It is the engine's `Workers`."""

    specs: Mapping[str, WorkerSpec]
    replica_sets: dict[str, ReplicaSet]
    """Both by agent."""
    spare_for: Callable[[ReplicaSet], ReplicaSet]

    @asynccontextmanager
    async def open(self, agents: list[str], turn: int, deliver: Deliver, alone: bool) -> AsyncIterator[Line]:
        replicas = self.spare_for(self.replica_sets[agents[0]]) if alone else self.replica_sets[agents[0]]
        async with replicas.exclusive if alone else nullcontext():
            try:
                worker = await replicas.ready_worker(agents, self.specs[agents[0]].needs)
            except (MissingVariables, ValidationError) as error:
                raise FleetError(error.errors[0] if isinstance(error, ValidationError) else str(error)) from None

            def send(order: m.TurnOrder) -> bool:
                if is_open := turn in worker.turns and worker.usable:
                    worker.send(order)
                return is_open

            worker.turns[turn] = deliver
            try:
                yield Line(send, worker.name, worker.ready.needs if worker.ready else {})
            finally:
                if worker.turns.pop(turn, None):
                    worker.send(m.StopTurn(turn=turn))
