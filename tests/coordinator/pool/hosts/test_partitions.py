"""Network faults, between namespaces."""

import asyncio
import itertools
import shutil
import signal

import pytest

from chaos.audit import audit, harm
from chaos.crew import NEVER_APPROVED, write_crew
from commonadk import Fleet
from commonadk.conformance.kit.waiting import is_gone, until, wait_until
from support.commands import commonadk, json_of, started, status_of
from support.namespaces import a_network


@pytest.fixture
def network():
    with a_network() as made:
        yield made


def up(cluster, network):
    cluster.up("--listen", f"tcp://{network.HUB}:7700", inside=network.hub.inside)


@pytest.mark.slow
def test_a_turn_moves_and_the_worker_that_was_cut_off_is_fenced_and_rejoins(network, cluster):
    up(cluster, network)
    host = cluster.join("one", inside=(first := network.add()).inside)
    pid = cluster.ready()["one"]["pid"]
    with started("run", cluster.root, "hold") as run:
        wait_until(lambda: cluster.ledger.lines)
        cluster.join("two", inside=network.add().inside)
        network.plug(first, False)
        cluster.ledger.let_go()  # so its result is late, and its model would go on to pay
        assert "outcome of hold is unknown, as its worker's host one was silent" in run.communicate()[0]
    assert is_gone(pid) and "this machine's workers were stopped" in host.said()
    network.plug(first)
    wait_until(lambda: "one" in cluster.ready())
    assert {each["address"] for each in status_of(cluster.root)["hosts"]} == {"10.77.1.2", "10.77.2.2"}
    assert sorted(cluster.run("where PLACE") for _ in range(2)) == ["one", "two"]
    assert cluster.ledger.lines == ["hold on", "go", "pay after"]


def test_leave_to_run_a_tool_that_arrives_late_is_not_used(cluster):
    cluster.up()
    host = cluster.join("far")
    pid = cluster.ready()["far"]["pid"]
    run_id = json_of("run", cluster.root, "wire", status=3)["run_id"]
    with started("runs", "approve", cluster.root, run_id) as approving:
        host.send_signal(signal.SIGSTOP)  # its socket still takes the order
        try:
            wait_until(lambda: "far was silent" in cluster.log)
        finally:
            host.send_signal(signal.SIGCONT)
        assert "outcome of wire is unknown" in approving.communicate()[0]
    assert (is_gone(pid), cluster.ledger.lines) == (True, [])


@pytest.mark.slow
async def test_through_partitions_and_a_restart_nothing_is_lost_or_repeated(network, cluster):
    shutil.rmtree(cluster.root)
    _, cluster.script = write_crew(cluster.folder, ["mock"])
    with (cluster.root / "config.yaml").open("a") as config:
        config.write("workers: {mock: {replicas: 0}}\n")
    up(cluster, network)
    machines = {name: network.add() for name in ("one", "two")}
    for name, machine in machines.items():
        cluster.join(name, inside=machine.inside)
    jobs, numbers, is_over, is_up = {}, itertools.count(), False, asyncio.Event()

    async def step(act):
        await is_up.wait()
        async with Fleet(cluster.root, on_notice=len) as fleet:
            return await act(fleet)

    async def carry_on(fleet, run_id):
        if not (requests := (await fleet.runs.show(run_id))["requests"]):
            return await fleet.runs.resume(run_id)
        if (request := requests[0])["kind"] == "question":
            return await fleet.runs.answer(run_id, "yes", request=request["id"])
        decide = fleet.runs.deny if request["arguments"]["what"].endswith(NEVER_APPROVED) else fleet.runs.approve
        return await decide(run_id, request=request["id"])

    async def work():
        while not is_over:
            job = f"job-{next(numbers)}"
            result = await step(lambda fleet, job=job: fleet.run(job))
            while result.requests or "The run is kept" in (result.error or ""):
                result = await step(lambda fleet, result=result: carry_on(fleet, result.run_id))
            jobs[job] = result.to_dict()

    async def while_busy(name):
        await until(lambda: asyncio.to_thread(lambda: cluster.ready().get(name, {}).get("turns")))

    async with asyncio.TaskGroup() as clients:
        is_up.set()
        for _ in range(6):
            clients.create_task(work())
        for name, machine in machines.items():
            await while_busy(name)
            network.plug(machine, False)
            await until(lambda name=name: f"{name} was silent" in cluster.log)
            network.plug(machine)
        await while_busy("two")
        is_up.clear()
        await asyncio.to_thread(commonadk, "down", cluster.root)
        await asyncio.to_thread(up, cluster, network)
        is_up.set()
        await while_busy("one")
        is_over = True

    runs = Fleet(cluster.root).runs
    figures = audit(jobs, [await runs.show(run["run_id"]) for run in await runs.list()], cluster.ledger.lines)
    print(figures)
    assert harm(figures) == {} and figures["runs"] >= 6
