"""`up` and `down`, and what becomes of every process when one of them dies."""

import os
import shutil
import signal
import stat
from pathlib import Path

import psutil
import pytest

from commonadk.conformance.kit.projects import write_project, write_script
from commonadk.conformance.kit.waiting import is_gone, wait_until
from commonadk.project.state_folder import StateFolder
from support.commands import commonadk, fleet_up, started, status_of

CODE = '''
import os, pathlib, signal, subprocess, time

signal_ignored = "trap '' TERM; sleep 600 & wait"

def spawn() -> str:
    """Start children that try to stay, and wait."""
    subprocess.Popen(["sleep", "600"])
    subprocess.Popen(["sh", "-c", signal_ignored], start_new_session=True)
    pathlib.Path("started").touch()
    time.sleep(600)

def freeze() -> str:
    """Be suspended."""
    print("about to freeze")
    os.kill(os.getpid(), signal.SIGSTOP)

def segfault() -> str:
    """Die by a signal."""
    os.kill(os.getpid(), signal.SIGSEGV)
'''


@pytest.fixture
def project(root):
    names = "spawn", "freeze", "segfault"
    steps = [step for n in names for step in ({"when": n, "call": n}, {"when": n, "say": f"${{{n}}}"})]
    write_script(root.parent / "script.yaml", {"a": [*steps, "Fine."]})
    return write_project(root, {"a": {"code": CODE}})


SCRIPTED = ("--scripted", "script.yaml")


def family_once_spawned(pid):
    wait_until(Path("started").exists)
    descendants = psutil.Process(pid).children
    wait_until(lambda: sum(child.name() == "sleep" for child in descendants(recursive=True)) == 2)
    return [pid, *(child.pid for child in descendants(recursive=True))]


def wait_until_gone(pids):
    wait_until(lambda: all(map(is_gone, pids)))


def test_up_status_and_down(project):
    with fleet_up(project) as status:
        [worker] = status["workers"]
        assert (worker["runtime"], worker["state"], worker["agents"]) == ("mock", "ready", ["a"])
        assert worker["sdk_version"] is None
        assert "already up" in commonadk("up", project, "-d").stderr
        assert "already up" in commonadk("up", project).stderr
        assert "without --target openai" in commonadk("up", project, "--target", "openai", status=1).stderr
        assert status_of(project) == status
        sockets = Path(StateFolder(project).running().address.removeprefix("ipc://")).parent
        assert [stat.S_IMODE(folder.stat().st_mode) for folder in (sockets, project / ".commonadk")] == [0o700] * 2
        for pid in status["coordinator"]["pid"], worker["pid"]:
            assert not psutil.Process(pid).net_connections("inet")
    assert is_gone(worker["pid"])
    assert not sockets.exists()
    assert commonadk("down", project).stdout == commonadk("status", project, status=1).stdout == "No fleet is up.\n"


def test_two_ups_at_once_make_one_fleet(project):
    try:
        with started("up", project, "-d") as first, started("up", project, "-d") as second:
            printed = [process.communicate()[0] for process in (first, second)]
        assert (first.returncode, second.returncode) == (0, 0)
        assert printed[0] == printed[1]
    finally:
        commonadk("down", project)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_foreground_fleet_ends_with_its_command(project, number):
    with started("up", project) as up:
        assert next(line for line in up.stdout if line.rstrip().endswith(" ready"))
        family = [child.pid for child in psutil.Process(up.pid).children(recursive=True)]
        up.send_signal(number)
        up.wait()
    wait_until_gone(family)
    assert len(family) == 4


def test_nothing_outlives_a_killed_coordinator(project):
    with fleet_up(project, *SCRIPTED) as status, started("run", project, "spawn") as client:
        family = family_once_spawned(status["coordinator"]["pid"])
        sockets = Path(StateFolder(project).running().address.removeprefix("ipc://")).parent
        os.kill(status["workers"][0]["pid"], signal.SIGSTOP)  # so that it cannot help
        os.kill(family[0], signal.SIGKILL)
        assert "the coordinator has gone" in client.communicate()[1]
        assert client.returncode == 1
        wait_until_gone(family)
        commonadk("up", project, "-d", *SCRIPTED)
        assert commonadk("run", project, "again").stdout == "Fine.\n"
        assert not sockets.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_nothing_outlives_a_run_that_started_its_own_fleet(project, number):
    with started("run", project, "spawn", *SCRIPTED) as client:
        family = family_once_spawned(client.pid)
        client.send_signal(number)
        assert client.wait() == (130 if number == signal.SIGINT else -number)
    wait_until_gone(family)


def test_down_ends_a_run_and_all_that_its_tools_started(project):
    with fleet_up(project, *SCRIPTED) as status, started("run", project, "spawn") as client:
        family = family_once_spawned(status["coordinator"]["pid"])
        commonadk("down", project)
        assert all(map(is_gone, family[1:]))
        assert "the fleet was shut down" in client.communicate()[1]


def test_a_frozen_worker_is_replaced(project):
    with fleet_up(project, *SCRIPTED) as status:
        said = commonadk("run", project, "freeze").stdout
        assert "the outcome of freeze is unknown, as its worker was frozen for 8 s and was killed" in said
        assert is_gone(status["workers"][0]["pid"])
        assert commonadk("run", project, "again").stdout == "Fine.\n"


def test_a_worker_that_dies_is_replaced_unasked(project):
    with fleet_up(project, *SCRIPTED) as status:
        os.kill(first := status["workers"][0]["pid"], signal.SIGKILL)
        wait_until(lambda: (now := status_of(project)["workers"][0])["state"] == "ready" and now["pid"] != first)
        assert "its worker was killed by SIGSEGV" in commonadk("run", project, "segfault").stdout


def test_a_client_gives_up_on_a_frozen_coordinator_and_down_still_ends_it(project):
    with fleet_up(project, *SCRIPTED) as status:
        os.kill(status["coordinator"]["pid"], signal.SIGSTOP)
        assert "has not answered for 8 s" in commonadk("run", project, "hi", status=1).stderr
    wait_until_gone([status["coordinator"]["pid"], status["workers"][0]["pid"]])


def test_a_deep_folder_and_a_state_folder_elsewhere(tmp_path, monkeypatch):
    deep = tmp_path / ("d" * 120)
    root = write_project(deep / "common", {"a": {}})
    monkeypatch.setenv("TMPDIR", str(deep))
    monkeypatch.setenv("COMMONADK_STATE_DIR", str(tmp_path / "state"))
    with fleet_up(root):
        assert not (root / ".commonadk").exists()
        assert list((tmp_path / "state").glob("*/fleet.log"))


def test_a_fleet_can_still_be_found_after_its_state_folder_is_deleted(project):
    with fleet_up(project) as status:
        shutil.rmtree(project / ".commonadk")
        assert wait_until(StateFolder(project).running).pid == status["coordinator"]["pid"]
        shutil.move(project, "moved")
        wait_until_gone([status["coordinator"]["pid"], status["workers"][0]["pid"]])
        shutil.move("moved", project)


@pytest.mark.parametrize("victim", ["worker", "coordinator"])
@pytest.mark.slow
def test_a_suspended_keeper_holds_nothing_up(project, victim):
    with fleet_up(project, *SCRIPTED) as status:
        (keeper := psutil.Process(status["workers"][0]["pid"]).parent()).suspend()
        os.kill((status["workers"][0] if victim == "worker" else status["coordinator"])["pid"], signal.SIGKILL)
        wait_until(lambda: is_gone(keeper.pid))
        assert commonadk("run", project, "again", *SCRIPTED).stdout == "Fine.\n"
