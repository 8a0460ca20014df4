"""`compare`, and what `validate --target` foresees."""

import pytest

from commonadk.conformance.kit.ledger import CLERK, call, delegate
from commonadk.conformance.kit.projects import write, write_project, write_script
from commonadk.evals.sides import differences
from support.commands import commonadk, fleet_up, json_of

CODE = '''
import importlib.util

def look() -> str:
    """Tell whether AutoGen is here."""
    return "\\x1b[2J" + ("with" if importlib.util.find_spec("autogen_core") else "without")
'''


@pytest.fixture
def arguments(root, tmp_path):
    write_project(
        root, {"a": {"runtime": "crewai"}, "b": {"code": CODE, "idempotent": ["look"]}}, [("a", "delegate", "b")]
    )
    usage = {"usage": {"input": 1000, "output": 100}}
    steps = {"a": [{"call": delegate("b")}, "${delegate_to_b}"], "b": [{"call": "look"}, "It is ${look}."]}
    steps = {agent: [first | usage, {"say": last} | usage] for agent, (first, last) in steps.items()}
    return "compare", root, "Go.", "--scripted", write_script(tmp_path / "script.yaml", steps)


def test_the_whole_crew_runs_on_each_target(arguments):
    found = json_of(*arguments, "--target", "mock", "--target", "autogen@0.7.5")
    mock, autogen = found["runs"]
    assert (mock["final_text"], autogen["final_text"]) == ("It is \x1b[2Jwithout.", "It is \x1b[2Jwith.")
    assert (mock["sdk_version"], autogen["sdk_version"]) == (None, "0.7.5")
    assert [call["tool"] for call in mock["tool_calls"]] == ["look", "delegate_to_b"]
    assert (mock["totals"]["llm_calls"]["total_tokens"], mock["seconds"] > 0) == (4400, True)
    assert found["differences"] == ["final_text", "tool_calls", "requests"]


def test_the_table_marks_differences_and_a_target_that_cannot_run_spoils_no_other(arguments, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    shown = commonadk(*arguments, "--target", "claude", "--target", "mock", status=1).stdout
    rows = {line[2:15].strip(): line for line in shown.splitlines()}
    assert rows["status"].split() == ["*", "status", "failed", "finished"]
    assert "claude cannot use `openai/gpt-4o`" in rows["error"]
    assert rows["answer"].endswith("It is \\x1b[2Jwithout.")
    assert rows["tokens in"].split()[-2:] == ["-", "4,000"]
    assert "\x1b" not in shown


def test_equal_runs_are_said_to_be(arguments):
    shown = commonadk(*arguments, "--target", "mock", "--target", "mock").stdout
    assert ("*" in shown, shown.splitlines()[-1]) == (False, "They differ only in time.")


def test_targets_that_cannot_start_are_not_called_alike(arguments):
    shown = commonadk(*arguments, "--target", "claude", "--target", "claude", status=1).stdout
    assert shown.splitlines()[-1] == "None could start, so nothing was compared."


@pytest.mark.parametrize(("flags", "payments"), [([], 1), (["--real-tools"], 2)])
def test_a_pin_moves_no_agent_and_cases_pay_once_unless_asked(root, ledger, tmp_path, flags, payments):
    write_project(root, {"a": CLERK})
    script = write_script(tmp_path / "script.yaml", {"a": [call("pay ${prompt}"), call("wire x"), "${pay}"]})
    turns = [{"prompt": name, "decisions": "deny"} for name in "ab"]
    cases = write(tmp_path / "cases.yaml", {"cases": [{"name": "two", "turns": turns}]})
    found = json_of(
        "compare", root, "--cases", cases, "--pin", "httpx>=0.1", "--scripted", script, "--fail-on-diff", *flags
    )
    assert [(case["name"], case["differences"]) for case in found["cases"]] == [
        ("two, turn 1", []),
        ("two, turn 2", []),
    ]
    assert [(run["target"], run["final_text"]) for run in found["cases"][1]["runs"]] == [
        ("as it is", "paid b"),
        ("httpx>=0.1", "paid b"),
    ]
    assert ledger.lines == ["pay a", "pay b"] * payments


def test_of_runs_that_wait_only_the_first_can_be_approved(root, ledger, tmp_path):
    write_project(root, {"a": CLERK})
    script = write_script(tmp_path / "script.yaml", {"a": [call("wire x"), "Done."]})
    first, second = json_of("compare", root, "Go.", "--target=mock", "--target=mock", "--scripted", script, status=3)[
        "runs"
    ]
    assert "its status is cancelled" in commonadk("runs", "approve", root, second["run_id"], status=1).stderr
    commonadk("runs", "approve", root, first["run_id"])
    assert ledger.lines == ["wire x"]


def test_a_difference_deep_in_a_result_is_found_and_a_fleets_pins_are_not_taken(root, tmp_path):
    code = 'import random\ndef big() -> str:\n    "Tell."\n    return "x" * 5000 + str(random.random())'
    write_project(root, {"a": {"code": code, "idempotent": ["big"]}})
    script = write_script(tmp_path / "script.yaml", {"a": [{"call": "big"}, "Done."]})
    with fleet_up(root, "--scripted", script, "--pin", "httpx>=0.1"):
        found = json_of("compare", root, "Go.", "--target=mock", "--target=mock")
        assert found["differences"] == ["tool_calls", "requests"]
        assert len(json_of("status", root)["workers"]) == 2


@pytest.mark.parametrize(
    ("targets", "said"),
    [(["mock"], "at least twice"), (["mock", "opnai"], "did you mean `openai`?"), (["mock", "openai==?"], "not a req")],
)
def test_nothing_runs_unless_every_target_is_sound(arguments, root, targets, said):
    assert said in commonadk(*arguments, *(f"--target={name}" for name in targets), status=1).stderr
    assert not (root / ".commonadk").exists()


def test_the_order_of_calls_and_the_layout_of_json_are_no_difference():
    def side(text, *tools):
        usage = dict.fromkeys(("count", "prompt_tokens", "completion_tokens", "cost_usd"), 1)
        calls = [{"agent": "a", "tool": tool, "arguments": {}} for tool in tools]
        ending = {"status": "finished", "error": None, "agent": "a", "final_text": text, "output": [1]}
        return ending | {"totals": {"llm_calls": usage}, "tool_calls": calls}

    assert differences([side("[1]", "x", "y"), side("[ 1 ]", "y", "x")]) == []
    assert differences([side("[1]", "x", "y"), side("[1]", "y", "x", "x")]) == ["tool_calls"]


def test_validate_lists_all_that_a_target_would_lose(root):
    guarded = {"targets": {"openai": {"options": {"tool_use_behavior": "stop_on_first_tool"}}}}
    agents = {
        "far": {"model": "groq/llama"},
        "farther": {"model": "mistral/large"},
        "guarded": guarded,
        "pinned": {
            "requires": {"packages": ["openai-agents>=0.1", "cadk-unheard-of"]},
            "targets": {"openai": {"model_params": {"store": False}}},
        },
        "moved": {"runtime": "strands", "targets": guarded["targets"] | {"strands": {"options": {}}}},
        "tuned": {"model_params": {"top_k": 3}},
        "settled": {"runtime": "langgraph", "model": "groq/llama"},
    }
    write_project(root, agents, targets=["openai"], wiring="native")
    said = commonadk("validate", root, "--target", "strands", status=1).stderr
    warnings, errors = said.split("3 problems found:")
    assert all(f"agent {name}: strands cannot use" in errors for name in ("far", "farther"))
    assert "agent guarded: strands would go without the `options` under `targets.openai`" in errors
    for expected in (
        "agent pinned: strands goes without the `model_params` under `targets.openai`",
        "agent pinned: openai-agents>=0.1 belongs to its usual SDK",
        "whether cadk-unheard-of can be installed on strands is not known yet",
        "agent tuned: openai/gpt-4o on strands takes no `top_k`",
        "agent tuned: not wired natively on strands, as strands has no native objects",
        "(if moved from its `runtime: langgraph`)",
    ):
        assert expected in warnings
