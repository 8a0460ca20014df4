"""`targets.RUNTIME` in files. What it does on each SDK is part of the conformance suite."""

import pytest

import commonadk
from commonadk.conformance.kit.ledger import CLERK, call
from commonadk.conformance.kit.projects import write, write_project

HOOKS = """
import helper

async def adjust(options):
    return options | {"system_message": helper.WORDS}

def stop(options):
    options["max_tool_iterations"] = 1
"""


def agent(**settings):
    return CLERK | {"files": {"hooks.py": HOOKS, "helper.py": "WORDS = 'One.'"}, "targets": {"autogen": settings}}


async def test_a_function_adjusts_the_options_in_the_worker_and_is_reloaded(root, scripted_model, ledger):
    agents = {
        "a": agent(options={"system_message": "No."}, configure="hooks.py:adjust"),
        "b": agent(configure="hooks:stop"),
    }
    write_project(root, agents, targets=["autogen"])
    scripted_model.play({"a": ["Done."], "b": [call("pay fee")]})
    async with commonadk.Fleet(root, scripted=scripted_model) as fleet:
        await fleet.run("Go.")
        assert (await fleet.run("Go.", agent="b")).final_text == "paid fee"  # the SDK's answer, which no model wrote
        write(root / "a/helper.py", "WORDS = 'Another.'")
        await fleet.run("Go.")
    assert [request.instructions for request in scripted_model.requests_of("a")] == ["One.", "Another."]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"configure": "hooks:adjsut"}, "hooks.py has no `def adjsut`; did you mean `adjust`?"),
        ({"configure": "adjust"}, "tools.py has no `def adjust`"),
        ({"configure": "gone:adjust"}, "gone.py: this file is missing"),
        ({"configure": "../hooks:adjust"}, "must be `FUNCTION` of tools.py, or `FILE:FUNCTION`"),
        ({"options": ["a"]}, "must be `key: value` pairs"),
        ({"model": 4}, "must be a model's name"),
    ],
)
def test_a_wrong_setting_is_found_without_running(root, settings, said):
    with pytest.raises(commonadk.ValidationError) as raised:
        commonadk.load(write_project(root, {"a": agent(**settings)}))
    assert said in str(raised.value)


def test_an_option_outside_options_is_warned_about(root):
    with pytest.warns(UserWarning, match="an option of the SDK's agent goes under `options:`"):
        commonadk.load(write_project(root, {"a": agent(reflect_on_tool_use=True)}))


@pytest.mark.parametrize("own", [{}, {"mock": None}, {"mock": {"model": "openai/other"}}])
async def test_an_agent_is_refused_where_it_would_go_without_a_guardrail(root, scripted_model, ledger, own):
    scripted_model.play({"a": ["Done."]})
    guarded = agent(configure="hooks:stop")
    guarded["targets"] |= own
    async with commonadk.Fleet(write_project(root, {"a": guarded}), scripted=scripted_model) as fleet:
        with pytest.raises(commonadk.CommonADKError, match="mock would go without the `configure` under"):
            await fleet.run("Go.")
        guarded["targets"]["mock"] = {"options": {}}
        write_project(root, {"a": guarded})
        assert (await fleet.run("Go.")).final_text == "Done."
