"""A decision covers only the call that was shown."""

import os

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK, call
from commonadk.conformance.kit.projects import write, write_project, write_script
from commonadk.errors import InvalidRequest
from support.commands import commonadk, json_of
from support.marks import slow
from support.terminal import on_terminal

SCRIPTED = ("--scripted", "script.yaml")


@pytest.fixture
def project(root, ledger):
    write_script(root.parent / "script.yaml", {"a": [call("wire 5"), call("wire 50000"), "Done."]})
    needs = {"env": [{"name": name, "required": False} for name in ("TARGET_DB", "SHOP_TOKEN")]}
    return write_project(root, {"a": CLERK | {"requires": needs}})


def test_a_command_that_is_run_twice_approves_nothing_unseen(project, ledger):
    said = commonadk("run", "common", "Go.", *SCRIPTED, status=3).stderr
    command = next(line for line in said.splitlines() if "runs approve" in line).split()[1:]
    assert command[-2:] == ["--request", "r1"]
    commonadk(*command, status=3)
    assert "r1 of run" in commonadk(*command, status=1).stderr
    for verb in "approve", "deny":
        refusal = commonadk("runs", verb, *command[2:-2], status=1).stderr
        assert "--request r2" in refusal and '"50000"' in refusal
    assert ledger.lines == ["wire 5"]


@pytest.mark.parametrize(("typed", "effects"), [("y\n", ["wire 50000"]), slow("n\n", []), ("\n", [])])
def test_a_terminal_shows_the_call_and_asks(project, ledger, typed, effects):
    run_id = json_of("run", project, "Go.", *SCRIPTED, status=3)["run_id"]
    commonadk("runs", "approve", project, run_id, status=3)
    with on_terminal("runs", "approve", "common", run_id) as terminal:
        terminal.type_after('what: "50000"', "")
        terminal.type_after("Approve this one?", typed)
        assert terminal.ending()[1] == (0 if effects else 1)
    assert ledger.lines == ["wire 5", *effects]


async def test_a_program_names_the_request_too(project, ledger):
    async with Fleet(project, scripted="script.yaml") as fleet:
        await fleet.runs.approve(run_id := (await fleet.run("Go.")).run_id)
        with pytest.raises(InvalidRequest, match="has had other requests"):
            await fleet.runs.approve(run_id)
        assert (await fleet.runs.approve(run_id, request="r2")).final_text == "Done."


def test_an_approval_is_refused_where_a_variable_that_is_no_secret_differs(project, ledger):
    write(project / ".env", "TARGET_DB=prod\n")
    began = os.environ | {"TARGET_DB": "test", "SHOP_TOKEN": "old-4f9a81c2"}
    run_id = json_of("run", project, "Go.", *SCRIPTED, env=began, status=3)["run_id"]
    assert "TARGET_DB has changed since run" in commonadk("runs", "approve", project, run_id, status=1).stderr
    assert ledger.lines == []
    commonadk("runs", "approve", project, run_id, env=began | {"SHOP_TOKEN": "new-77d0b3e5"}, status=3)
    assert ledger.lines == ["wire 5"]
