"""`commonadk runs`, against one running fleet."""

import json
import os
import shutil
import signal

import pytest

from commonadk.conformance.kit.ledger import CLERK, Ledger, call, question
from commonadk.conformance.kit.projects import write_project, write_script
from commonadk.conformance.kit.waiting import wait_until
from support.commands import commonadk, fleet_up, json_of, started

pytestmark = pytest.mark.xdist_group("runs command")

SIZE = {"type": "object", "properties": {"cm": {"type": "integer"}}, "required": ["cm"]}
TALES = {
    "wire": [call("wire rent"), {"say": "${wire}"}],
    "twice": [call("wire a", "wire b"), {"say": "Both."}],
    "hold": [call("hold a")],
    "size": [call(question("How big?", schema=json.dumps(SIZE))), {"say": "${ask_user.cm} cm"}],
    "hello": [{"say": "Hello."}],
}


@pytest.fixture(scope="module")
def crew(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    steps = [step | {"when": word} for word, tale in TALES.items() for step in tale]
    script = write_script(folder / "script.yaml", {"a": steps, "b": steps})
    write_project(folder / "common", {"a": CLERK})
    with fleet_up(folder, "--scripted", script, env=os.environ | {"LEDGER": str(folder / "ledger")}):
        yield folder


@pytest.fixture
def ledger(crew):
    return Ledger(crew / "ledger")


def waiting(crew, prompt, *options):
    return json_of("run", crew, prompt, *options, status=3)["run_id"]


def latest(crew):
    [run] = json_of("runs", "list", crew, "--limit", 1)
    return run["status"]


def test_what_runs_is_what_was_approved_whatever_the_model_would_say_now(crew, ledger, tmp_path):
    other = write_script(tmp_path / "script.yaml", {"a": [call("wire everything"), "Now ${wire}"]})
    assert commonadk("runs", "approve", crew, waiting(crew, "wire"), "--scripted", other).stdout == "Now wired rent\n"
    assert ledger.lines == ["wire rent"]


def test_one_of_several_requests_is_chosen_by_id(crew, ledger):
    run_id = waiting(crew, "twice")
    approve = "runs", "approve", crew, run_id
    assert "waits for several: r1 (wire), r2 (wire)" in commonadk(*approve, status=1).stderr
    assert "waits for r1, r2, not r7" in commonadk(*approve, "--request", "r7", status=1).stderr
    assert [r["id"] for r in json_of(*approve, "--request", "r2", status=3)["requests"]] == ["r1"]
    assert "was already approved" in commonadk(*approve, "--request", "r2", status=1).stderr
    assert commonadk("runs", "deny", crew, run_id, "--request", "r1", "--reason", "no").stdout == "Both.\n"
    assert ledger.lines == ["wire b"]
    assert [c["decision"] for c in json_of("runs", "show", crew, run_id)["calls"]] == ["denied", "approved"]


def test_an_answer_that_does_not_fit_changes_nothing(crew):
    run_id = waiting(crew, "size")
    answer = "runs", "answer", crew, run_id
    assert "at $.cm: 'big' is not of type 'integer'" in commonadk(*answer, '{"cm": "big"}', status=1).stderr
    assert "use `runs answer`" in commonadk("runs", "approve", crew, run_id, status=1).stderr
    assert commonadk(*answer, "-", input='\ufeff{"cm": 3}\r\n').stdout == "3 cm\n"


def test_a_waiting_run_holds_up_its_session_until_it_is_cancelled(crew, ledger):
    run_id = waiting(crew, "wire", "--session", "s")
    said = commonadk("run", crew, "hello", "--session", "s", status=1).stderr
    assert f"run {run_id} of session s waits for a person" in said
    assert latest(crew) == "waiting"
    commonadk("runs", "cancel", crew, run_id)
    assert "its status is cancelled" in commonadk("runs", "approve", crew, run_id, status=1).stderr
    assert json_of("runs", "resume", crew, run_id, status=1)["status"] == "cancelled"
    assert (commonadk("run", crew, "hello", "--session", "s").stdout, ledger.lines) == ("Hello.\n", [])


def test_ctrl_c_cancels_for_good(crew, ledger):
    with started("run", crew, "hold") as client:
        wait_until(lambda: ledger.lines)
        client.send_signal(signal.SIGINT)
        assert client.wait() == 130
    assert latest(crew) == "cancelled"


def test_a_run_whose_agent_has_left_the_project_says_so(crew):
    write_project(crew / "common", {"a": CLERK, "b": CLERK})
    run_id = waiting(crew, "wire", "--agent", "b")
    shutil.rmtree(crew / "common/b")
    assert "`b`, which the project no longer has" in commonadk("runs", "approve", crew, run_id, status=1).stderr
    assert latest(crew) == "waiting"
