"""The native escape hatch: `options` and `configure` under `targets.RUNTIME`. `samples/` has each SDK's code."""

from commonadk.events import ToolCall

from ..kit.ledger import call, delegate
from ..kit.models import MODELS
from ..kit.requests import sampling
from ..kit.traces import events_of, tokens, tool_calls
from .crew import ADJUSTMENTS, RUNTIME, SAMPLE_OPTIONS
from .outcomes import Lacking, checks

pytestmark = checks("sdk-options")

USAGE = {"usage": {"input": 10, "output": 5}}
PURPOSES = {
    "OPTIONS": "set its instructions",
    "set_temperature": "set its model's settings",
    "add_clock": "add a tool",
    "refuse_payments": "refuse a call",
    "guard_answer": "guard an answer",
}


def adjusted(result):
    """Only a runtime without an SDK may refuse options, and then it has to say so."""
    if RUNTIME.distribution is None:
        assert "takes no `options`" in result.error
        raise Lacking("it has no SDK")
    return result.raise_for_status()


def needs_sample(name):
    if name not in (*ADJUSTMENTS, *["OPTIONS"] * bool(SAMPLE_OPTIONS)):
        raise Lacking(f"no way is known to {PURPOSES[name]}" if RUNTIME.distribution else "it has no SDK")


async def test_an_adjusted_agent_runs_its_tools_and_is_counted(route, ledger):
    route.play(call("pay fee", "peek tax", say="Paying.", think="Pondering.") | USAGE, {"say": "${pay}"} | USAGE)
    result = adjusted(await route.run("Pay it.", role="adjusted"))
    assert (result.final_text, tokens(result.totals)) == ("paid fee", (20, 10))
    assert sorted(ledger.lines) == ["pay fee", "peek tax"]
    assert sorted(tool_calls(result)) == [("pay", "paid fee"), ("peek", "saw tax #1")]
    assert "You are adjusted." in route.requests[0].instructions
    assert "Pay it." in route.requests[0].prompt


async def test_an_adjusted_agent_takes_and_makes_edges(fleet, model):
    model.play(
        {
            "giver": [{"call": "secret_code"}, {"call": "transfer_to_adjusted"}],
            "adjusted": [call(delegate("far-clerk", "Hi.")), {"call": "transfer_to_far-clerk"}],
            "far-clerk": [{"when": "Hi", "say": "Hello."}, "${secret_code} ${delegate_to_far-clerk}"],
        }
    )
    result = adjusted(await fleet.run("Go.", agent="giver"))
    assert (result.agent, result.final_text) == ("far-clerk", "CODE-4711 Hello.")
    assert model.requests_of("adjusted")[0].calls[0].result == "CODE-4711"


async def test_an_adjusted_agent_waits_for_approval(fleet, model, ledger):
    model.play({"adjusted": [call("wire rent"), "${wire}"]})
    waiting = await fleet.run("Go.", agent="adjusted")
    assert ledger.lines == []
    result = adjusted(await fleet.runs.approve(waiting.run_id) if waiting.requests else waiting)
    assert (result.final_text, ledger.lines) == ("wired rent", ["wire rent"])


async def test_an_adjusted_agent_goes_on_after_malformed_arguments(fleet, model):
    model.play({"adjusted": [{"call": {"pay": '{"what": '}}, "Sorry."]})
    result = adjusted(await fleet.run("Go.", agent="adjusted"))
    assert (result.final_text, events_of(result, ToolCall)[0].error is not None) == ("Sorry.", True)


async def test_an_option_that_the_sdk_lacks_is_an_error(fleet, model):
    model.play({"misadjusted": ["Done."]})
    result = await fleet.run("Go.", agent="misadjusted")
    if RUNTIME.distribution is None:
        adjusted(result)
    assert (result.status, model.requests) == ("failed", [])
    assert "no_such_option" in result.error


async def test_options_reach_the_sdks_agent(fleet, model):
    needs_sample("OPTIONS")
    model.play({"optioned": ["Oui."]})
    assert (await fleet.run("Go.", agent="optioned")).raise_for_status().final_text == "Oui."
    assert "Speak French." in model.requests[0].instructions


async def test_the_sdks_model_settings_reach_the_provider(route):
    needs_sample("set_temperature")
    await route.answer("Done.", role="set_temperature")
    assert sampling(route.requests[0])["temperature"] == 0.125
    assert route.requests[0].model == MODELS[route.provider].partition("/")[2]


async def test_the_sdk_runs_a_tool_of_its_own(fleet, model):
    needs_sample("add_clock")
    model.play({"add_clock": [{"call": "clock"}, "It is ${clock}."]})
    result = (await fleet.run("Go.", agent="add_clock")).raise_for_status()
    assert "noon" in result.final_text
    assert [name.endswith("clock") for name, _ in tool_calls(result)] == [True]


@checks("guardrails")
async def test_a_call_that_the_sdk_refuses_never_runs(fleet, model, ledger):
    needs_sample("refuse_payments")
    model.play({"refuse_payments": [call("pay fee", "wire rent", "peek tax"), "${pay} | ${wire}"]})
    result = (await fleet.run("Go.", agent="refuse_payments")).raise_for_status()
    assert result.final_text.count("refused by policy") == 2
    assert ledger.lines == ["peek tax"]


@checks("guardrails")
async def test_an_answer_that_the_sdk_guards_is_not_the_runs(fleet, model):
    needs_sample("guard_answer")
    model.play({"guard_answer": [{"when": "code", "say": "It is 4711.", "repeat": True}, "Hello."]})
    assert (await fleet.run("Hi.", agent="guard_answer")).raise_for_status().final_text == "Hello."
    assert "4711" not in ((await fleet.run("The code?", agent="guard_answer")).final_text or "")
    assert len(model.requests) > 1
