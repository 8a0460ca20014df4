"""An edge means the same whichever SDK is at its other end."""

import itertools
from itertools import groupby

import pytest

import commonadk
from commonadk.conformance.kit.models import MODELS
from commonadk.conformance.kit.traces import events_of, tokens, tool_calls, transfers
from commonadk.events import AgentFinished, AgentStarted, TextDelta, ToolCall

from .crew import AWKWARD_NAMES, NATIVE, PROVIDERS, RUNTIME, runs_calls_serially
from .outcomes import Lacking, OwnWay, checks

pytestmark = checks("handoff")

each_way = pytest.mark.parametrize(
    ("lead", "helper"),
    [("lead", "far-helper"), ("far-lead", "helper"), ("lead", "helper")],
    ids=["out", "in", "within"],
)
ADD = {"add": {"a": 3, "b": 4}}
USAGE = {"usage": {"input": 10, "output": 5}}


def delegate(to, message="Help."):
    return {f"delegate_to_{to}": {"message": message}}


@each_way
@checks("delegate")
async def test_delegate(fleet, model, lead, helper):
    model.play(
        {
            lead: [{"call": delegate(helper, "Add 3 and 4.")}, f"I hear: ${{delegate_to_{helper}}}"],
            helper: [{"call": ADD}, "It is ${add}."],
        }
    )
    result = await fleet.run("Ask for a sum.", agent=lead)
    assert (result.final_text, result.agent) == ("I hear: It is 7.", lead)
    first = model.requests_of(helper)[0]
    assert f"You are {helper}." in first.instructions
    assert [message.text for message in first.messages] == ["Add 3 and 4."]
    assert transfers(result) == [(lead, "delegate", helper)]
    assert tool_calls(result) == [("add", "7"), (f"delegate_to_{helper}", "It is 7.")]


@each_way
async def test_handoff(fleet, model, lead, helper):
    model.play(
        {
            lead: [{"call": "secret_code"}, {"call": f"transfer_to_{helper}"}],
            helper: [{"call": ADD}, "${prompt} ${secret_code} ${add}"],
        }
    )
    result = await fleet.run("What is the code?", agent=lead)
    assert (result.final_text, result.agent) == ("What is the code? CODE-4711 7", helper)
    assert [request.agent for request in model.requests] == [lead, lead, helper, helper]
    assert f"You are {helper}." in model.requests[2].instructions
    assert transfers(result) == [(lead, "handoff", helper)]


@pytest.mark.parametrize("order", [1, -1], ids=["call first", "handoff first"])
async def test_a_call_beside_a_handoff_runs_once(route, fleet, model, order):
    lead, helper = "giver", "solo"
    model.play({lead: [{"call": [ADD, f"transfer_to_{helper}"][::order]}], helper: ["${add}"]})
    result = await fleet.run("Go.", agent=lead, model=MODELS[route.provider])
    assert result.final_text == "7"
    assert [request.agent for request in model.requests] == [lead, helper]
    assert sorted(name for name, _ in tool_calls(result)) == ["add", f"transfer_to_{helper}"]


async def test_an_agent_without_tools_can_be_handed_a_history_with_calls(route, fleet, model):
    lead, bare = "giver", "bare"
    model.play({lead: [{"call": ADD}, {"call": f"transfer_to_{bare}"}], bare: ["${add}"]})
    assert (await fleet.run("Go.", agent=lead, model=MODELS[route.provider])).final_text == "7"


@pytest.mark.parametrize(("first", "second"), [p for p in itertools.permutations(NATIVE, 2) if {*p} & {*PROVIDERS}])
async def test_a_handoff_between_providers(fleet, model, first, second):
    source, destination = f"on-{first}", f"on-{second}"
    model.play(
        {
            source: [{"say": "Looking.", "call": [ADD, "secret_code"]}, {"call": f"transfer_to_{destination}"}],
            destination: [{"call": {"add": {"a": "${add}", "b": 1}}}, "${secret_code} ${add}"],
        }
    )
    assert (await fleet.run("Go.", agent=source)).raise_for_status().final_text == "CODE-4711 8"
    assert model.requests[-1].model == MODELS[second].partition("/")[2]


async def test_of_two_handoffs_the_first_wins(fleet, model):
    lead, first, second = "lead", "far-helper", "helper"
    model.play({lead: [{"call": [f"transfer_to_{first}", f"transfer_to_{second}"]}], first: ["Mine."]})
    result = await fleet.run("Go.", agent=lead)
    assert (result.final_text, result.agent) == ("Mine.", first)
    [dropped] = [event for event in events_of(result, ToolCall) if event.error]
    assert dropped.tool_name == f"transfer_to_{second}"
    assert dropped.error.startswith("dropped")


async def test_a_handoff_beside_an_unknown_tool_still_ends_the_turn(fleet, model):
    lead, helper = "lead", "helper"
    model.play({lead: [{"call": ["nonsense", f"transfer_to_{helper}"]}], helper: ["Mine."]})
    assert (await fleet.run("Go.", agent=lead)).final_text == "Mine."


@pytest.mark.parametrize("text", ["No need.", ""])
async def test_an_agent_with_edges_may_simply_answer(fleet, model, text):
    model.play({"lead": [text]})
    result = await fleet.run("Go.", agent="lead")
    assert (result.status, result.final_text, len(model.requests)) == ("finished", text, 1)


@checks("delegate")
async def test_delegations_in_one_reply_run_at_once(fleet, model):
    lead, helper = "lead", "far-helper"
    size = 8 if RUNTIME.name == "crewai" else 10
    is_serial = await runs_calls_serially(fleet)
    meeting = {"call": {"meet": {"place": "delegations", "size": 1 if is_serial else size}}}
    model.play(
        {lead: [{"call": [delegate(helper, f"No. {n}") for n in range(size)]}, "."], helper: [meeting, "${prompt}"]}
    )
    await fleet.run("Go.", agent=lead)
    assert [call.result for call in model.requests[-1].calls] == [f"No. {n}" for n in range(size)]
    if is_serial:
        raise Lacking("it runs a reply's calls one at a time")
    if size < 10:
        raise OwnWay(f"it runs at most {size} calls at once")


@checks("delegate")
async def test_a_delegate_that_hands_off_returns_the_last_answer(fleet, model):
    lead, helper, last = "lead", "helper", "far-lead"
    model.play(
        {
            lead: [{"call": delegate(helper)}, f"Got ${{delegate_to_{helper}}}"],
            helper: [{"call": f"transfer_to_{last}"}],
            last: ["the last word on ${prompt}"],
        }
    )
    result = await fleet.run("Go.", agent=lead)
    assert (result.final_text, result.agent) == ("Got the last word on Help.", lead)


@checks("delegate")
async def test_a_delegates_failure_is_a_result_and_stays_in_the_trace(fleet, model):
    lead, helper = "lead", "far-helper"
    model.play(
        {lead: [{"call": delegate(helper)}, f"${{delegate_to_{helper}}}"], helper: [{"error": 400, "say": "No!"}]}
    )
    result = await fleet.run("Go.", agent=lead)
    assert result.final_text.startswith(f"Error: agent {helper} (mock): {MODELS['openai']} answered 400")
    assert "No!" in events_of(result, ToolCall)[0].error
    assert result.totals["tool_calls"] == {"count": 1, "errors": 1}


@pytest.mark.parametrize(("kind", "limit"), [("handoff", "max_handoffs"), ("delegate", "max_depth")])
@pytest.mark.parametrize("b", ["helper", "far-helper"], ids=["one worker", "two workers"])
@checks("delegate")
async def test_a_runaway_ends_with_its_path(fleet, model, b, kind, limit):
    a = "lead"
    call = delegate if kind == "delegate" else "transfer_to_{}".format
    model.play({a: [{"call": call(b), "repeat": True}], b: [{"call": call(a), "repeat": True}]})
    result = await fleet.run("Go.", agent=a)
    assert result.status == "failed"
    assert f"`{limit}`" in result.error
    assert f"{a} -> {b} -> {a} -> {b}" in result.error
    assert len(events_of(result, AgentStarted)) == len(events_of(result, AgentFinished)) == len(model.requests)
    assert result.trace.events[-1].kind == "run_error"


@checks("usage")
async def test_usage_is_counted_for_each_agent(fleet, model):
    lead, helper = "lead", "far-helper"
    model.play({lead: [{"call": delegate(helper)} | USAGE, {"say": "Done."} | USAGE], helper: [{"say": "Hi."} | USAGE]})
    totals = (await fleet.run("Go.", agent=lead)).totals
    assert tokens(totals) == (30, 15)
    assert {agent: tokens(own) for agent, own in totals["per_agent"].items()} == {lead: (20, 10), helper: (10, 5)}


@checks("delegate")
async def test_a_delegates_text_is_streamed_but_not_stored(fleet, model):
    lead, helper = "far-lead", "helper"
    model.play({lead: [{"call": delegate(helper)}, "All done."], helper: ["On it."]})
    events = [event async for event in fleet.stream("Go.", agent=lead)]
    deltas = [(event.agent_name, event.text) for event in events if isinstance(event, TextDelta)]
    said = [(agent, "".join(text for _, text in pieces)) for agent, pieces in groupby(deltas, lambda delta: delta[0])]
    assert said == [(helper, "On it."), (lead, "All done.")]
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    stored = (await fleet.run("Go.", agent=lead)).trace.events
    assert [event.kind for event in stored] == [event.kind for event in events if event.is_stored]


@checks("sessions")
async def test_the_next_message_goes_to_whoever_answered_last(fleet, model):
    lead, helper = "lead", "far-helper"
    model.play({lead: [{"call": f"transfer_to_{helper}"}], helper: ["Heard ${prompt}"]})
    await fleet.run("one", agent=lead, session="last")
    result = await fleet.run("two", session="last")
    assert (result.agent, result.final_text) == (helper, "Heard two")
    assert [message.text for message in model.requests[-1].messages] == ["one", "", "Heard one", "two"]


@checks("delegate")
async def test_awkward_names_get_distinct_tools_and_stay_the_users_own_in_events(fleet, model):
    namer = "namer"
    model.play({namer: ["."]})
    await fleet.run("Go.", agent=namer)
    tools = model.requests[0].tools  # an SDK may sort them
    offered = [name for name in tools if "delegate_to_" in name]
    calls = [{name: {"message": "Who?"}} for name in offered]
    model.play({namer: [{"call": calls}, "."], **{name: [name] for name in AWKWARD_NAMES}})
    result = await fleet.run("Go.", agent=namer)
    assert sorted(call.result for call in model.requests[-1].calls) == sorted(AWKWARD_NAMES)
    assert all(call.result in tools[call.name]["description"] for call in model.requests[-1].calls)
    assert sorted(tool_calls(result)) == sorted((f"delegate_to_{name}", name) for name in AWKWARD_NAMES)


@checks("native-objects")
async def test_native_wiring_builds_the_sdks_own_graph(crew, model):
    project, notices = commonadk.load(crew), []
    project.config.wiring = "native"
    model.play({"boss": [{"call": delegate("tuned")}, "Done."], "tuned": ["Hi."]})
    async with commonadk.Fleet(project, scripted=model, on_notice=notices.append) as fleet:
        result = (await fleet.run("Go.", agent="boss")).raise_for_status()
    assert (result.final_text, transfers(result)) == ("Done.", [("boss", "delegate", "tuned")])
    assert any("not wired natively" in notice for notice in notices) == (not RUNTIME.builds_graphs)
    if not RUNTIME.builds_graphs:
        raise Lacking("`build()` refuses it, and `wiring: native` is brokered")
