"""`plan` and `spawn`."""

import json

import pytest

from commonadk import ValidationError, load
from commonadk.conformance.kit.ledger import CLERK, call
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.traces import transfers

pytestmark = pytest.mark.xdist_group("builtins")

STEPS = [{"step": "Ask", "status": "done"}, {"step": "Build", "status": "pending"}]
SMALL = "anthropic/claude-haiku-4-5"


@pytest.fixture(scope="module")
def project(folder):
    parent = CLERK | {"builtins": ["spawn", "plan"], "spawn": {"models": [SMALL]}}
    agents = {"planner": {"builtins": ["plan"]}, "parent": parent, "next": {}}
    return write_project(folder / "common", agents, [("parent", "handoff", "next")], limits={"max_depth": 2})


def spawn(task="Help.", **more):
    return {"spawn": {"task": task, **more}}


async def test_a_plan_is_kept_with_its_session_and_streamed(attempt, fleet, model):
    await attempt("planner", {"plan": {"steps": [STEPS[0], {"step": "Build"}]}}, session="s")
    assert json.loads((await attempt("planner", "plan", session="s"))[0]) == STEPS
    assert await attempt("planner", "plan", session="other") == ["[]"]
    model.play({"planner": ["Hello."]})
    assert [event.steps async for event in fleet.stream("Hi.", session="s") if event.kind == "plan_updated"] == [STEPS]


async def test_a_child_has_only_what_it_is_given(fleet, model, ledger):
    wanted = spawn("Pay it.", instructions="Be brief.", tools=["pay"], model=SMALL)
    model.play({"parent": [call(wanted), "${spawn}"], "parent/spawn": [call("pay a", "burn b"), "${pay}; ${burn}"]})
    result = await fleet.run("A private matter.", agent="parent")
    assert result.final_text.startswith("paid a; Error: there is no tool `burn`")
    child = model.requests_of("parent/spawn")[0]
    assert (child.instructions, [each.text for each in child.messages]) == ("Be brief.", ["Pay it."])
    assert (list(child.tools), child.model, ledger.lines) == (["pay"], "claude-haiku-4-5", ["pay a"])
    assert (transfers(result), result.totals["llm_calls"]["count"]) == ([("parent", "spawn", "parent")], 4)


async def test_other_tools_and_models_are_refused(attempt):
    said = await attempt("parent", spawn(tools=["transfer_to_next"]), spawn(model="openai/o3"), spawn(tools=["plan"]))
    assert "`transfer_to_next` is no tool that you can give" in said[0]
    assert "the model `openai/o3` is not allowed" in said[1]
    assert "`plan` is no tool that you can give" in said[2]


async def test_a_child_needs_the_same_approvals(fleet, model, ledger):
    model.play({"parent": [call(spawn(tools=["wire"])), "${spawn}"], "parent/spawn": [call("wire a"), "${wire}"]})
    waiting = await fleet.run("Go.", agent="parent")
    assert ([request["tool"] for request in waiting.requests], ledger.lines) == (["wire"], [])
    assert (await fleet.runs.approve(waiting.run_id)).final_text == "wired a"


async def test_a_child_cannot_lend_more_than_it_has_and_is_under_the_runs_limits(fleet, model, told):
    model.play({"parent": [call(spawn(tools=["spawn"])), "."], "parent/spawn": [call(spawn(tools=["pay"])), "."]})
    await fleet.run("Go.", agent="parent")
    assert "`pay` is no tool that you can give" in told("parent/spawn")[0]
    model.play({name: [call(spawn(tools=["spawn"]))] for name in ("parent", "parent/spawn")})
    assert "max_depth" in (await fleet.run("Go.", agent="parent")).error


@pytest.mark.parametrize(
    ("agent", "said"),
    [
        ({"builtins": ["plans"]}, "did you mean `plan`"),
        ({"spawn": {"models": [SMALL]}}, "`spawn:` does nothing unless `builtins:` lists `spawn`"),
        ({"builtins": ["spawn"], "spawn": {"models": ["tiny"]}}, "tiny"),
        ({"builtins": ["plan"], "code": 'def plan() -> str:\n    "Plan."'}, "`plan` is under `tools:` too; rename"),
        ({"builtins": ["execute"], "approval": ["execute"], "unattended": ["execute"]}, "keep one"),
        ({"compaction": {"after_tokens": 1000, "keep_tokens": 900}}, "half of `after_tokens` at most"),
    ],
)
def test_settings_that_cannot_work_fail_validation(tmp_path, agent, said):
    with pytest.raises(ValidationError, match=said):
        load(write_project(tmp_path, {"a": agent}))
