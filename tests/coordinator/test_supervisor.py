"""Back-off, with a stand-in worker so that its lives can be dictated."""

import asyncio

import pytest

from commonadk.environments.recipe import Recipe
from commonadk.environments.runtimes import RUNTIMES
from commonadk.errors import FleetError
from commonadk.fleet import supervisor
from commonadk.fleet.spec import WorkerSpec

SPEC = WorkerSpec(Recipe(RUNTIMES["mock"]), None, (), frozenset(), frozenset(), ())


class Lives:
    """Each is "crash" (ready, then dead), "stillborn", "killed" (from outside, before it was ready) or "live"."""

    def __init__(self, *lives):
        self._lives = iter(lives)

    def __call__(self, spec):
        self.ready = self.usable = False
        return self

    async def run(self, environment, parent, on_ready):
        life = next(self._lives)
        self.was_killed = life == "killed"
        if life in ("crash", "live"):
            self.ready, self.usable = True, life == "live"
            on_ready()
        await (asyncio.Event().wait() if life == "live" else asyncio.to_thread(int))
        return FleetError(life)


@pytest.fixture
def pauses(monkeypatch):
    pauses = []

    async def pause(seconds):
        pauses.append(seconds)
        await asyncio.sleep(0)

    monkeypatch.setattr(supervisor, "sleep", pause)
    return pauses


async def test_pauses_grow_up_to_a_limit(pauses):
    watching = supervisor.Supervisor(SPEC, "", Lives(*["crash"] * 9, "live"))
    await watching.ready_worker()
    watching.task.cancel()
    assert pauses == [0, 0.25, 0.5, 1, 2, 4, 8, 10, 10]


async def test_there_is_no_pause_while_a_run_waits(pauses):
    watching = supervisor.Supervisor(SPEC, "", Lives(*["crash"] * 3, "live"))
    watching.users = 1
    await watching.ready_worker()
    watching.task.cancel()
    assert pauses == [0, 0, 0]


async def test_a_start_that_is_killed_from_outside_is_tried_five_times(pauses):
    watching = supervisor.Supervisor(SPEC, "", Lives(*["killed"] * 4, "live"))
    assert (await watching.ready_worker()).usable
    watching.task.cancel()
    with pytest.raises(FleetError, match="killed"):
        await supervisor.Supervisor(SPEC, "", Lives(*["killed"] * 5, "live")).ready_worker()


async def test_a_failed_restart_fails_those_who_waited_and_not_those_who_come_later(pauses):
    watching = supervisor.Supervisor(SPEC, "", Lives("crash", "stillborn", "live"))
    with pytest.raises(FleetError, match="stillborn"):
        await watching.ready_worker()
    assert (await watching.ready_worker()).usable
    watching.task.cancel()


async def test_a_worker_that_never_started_is_not_tried_again(pauses):
    watching = supervisor.Supervisor(SPEC, "", Lives("stillborn"))
    with pytest.raises(FleetError, match="stillborn"):
        await watching.ready_worker()
    assert (watching.state, pauses) == ("stopped", [])


async def test_any_fault_in_starting_reaches_those_who_wait():
    def broken(spec):
        raise ValueError("embedded null byte")

    with pytest.raises(FleetError, match="did not start: embedded null byte"):
        await supervisor.Supervisor(SPEC, "", broken).ready_worker()
