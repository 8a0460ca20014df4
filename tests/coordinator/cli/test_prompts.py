"""Approvals and questions on a terminal."""

import pytest

from commonadk.conformance.kit.ledger import CLERK, call, question
from commonadk.conformance.kit.projects import write_project, write_script
from commonadk.engine.people.request_text import describe
from support.commands import commonadk, fleet_up, json_of
from support.terminal import on_terminal


@pytest.fixture(autouse=True)
def _project(root, ledger):
    steps = [call("wire a", "wire b"), call(question("When?", choices=["now", "later"])), "${wire}: ${ask_user}"]
    write_script(root.parent / "script.yaml", {"a": steps})
    write_project(root, {"a": CLERK})


@pytest.mark.parametrize("command", [("run", "common", "Go."), ("chat", "common")], ids=lambda command: command[0])
def test_a_person_is_asked_until_the_answer_fits(ledger, command):
    with on_terminal(*command) as terminal:
        if command[0] == "chat":
            terminal.type("Go.\n")
        terminal.type_after("Approve?", "\n")
        terminal.type_after("Approve?", "Y\n")
        terminal.type_after("Approve?", "no\n")
        terminal.type_after("Reason", "enough\n")
        terminal.type_after("Answer", "soon\n")
        terminal.type_after('one of: "now", "later"', "")
        terminal.type_after("Answer", "Later\n\x04")
        denied = "Error: the user denied this call of wire, so it did not run. Reason: enough"
        assert terminal.ending() == (f"{denied}: later\n", 0)
    assert ledger.lines == ["wire a"]


def test_ctrl_d_leaves_it_for_later(root, ledger):
    with on_terminal("run", "common", "Go.") as terminal:
        terminal.type_after("Approve?", "\x04")
        terminal.type_after("commonadk runs approve common", "")
        assert terminal.ending() == ("", 3)
    assert ([run["status"] for run in json_of("runs", "list", root)], ledger.lines) == (["waiting"], [])


def test_a_fleet_that_goes_down_during_the_question_loses_nothing(root):
    with fleet_up(root), on_terminal("run", "common", "Go.") as terminal:
        terminal.type_after("Approve?", "")
        commonadk("down", root)
        terminal.type("y\n")
        terminal.type_after("commonadk runs approve common", "")
        assert terminal.ending() == ("", 3)


def test_nothing_in_a_request_can_hide_from_the_person_who_approves_it():
    arguments = {"to\n": "bob\x1b[2K\r\u202eeve\u200b\u3164", "sum": 1}
    shown = describe({"id": "r1", "kind": "approval", "agent": "a", "tool": "wire", "arguments": arguments})
    assert shown.splitlines()[1:] == [r'  to\n: "bob\u001b[2K\r\u202eeve\u200b\u3164"', "  sum: 1"]
