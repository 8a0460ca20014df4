"""Runs that outlast their command, their fleet or their coordinator."""

import json
import os
import signal

import pytest

from commonadk.conformance.kit.ledger import CLERK, call, delegate
from commonadk.conformance.kit.projects import write, write_project, write_script
from commonadk.conformance.kit.waiting import wait_until
from support.commands import commonadk, fleet_up, json_of, started, status_of
from support.marks import slow

SCRIPTED = ("--scripted", "script.yaml")
TALES = {
    "wire": [call("wire rent"), {"say": "${wire}"}],
    "hold": [call("pay a"), call(delegate("b", "deep")), {"say": "${pay}; ${delegate_to_b}"}],
    "deep": [call("hold b"), {"say": "${hold}"}],
}


@pytest.fixture
def project(root, ledger):
    steps = [step | {"when": word} for word, tale in TALES.items() for step in tale]
    write_script(root.parent / "script.yaml", {"a": steps, "b": steps})
    yield write_project(root, {"a": CLERK, "b": CLERK}, [("a", "delegate", "b")])
    commonadk("down", root)


def waiting(project, prompt, *options):
    return json_of("run", project, prompt, *SCRIPTED, *options, status=3)["run_id"]


def statuses(project):
    return [run["status"] for run in json_of("runs", "list", project)]


def test_a_run_waits_with_no_fleet_and_the_printed_command_carries_it_on(project, ledger):
    said = commonadk("run", "common", "wire", *SCRIPTED, "--timeout", 30, status=3)
    assert (said.stdout, ledger.lines) == ("", [])
    assert '[r1] a wants to call wire\n  what: "rent"' in said.stderr
    assert statuses(project) == ["waiting"]
    command = next(line for line in said.stderr.splitlines() if "runs approve" in line).split()[1:]
    assert "a wants to call wire" in commonadk("runs", "resume", project, command[3][:6], status=3).stderr
    assert commonadk(*command).stdout == "wired rent\n"
    assert "was already approved" in commonadk(*command, status=1).stderr
    assert commonadk("runs", "resume", project, command[3]).stdout == "wired rent\n"
    assert ledger.lines == ["wire rent"]
    shown = commonadk("runs", "show", project, command[3]).stdout
    assert "Answer:  wired rent" in shown
    assert "tool_call agent=a tool=wire" in shown


def test_two_people_approve_at_once_and_it_runs_once(project, ledger):
    run_id = waiting(project, "wire")
    with started("runs", "approve", project, run_id) as first, started("runs", "approve", project, run_id) as second:
        assert sorted((first.wait(), second.wait())) == [0, 1]
    assert ledger.lines == ["wire rent"]


@pytest.mark.parametrize("victim", ["coordinator", slow("client"), slow("down")])
def test_an_interrupted_run_is_resumed_by_a_fleet_of_its_own(project, ledger, victim):
    with fleet_up(project, *SCRIPTED) as status, started("run", "common", "hold") as client:
        wait_until(lambda: "hold b" in ledger.lines)
        assert statuses(project) == ["running"]
        if victim == "down":
            commonadk("down", project)
        else:
            os.kill(client.pid if victim == "client" else status["coordinator"]["pid"], signal.SIGKILL)
        said = client.communicate()[1]
        wait_until(lambda: statuses(project) == ["interrupted"])
    run_id = json_of("runs", "list", project)[0]["run_id"]
    if victim != "client":
        assert (client.returncode, said.split(": ")[-1]) == (1, f"commonadk runs resume common {run_id}\n")
    shown = commonadk("runs", "show", "common", run_id).stdout
    assert shown.endswith(
        f'effect:\n  b: hold {{"what": "b"}}\n\nThis carries it on: commonadk runs resume common {run_id}\n'
    )
    result = json_of("runs", "resume", project, run_id, "--trace", "trace.json")
    assert result["final_text"].startswith("paid a; Error: the outcome of hold is unknown, as the run was interrupted")
    assert ledger.lines == ["pay a", "hold b"]
    kinds = [event["type"] for event in json.loads((project.parent / "trace.json").read_text())["events"]]
    assert (kinds[0], kinds.count("llm_call"), kinds.count("transfer")) == ("run_started", 5, 1)
    assert (
        'may or may not have taken effect:\n  b: hold {"what": "b"}'
        in commonadk("runs", "show", project, run_id).stdout
    )


def test_a_detached_run_goes_on_in_a_fleet_that_stays(project, ledger):
    run_id = commonadk("run", project, "hold", "--detach", *SCRIPTED).stdout.strip()
    wait_until(lambda: "hold b" in ledger.lines)
    with started("runs", "resume", project, run_id) as impatient:
        assert "is in progress; waiting for it" in impatient.stderr.readline()
        impatient.send_signal(signal.SIGINT)
        assert impatient.wait() == 130
    ledger.let_go()
    assert commonadk("runs", "resume", project, run_id).stdout == "paid a; held b\n"
    assert status_of(project)["coordinator"]["runs"] == 0


def test_a_detached_run_that_cannot_start_leaves_nothing(project):
    assert "nobody" in commonadk("run", project, "hi", "-d", "--agent", "nobody", *SCRIPTED, status=1).stderr
    assert (statuses(project), commonadk("status", project, status=1).stdout) == ([], "No fleet is up.\n")


def test_cancel_reaches_a_run_in_a_private_fleet(project, ledger):
    with started("run", project, "hold", "--json", *SCRIPTED) as client:
        wait_until(lambda: "hold b" in ledger.lines)
        cancelled = json_of("runs", "cancel", project, json_of("runs", "list", project)[0]["run_id"])
        assert json.loads(client.communicate()[0])["status"] == cancelled["status"] == "cancelled"
    assert [c["state"] for c in cancelled["calls"]] == ["done", "done", "unknown"]


def test_cancel_stops_an_approved_call_whose_worker_is_still_starting(project, ledger):
    run_id = waiting(project, "wire")
    write(project / "a/tools.py", CLERK["code"] + "\nimport not_installed\n")
    assert "not_installed" in commonadk("runs", "approve", project, run_id, status=1).stderr  # and it still waits
    write(project / "a/tools.py", CLERK["code"] + "\nhold('import')\n")
    with started("runs", "approve", project, run_id) as approving:
        wait_until(lambda: ledger.lines)
        commonadk("runs", "cancel", project, run_id)
        assert approving.wait() == 1
    assert (statuses(project), ledger.lines) == (["cancelled"], ["hold import"])


def test_a_project_that_has_never_run(project):
    assert commonadk("runs", "list", project).stdout == "No runs yet.\n"
    assert commonadk("runs", "prune", project).stdout == "Deleted 0 runs.\n"
    assert "there is no run 'abcd'" in commonadk("runs", "show", project, "abcd", status=1).stderr
    assert not (project / ".commonadk").exists()
