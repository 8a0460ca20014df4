"""Back-off, with a stand-in worker so that its lives can be dictated."""

import asyncio
import contextlib

import pytest

from commonadk.environments.recipe import Recipe
from commonadk.environments.runtimes import RUNTIMES
from commonadk.errors import FleetError
from commonadk.pool import supervisor
from commonadk.pool.replica_set import ReplicaSet
from commonadk.pool.spec import WorkerSpec

SPEC = WorkerSpec(Recipe(RUNTIMES["mock"]), None, (), frozenset(), frozenset(), ())


class Lives:
    """Each is "crash" (ready, then dead), "stillborn", "killed" (from outside, before it was ready) or "live"."""

    turns = ()

    def __init__(self, *lives):
        self._lives = iter(lives)

    def __call__(self, machine):
        self.ready = self.usable = False
        return self

    async def run(self, launch, on_ready):
        life = next(self._lives)
        self.was_killed = life == "killed"
        if life in ("crash", "live"):
            self.ready, self.usable = True, life == "live"
            on_ready()
        await (asyncio.Event().wait() if life == "live" else asyncio.to_thread(int))
        return FleetError(life)


class Anywhere:
    def prepared(self, spec, notify):
        return contextlib.nullcontext()


@pytest.fixture
async def replicas():
    made = []

    def make(*each, users=0):
        machines = {Anywhere(): lives for lives in each}
        made.append(new := ReplicaSet(SPEC, lambda machine: machines[machine](machine)))
        new.users = users
        new.scale_to(list(machines))
        return lambda: new.ready_worker([], {})

    yield make
    for each in made:
        each.scale_to(())


@pytest.fixture
def pauses(monkeypatch):
    pauses = []

    async def pause(seconds):
        pauses.append(seconds)
        await asyncio.sleep(0)

    monkeypatch.setattr(supervisor, "sleep", pause)
    return pauses


async def test_pauses_grow_up_to_a_limit(replicas, pauses):
    await replicas(Lives(*["crash"] * 9, "live"))()
    assert pauses == [0, 0.25, 0.5, 1, 2, 4, 8, 10, 10]


async def test_there_is_no_pause_while_a_run_waits(replicas, pauses):
    await replicas(Lives(*["crash"] * 3, "live"), users=1)()
    assert pauses == [0, 0, 0]


async def test_a_start_that_is_killed_from_outside_is_tried_five_times(replicas, pauses):
    assert (await replicas(Lives(*["killed"] * 4, "live"))()).usable
    with pytest.raises(FleetError, match="killed"):
        await replicas(Lives(*["killed"] * 5, "live"))()


async def test_a_failed_restart_fails_those_who_waited_and_not_those_who_come_later(replicas, pauses):
    ready_worker = replicas(Lives("crash", "stillborn", "live"))
    with pytest.raises(FleetError, match="stillborn"):
        await ready_worker()
    assert (await ready_worker()).usable


async def test_a_worker_that_never_started_is_not_tried_again(replicas, pauses):
    with pytest.raises(FleetError, match="stillborn"):
        await replicas(Lives("stillborn", "live"))()
    assert pauses == []


async def test_a_replica_that_cannot_start_fails_nobody_while_another_can(replicas, pauses):
    assert (await replicas(Lives("stillborn"), Lives("killed", "killed", "live"))()).usable


async def test_any_fault_in_starting_reaches_those_who_wait(replicas):
    def broken(machine):
        raise ValueError("embedded null byte")

    with pytest.raises(FleetError, match="did not start: embedded null byte"):
        await replicas(broken)()
