"""The live tree."""

import re

import pytest

from commonadk.conformance.kit.ledger import CLERK, call, delegate
from commonadk.conformance.kit.projects import write_project, write_script
from support.terminal import on_terminal

STYLE = re.compile(r"\x1b\[[\d;]*m|\x1b\[\?25[hl]")
EDGES = [("a", "delegate", "b"), ("a", "handoff", "c")]
ERASE = "\x1b[2K"


@pytest.fixture(autouse=True)
def _project(root, ledger, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setenv("LINES", "20")
    write_project(root, {"a": CLERK, "b": CLERK, "c": {}}, EDGES)


def last_frame(shown):
    lines = STYLE.sub("", shown.rpartition(ERASE)[2]).splitlines()
    return [re.sub(r"[\d.]+ m?s$", "TIME", line.rstrip()) for line in lines if line]


@pytest.mark.parametrize("command", [("run", "common", "Go."), ("chat", "common")], ids=lambda command: command[0])
def test_it_shows_agents_runtimes_tools_tokens_and_cost(root, ledger, scripted_model, monkeypatch, command):
    usage = {"usage": {"input": 1_000, "output": 100}}
    script = {
        "a": [call(delegate("b"), **usage), call({"transfer_to_c": {}}, **usage)],
        "b": [call("hold on", **usage), {"say": "Held.", **usage}],
        "c": [{"say": "Done.", **usage}],
    }
    scripted_model.play(script)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{scripted_model.url}/v1")  # as a provider, so that calls have a cost
    agents = {name: CLERK | {"model": f"openai/{name}"} for name in script}
    write_project(root, agents, EDGES, prices={f"openai/{name}": {"input": 2.5, "output": 10} for name in script})
    with on_terminal(*command, script=None) as terminal:
        terminal.type("Go.\n\x04" * (command[0] == "chat"))
        terminal.type_after('what="on"', "")  # while the call is going
        ledger.let_go()
        frame = last_frame(terminal.rest())
        assert terminal.ending() == ("Done.\n", 0)
    assert frame[:7] == [
        "a  mock  2,200 tokens  $0.0070  TIME",
        '├ delegate_to_b(message="Go.")  TIME',
        "│ └ b  mock  2,200 tokens  $0.0070  TIME",
        '│   └ hold(what="on")  TIME',
        "└ transfer_to_c()  TIME",
        "-> c  mock  1,100 tokens  $0.0035  TIME",
        "5 model calls, 5,500 tokens, $0.0175, TIME",
    ]


def test_text_shows_as_it_is_written_and_stays_text(scripted_model, monkeypatch):
    scripted_model.play({"gpt-4o": ["[red]One\x1b]0;title\x07 two."]})
    monkeypatch.setenv("OPENAI_BASE_URL", f"{scripted_model.url}/v1")
    with on_terminal("run", "common", "Go.", script=None) as terminal:
        with scripted_model.paused():
            terminal.type_after("[red]One\\x1b]0;title\\x07", "")
        assert "\x07" not in terminal.rest()


def test_it_shows_a_plan(root):
    write_project(root, {"a": {"builtins": ["plan"]}})
    steps = [{"step": "Ask\x07", "status": "done"}, {"step": "[red]Build", "status": "in_progress"}, {"step": "Ship"}]
    write_script(root.parent / "script.yaml", {"a": [call({"plan": {"steps": steps}}), "Done."]})
    with on_terminal("run", "common", "Go.") as terminal:
        frame = last_frame(terminal.rest())
    assert frame[2:6] == ["Plan of a  1 of 3 done", "  [x] Ask\\x07", "  [>] [red]Build", "  [ ] Ship"]


def test_a_long_run_fits_the_screen(root):
    write_script(
        root.parent / "script.yaml", {"a": [call(*[delegate("b")] * 30), "Done."], "b": [call("pay x"), "Ok."]}
    )
    with on_terminal("run", "common", "Go.") as terminal:
        frame = last_frame(terminal.rest())
    assert len(frame) <= 18 and frame[-1].startswith("62 model calls")


@pytest.mark.parametrize(("flags", "term"), [(["-q"], "xterm"), ([], "dumb")])
def test_it_can_be_done_without(root, monkeypatch, flags, term):
    monkeypatch.setenv("TERM", term)
    write_script(root.parent / "script.yaml", {"a": ["Done."]})
    with on_terminal("run", "common", "Go.", *flags) as terminal:
        assert (terminal.rest().endswith("the tools are real\r\n"), terminal.ending()) == (True, ("Done.\n", 0))
