"""`options` and `configure` under `targets.RUNTIME`. `samples/` has each SDK's code."""

import re

from commonadk.conformance.kit.ledger import call, delegate
from commonadk.conformance.kit.models import MODELS
from commonadk.conformance.kit.requests import sampling, texts
from commonadk.conformance.kit.traces import events_of, tokens, tool_calls
from commonadk.events import LLMCall, TextDelta, ToolCall

from .crew import ADJUSTMENTS, RUNTIME, SAMPLE_OPTIONS, SAMPLE_TOOLS
from .outcomes import Lacking, checks

pytestmark = checks("sdk-options")

USAGE = {"usage": {"input": 10, "output": 5}}
PURPOSES = {
    "OPTIONS": "set its instructions",
    "set_temperature": "set its model's settings",
    "add_clock": "add a tool",
    "refuse_payments": "refuse a call",
    "guard_answer": "guard an answer",
    "add_stamp": "add a tool",
    "break_hook": "put a hook before a call",
    "redact_results": "change a result",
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


async def test_an_agent_with_options_runs_its_tools_and_is_counted(route, ledger):
    route.play(call("pay fee", "peek tax", say="Paying.", think="Pondering.") | USAGE, {"say": "${pay}"} | USAGE)
    result = adjusted(await route.run("Pay it.", role="adjusted"))
    assert (result.final_text, tokens(result.totals)) == ("paid fee", (20, 10))
    assert sorted(ledger.lines) == ["pay fee", "peek tax"]
    assert sorted(tool_calls(result)) == [("pay", "paid fee"), ("peek", "saw tax #1")]
    assert "You are adjusted." in route.requests[0].instructions
    assert "Pay it." in route.requests[0].prompt


async def test_an_agent_with_options_takes_and_makes_edges(fleet, model):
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


async def test_an_agent_with_options_waits_for_approval(fleet, model, ledger):
    model.play({"adjusted": [call("wire rent"), "${wire}"]})
    waiting = await fleet.run("Go.", agent="adjusted")
    assert ledger.lines == []
    result = adjusted(await fleet.runs.approve(waiting.run_id) if waiting.requests else waiting)
    assert (result.final_text, ledger.lines) == ("wired rent", ["wire rent"])


async def test_an_agent_with_options_goes_on_after_malformed_arguments(fleet, model):
    model.play({"adjusted": [{"call": {"pay": '{"what": '}}, "Sorry."]})
    result = adjusted(await fleet.run("Go.", agent="adjusted"))
    assert (result.final_text, events_of(result, ToolCall)[0].error is not None) == ("Sorry.", True)


async def test_a_guarded_agents_large_integers_arrive_whole(fleet, model):
    model.play({"guarded": [{"call": {"add": {"a": 2**70 + 1, "b": 2**53 + 1}}}, "${add}"]})
    assert adjusted(await fleet.run("Go.", agent="guarded")).final_text == str(2**70 + 2**53 + 2)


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


async def test_a_tool_that_configure_adds_runs_once_across_an_approval(fleet, model, ledger):
    needs_sample("add_stamp")
    model.play({"add_stamp": [call("stamp a"), call("wire rent", "stamp b"), "${stamp} and ${wire}"]})
    waiting = await fleet.run("Go.", agent="add_stamp")
    assert ledger.lines == ["stamp a", "stamp b"]
    result = (await fleet.runs.approve(waiting.run_id)).raise_for_status()
    assert (result.final_text, ledger.lines) == ("stamped b and wired rent", ["stamp a", "stamp b", "wire rent"])
    assert not any("waits for a person" in text for request in model.requests for text in texts(request.body))


@checks("sdk-tools")
async def test_the_sdks_own_tool_objects_are_journalled_and_held_for_approval(fleet, model, ledger):
    if not SAMPLE_TOOLS:
        raise Lacking("none is known" if RUNTIME.distribution else "it has no SDK")
    model.play({"equipped": [call("stamp a", "ship b"), "${stamp} and ${ship}"]})
    waiting = await fleet.run("Go.", agent="equipped")
    assert (ledger.lines, [request["tool"] for request in waiting.requests]) == (["stamp a"], ["ship"])
    result = (await fleet.runs.approve(waiting.run_id)).raise_for_status()
    assert (result.final_text, ledger.lines) == ("stamped a and shipped b", ["stamp a", "ship b"])
    assert tool_calls(result) == [("stamp", "stamped a"), ("ship", "shipped b")]


@checks("guardrails")
async def test_a_hook_that_raises_blocks_the_call(fleet, model, ledger):
    needs_sample("break_hook")
    model.play({"break_hook": [call("pay fee"), "${pay}"]})
    result = await fleet.run("Go.", agent="break_hook")
    assert ledger.lines == []
    assert "the policy is down" in (result.error or result.final_text)


@checks("guardrails")
async def test_text_that_is_guarded_is_not_streamed_or_kept(fleet, model):
    needs_sample("guard_answer")
    model.play({"guard_answer": [{"when": "code", "say": "It is 4711.", "repeat": True}, "Hello."]})
    events = [event async for event in fleet.stream("The code?", agent="guard_answer", session="g")]
    assert not re.search(r"(?<![\w.])4711\b", str(events))  # an id or a time may have those digits
    events = [event async for event in fleet.stream("Hi.", agent="guard_answer", session="g")]
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == "Hello."
    assert not any("4711" in text for text in texts(model.requests[-1].body))


@checks("guardrails")
async def test_a_result_is_handed_on_as_the_guardrail_left_it(fleet, model, ledger):
    needs_sample("redact_results")
    steps = [call("pay fee"), {"say": "Over to you.", "call": "transfer_to_far-helper"}]
    model.play({"redact_results": steps, "far-helper": ["${pay}"]})
    result = (await fleet.run("Go.", agent="redact_results")).raise_for_status()
    assert (result.final_text, ledger.lines) == ("paid ***", ["pay fee"])


@checks("guardrails")
async def test_a_result_is_guarded_also_when_its_call_has_waited_for_approval(route, ledger):
    needs_sample("redact_results")
    route.play(call("pay fee", "wire fee", say="Paying.") | USAGE, {"say": "${pay} and ${wire}"} | USAGE)
    waiting = await route.run("Go.", role="redact_results")
    result = (await route.fleet.runs.approve(waiting.run_id)).raise_for_status()
    assert (result.final_text, ledger.lines) == ("paid *** and wired ***", ["pay fee", "wire fee"])
    assert tool_calls(result) == [("pay", "paid ***"), ("wire", "wired ***")]
    assert (len(route.requests), tokens(result.totals)) == (2, (20, 10))


@checks("guardrails")
async def test_a_result_is_guarded_before_a_handoff_that_has_waited_with_it(fleet, model, ledger):
    needs_sample("redact_results")
    step = {"say": "Over to you.", "call": [{"wire": {"what": "fee"}}, "transfer_to_far-helper"]}
    model.play({"redact_results": [step], "far-helper": ["${wire}"]})
    waiting = await fleet.run("Go.", agent="redact_results")
    result = (await fleet.runs.approve(waiting.run_id)).raise_for_status()
    assert (result.agent, result.final_text, ledger.lines) == ("far-helper", "wired ***", ["wire fee"])


@checks("errors")
async def test_the_sdks_fallback_takes_over_from_a_model_that_fails(fleet, model, ledger):
    if "fall_back" not in ADJUSTMENTS:  # it has none, and a failure is the coordinator's alone
        model.play({"solo": [{"error": 500}]})
        assert "answered 500" in (await fleet.run("Go.", agent="solo")).error
        return
    model.play(
        {"fall_back": [{"error": 500, "repeat": True}], "backup": [call("pay fee") | USAGE, {"say": "${pay}"} | USAGE]}
    )
    result = (await fleet.run("Go.", agent="fall_back")).raise_for_status()
    assert (result.final_text, ledger.lines, tokens(result.totals)) == ("paid fee", ["pay fee"], (20, 10))
    assert [event.model.partition("/")[2] for event in events_of(result, LLMCall)] == ["backup", "backup"]
