"""Coordinators that share a journal die, are cut off and are replaced, and their database restarts."""

import asyncio
import os
import signal

import httpx
import pytest
from a2a import types as a2a
from a2a.helpers import get_artifact_text

from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK, call
from commonadk.conformance.kit.projects import write_project, write_script
from commonadk.conformance.kit.waiting import until
from commonadk.journal.orphans import MAX_LOSSES
from support.machines import Machine
from support.postgres import Postgres, Relay, sql
from support.serving import a2a_client, request, send, served, state

SCRIPTED = ("--scripted", "script.yaml")
TALE = [call("pay before"), call("hold on"), call("pay after"), "${hold}"]


@pytest.fixture
def project(root, ledger):
    write_script(root.parent / "script.yaml", {"a": TALE})
    return write_project(root, {"a": CLERK})


async def ended(project, run_id):
    async def shown():
        return (run := await runs.show(run_id))["status"] not in ("running", "interrupted") and run

    runs = Fleet(project).runs
    return await until(shown)


def states(run):
    return [each["state"] for each in run["calls"]]


async def test_a_dead_coordinators_served_and_detached_runs_go_on_and_no_others(project, ledger, shared_journal):
    one, two = Machine(project, "one"), Machine(project, "two")
    with two.up(), served(project, *SCRIPTED, env=one.env) as server:
        async with a2a_client(server.url, streaming=False, polling=True) as client, one.fleet() as fleet:
            task, detached, deadly = (
                await send(client, "Go."),
                await fleet.start("Go."),
                await fleet.start("Go.", session="s"),
            )
            attached = fleet.open_run("Go.")
            await until(lambda: ledger.lines.count("hold on") == 4)
            sql(shared_journal, f"UPDATE runs SET losses = {MAX_LOSSES} WHERE id = '{deadly}'")
            for pid in server.process.pid, (await fleet.status())["coordinator"]["pid"]:
                os.kill(pid, signal.SIGKILL)
            left = (await attached.result()).run_id
        for run_id in task.id, detached:
            assert states(await ended(project, run_id)) == ["done", "unknown", "done"]
        statuses = {run["run_id"]: run["status"] for run in two.json("runs list")}
        assert (statuses[left], statuses[deadly]) == ("interrupted", "interrupted")
        assert "was interrupted" in two.command("run", "Next.", "--session", "s", status=1).stderr
    assert sorted(ledger.lines) == ["hold on"] * 4 + ["pay after"] * 2 + ["pay before"] * 4


async def test_a_coordinator_that_is_cut_off_starts_no_tool(project, ledger, postgres, shared_journal):
    with Relay(postgres.port) as relay:
        one = Machine(project, "one", COMMONADK_JOURNAL=shared_journal.replace(f":{postgres.port}/", f":{relay.port}/"))
        with Machine(project, "two").up(), served(project, *SCRIPTED, env=one.env) as server:
            async with a2a_client(server.url) as client:
                task = (await anext(stream := client.send_message(request("Go.")))).task
                await until(lambda: "hold on" in ledger.lines)
                relay.open.clear()
                ledger.let_go()  # its next step would be to pay
                await until(lambda: httpx.get(f"{server.url}/ready").status_code == 503)
                assert httpx.get(f"{server.url}/health").status_code == 200
                taken = await ended(project, task.id)
                relay.open.set()
                assert [state(each.status_update) async for each in stream][-1] == "completed"
            await until(lambda: httpx.get(f"{server.url}/ready").status_code == 200)
            assert "has taken the run over" in one.command("logs").stdout
    assert await ended(project, task.id) == taken
    assert (states(taken), ledger.lines) == (["done", "unknown", "done"], ["pay before", "hold on", "go", "pay after"])


@pytest.mark.slow
async def test_a_crash_of_the_database_loses_nothing_and_moves_no_run(project, ledger, monkeypatch):
    with Postgres() as database:
        monkeypatch.setenv("COMMONADK_JOURNAL", database.url())
        one, two = Machine(project, "one"), Machine(project, "two")
        with one.up(*SCRIPTED), two.up():
            async with one.fleet() as fleet:
                detached, attached = await fleet.start("Go."), asyncio.create_task(fleet.run("Go."))
                await until(lambda: ledger.lines.count("hold on") == 2)
                database.stop(crash=True)
                ledger.let_go()
                meanwhile = asyncio.create_task(fleet.run("Go."))
                await until(lambda: not one.json("status")["coordinator"]["journal_is_reachable"])
                assert "pay after" not in ledger.lines
                database.start()
                for run_id in detached, (await attached).run_id, (await meanwhile).run_id:
                    assert (await ended(project, run_id))["final_text"] == "held on"
            assert "taking" not in two.command("logs").stdout
    assert sorted(ledger.lines) == ["go", *["hold on"] * 3, *["pay after"] * 3, *["pay before"] * 3]


async def test_a_run_that_another_follows_stays_with_a_coordinator_that_reconnects(project, ledger, shared_journal):
    one, two = Machine(project, "one"), Machine(project, "two")
    async with one.fleet(scripted="script.yaml") as owner, two.fleet() as other:
        following = other.reopen_run(run_id := await owner.start("Go."))
        ending = asyncio.create_task(following.result())
        await until(lambda: "hold on" in ledger.lines and sql(shared_journal, "SELECT is_followed FROM runs") == [(1,)])
        others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        sql(shared_journal, f"SELECT pg_terminate_backend(pid, 5000) {others}")
        locks = f"SELECT count(*) FROM pg_locks WHERE objsubid = 1 AND pid IN (SELECT pid {others})"
        await until(lambda: sql(shared_journal, locks) == [(2,)])
        ledger.let_go()
        assert ((await ending).final_text, states(await ended(project, run_id))) == ("held on", ["done"] * 3)


@pytest.mark.slow
async def test_a_rolling_deploy_cuts_no_tool_and_no_stream(project, ledger, shared_journal):
    """The model is slow only for the old server, so that its runs cannot end there."""
    old, new = Machine(project, "old"), Machine(project, "new")
    write_script(project.parent / "script.yaml", {"a": [*TALE[:2], TALE[2] | {"delay": 600}, TALE[3]]})
    with served(project, *SCRIPTED, "--drain", 16, env=old.env) as server:
        async with a2a_client(server.url) as client, old.fleet() as fleet:
            detached, stream = await fleet.start("Go."), client.send_message(request("Go."))
            task = (await anext(stream)).task
            await until(lambda: ledger.lines.count("hold on") == 2)
            ledger.let_go()
            await until(lambda: all(len(old.json("runs show", each)["events"]) == 6 for each in (detached, task.id)))
            write_script(project.parent / "script.yaml", {"a": TALE})
            with served(project, env=new.env) as successor:
                server.process.terminate()
                assert [state(each.status_update) async for each in stream][-1] == "completed"
                assert await asyncio.to_thread(server.process.wait) == 0
                async with a2a_client(successor.url) as other:
                    assert get_artifact_text((await other.get_task(a2a.GetTaskRequest(id=task.id))).artifacts[0])
                for run_id in detached, task.id:
                    assert states(await ended(project, run_id)) == ["done"] * 3
                assert "commonadk_takeovers_total 2.0" in httpx.get(f"{successor.url}/metrics").text
    assert ledger.lines.count("pay after") == 2
