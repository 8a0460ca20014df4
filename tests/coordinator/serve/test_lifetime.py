"""Stopping, killing and restarting a server."""

import asyncio
import os
import signal

import httpx
import pytest
from a2a import types as a2a
from a2a.helpers import get_artifact_text

from commonadk.conformance.kit.ledger import CLERK, Ledger, call
from commonadk.conformance.kit.projects import write_project, write_script
from commonadk.conformance.kit.waiting import is_gone, until, wait_until
from support.commands import commonadk, fleet_up, json_of, status_of
from support.marks import slow
from support.serving import a2a_client, request, send, served, state

pytestmark = pytest.mark.xdist_group("server lifetime")


async def begin_holding(server, ledger):
    async with a2a_client(server.url, streaming=False, polling=True) as client:
        task = await send(client, "hold")
    await until(lambda: "hold on" in ledger.lines)
    return task


def is_closed(server):
    try:
        httpx.get(f"{server.url}/health")
    except httpx.TransportError:
        return True


@pytest.mark.parametrize("is_listened_to", [True, False])
async def test_sigterm_lets_runs_finish_and_takes_no_more(serve, crew, ledger, is_listened_to):
    with serve("--drain", 600) as server:
        async with a2a_client(server.url) as client:
            stream = client.send_message(request("hold"))
            task = (await anext(stream)).task
            if not is_listened_to:
                await stream.aclose()
            await until(lambda: "hold on" in ledger.lines)
            server.process.terminate()
            await until(lambda: is_closed(server))
            ledger.let_go()
            assert [state(each.status_update) async for each in stream][-1:] == ["completed"] * is_listened_to
        assert server.process.wait() == 0
    assert json_of("runs", "show", crew, task.id)["final_text"] == "Over."
    assert json_of("status", crew, status=1)["coordinator"] is None


@pytest.mark.parametrize("number", [slow(signal.SIGTERM), signal.SIGKILL])
async def test_tasks_outlive_a_restart_and_nothing_runs_twice(serve, crew, ledger, number):
    with serve() as server:
        async with a2a_client(server.url, streaming=False) as client:
            ended, waiting = await send(client, "hello"), await send(client, "wire")
        going = await begin_holding(server, ledger)
        server.process.send_signal(number)
        server.process.wait()
    with serve() as server:
        await until(lambda: json_of("runs", "show", crew, going.id)["status"] == "finished")  # with nobody asking
        async with a2a_client(server.url, streaming=False) as client:
            assert await client.get_task(a2a.GetTaskRequest(id=ended.id)) == ended
            assert get_artifact_text((await send(client, "approve", waiting)).artifacts[0]) == "wired rent"
    assert ledger.lines == ["pay first", "hold on", "wire rent"]


async def test_a_stream_goes_on_through_the_death_of_the_coordinator(serve, crew, ledger):
    with serve() as server:
        task = await begin_holding(server, ledger)
        async with a2a_client(server.url) as client:
            await anext(stream := client.subscribe(a2a.SubscribeToTaskRequest(id=task.id)))
            os.kill(status_of(crew)["coordinator"]["pid"], signal.SIGKILL)
            assert [state(each.status_update) async for each in stream][-1] == "completed"
    assert ledger.lines == ["pay first", "hold on"]


async def test_a_fleet_that_was_up_stays_up_and_keeps_an_interrupted_task(serve, crew, ledger):
    with fleet_up(crew) as before:
        with serve() as server:
            task = await begin_holding(server, ledger)
        assert not is_gone(before["coordinator"]["pid"])
        assert json_of("runs", "show", crew, task.id)["status"] == "interrupted"
        commonadk("runs", "cancel", crew, task.id)
        ledger.let_go()


async def test_stopping_the_server_that_started_the_fleet_spares_anothers_runs(serve, crew, ledger):
    with serve() as first, serve() as second:
        task, pid = await begin_holding(second, ledger), status_of(crew)["coordinator"]["pid"]
        first.process.terminate()
        first.process.wait()
        ledger.let_go()
        await until(lambda: json_of("runs", "show", crew, task.id)["status"] == "finished")
        assert [call["state"] for call in json_of("runs", "show", crew, task.id)["calls"]] == ["done", "done"]
        assert not is_gone(pid)
    await until(lambda: is_gone(pid))


@pytest.mark.slow
async def test_a_task_that_makes_progress_outlasts_any_number_of_coordinators(tmp_path, monkeypatch):
    monkeypatch.setenv("LEDGER", str((ledger := Ledger(tmp_path / "ledger")).path))
    script = write_script(tmp_path / "script.yaml", {"a": [*(call(f"hold {n}") for n in range(7)), "Over."]})
    with served(root := write_project(tmp_path / "common", {"a": CLERK}), "--scripted", script) as server:
        async with a2a_client(server.url, streaming=False) as client:
            sending = asyncio.create_task(send(client, "Go."))
            for number in range(7):
                await until(lambda number=number: len(ledger.lines) > number)
                os.kill(status_of(root)["coordinator"]["pid"], signal.SIGKILL)
            assert state(await sending) == "completed"
    assert len(ledger.lines) == 7


@pytest.mark.slow
async def test_a_servers_script_is_for_new_runs_only(serve, crew, ledger, tmp_path):
    with serve() as server:
        task = await begin_holding(server, ledger)
    with served(crew, "--scripted", write_script(tmp_path / "demo.yaml", {"a": [{"say": "Demo.", "repeat": True}]})):
        assert await until(lambda: json_of("runs", "show", crew, task.id)["final_text"]) == "Over."


def test_health_is_the_coordinators(serve, crew):
    with serve() as server:
        os.kill(pid := status_of(crew)["coordinator"]["pid"], signal.SIGSTOP)
        try:
            assert httpx.get(f"{server.url}/health", timeout=None).status_code == 503
        finally:
            os.kill(pid, signal.SIGCONT)
        wait_until(lambda: httpx.get(f"{server.url}/health", timeout=None).status_code == 200)


def test_a_port_that_is_taken(serve, crew):
    with serve() as server:
        said = commonadk("serve", crew, "--port", server.port, status=1).stderr
    assert f"cannot listen on 127.0.0.1, port {server.port}: Address already in use" in said
