"""Several workers for one runtime, on one machine."""

import asyncio
import os
import signal

from commonadk import Fleet
from commonadk.conformance.kit.waiting import until
from commonadk.environments.runtimes import RUNTIMES
from commonadk.project.config import ProjectConfig
from commonadk.server.capacity import Capacity, Ticket
from support.commands import status_of


async def workers(fleet, *names):
    return sorted(tuple(worker[name] for name in names) for worker in (await fleet.status())["workers"])


async def test_turns_go_to_the_least_loaded_and_a_replica_is_drained_before_it_stops(cluster):
    cluster.write(replicas=3)
    cluster.up("--target", "mock")
    async with Fleet(cluster.root) as fleet:
        assert await workers(fleet, "state") == [("ready",)] * 3
        runs = [asyncio.create_task(fleet.run("hold")) for _ in range(6)]
        await until(lambda: len(cluster.ledger.lines) == 6)
        assert await workers(fleet, "turns") == [(2,)] * 3

        cluster.scale(1)
        assert (await fleet.run("where LEDGER")).status == "finished"
        assert await workers(fleet, "state", "turns") == [("draining", 2), ("draining", 2), ("ready", 2)]
        cluster.ledger.let_go()
        assert {result.final_text for result in await asyncio.gather(*runs)} == {"held on"}
    await until(lambda: len(status_of(cluster.root)["workers"]) == 1)


async def test_the_others_go_on_when_one_dies(cluster):
    cluster.write(replicas=2)
    cluster.up("--target", "mock")
    async with Fleet(cluster.root) as fleet:
        runs = [asyncio.create_task(fleet.run("hold")) for _ in range(2)]
        await until(lambda: len(cluster.ledger.lines) == 2)
        os.kill((await workers(fleet, "pid"))[0][0], signal.SIGKILL)
        await until(lambda: "pay after" in cluster.ledger.lines)
        cluster.ledger.let_go()
        assert sorted(result.final_text[:7] for result in await asyncio.gather(*runs)) == ["Error: ", "held on"]


async def test_each_adds_places():
    hosts = []
    capacity = Capacity(lambda runtime, settings: settings.replicas + len(hosts))
    config = ProjectConfig(name="a", default_model="a/b", workers={"claude": {"replicas": 3}})
    await Ticket(capacity, print).take_places(config, [RUNTIMES["claude"]])
    assert capacity.places == {"claude": 48}
    hosts.append("far")
    capacity.tick()
    assert capacity.places == {"claude": 64}


def test_a_project_for_other_machines_still_runs_on_one(cluster):
    assert cluster.run("where HOME", "--scripted", cluster.script) == os.environ["HOME"]
