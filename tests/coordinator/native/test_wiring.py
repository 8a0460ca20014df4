"""`wiring: native`: islands run by the SDK's own runner, in a worker, with the fleet's events and limits."""

import asyncio

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.traces import events_of, tokens, tool_calls, transfers
from commonadk.conformance.kit.waiting import until
from commonadk.events import AgentFinished, AgentStarted, TextDelta
from support.native import delegate

USAGE = {"usage": {"input": 10, "output": 5}}
ADD = {"call": {"add": {"a": 3, "b": 4}}}


async def run(fleet, agent, **options):
    result = await fleet.run("Go on.", agent=agent, **options)
    started, finished = ([e.agent_name for e in events_of(result, kind)] for kind in (AgentStarted, AgentFinished))
    assert sorted(started) == sorted(finished)
    return result


def is_coarsened(fleet):
    return any("handoff to" in notice for notice in fleet.notices)


async def test_a_native_delegate_has_events_and_exact_usage(wired, script):
    script.play(
        {
            "boss": [delegate("a-helper") | USAGE, {"say": "Done."} | USAGE],
            "a-helper": [ADD | USAGE, {"say": "Seven."} | USAGE],
        }
    )
    result = (await run(wired, "boss")).raise_for_status()
    assert (result.final_text, result.agent) == ("Done.", "boss")
    assert transfers(result) == [("boss", "delegate", "a-helper")]
    assert [(name, text[:6]) for name, text in tool_calls(result)] == [("add", "7"), ("delegate_to_a-helper", "Seven.")]
    assert {name: tokens(own) for name, own in result.totals["per_agent"].items()} == {
        "boss": (20, 10),
        "a-helper": (20, 10),
    }


async def test_each_agents_text_is_streamed(wired, script, sdk):
    script.play({"boss": [delegate("a-helper"), "It is all done now."], "a-helper": ["Here is my answer."]})
    pieces = [event async for event in wired.stream("Go on.", agent="boss") if isinstance(event, TextDelta)]
    said = {name: "".join(e.text for e in pieces if e.agent_name == name) for name in ("a-helper", "boss")}
    assert said == {"a-helper": "Here is my answer.", "boss": "It is all done now."}
    streamed = {request.agent for request in script.requests if request.stream}
    assert streamed == {"boss", *["a-helper"] * (sdk != "google-adk")}  # its `AgentTool` turns streaming off


async def test_concurrent_runs_do_not_mix(wired, script):
    script.play(
        {"solo": [{"when": rf"Run {n}\b", "say": f"Is {n}.", "usage": {"input": n, "output": 1}} for n in (1, 2, 3)]}
    )
    results = await asyncio.gather(*(wired.run(f"Run {n}", agent="solo") for n in (1, 2, 3)))
    assert [(r.final_text, tokens(r.totals)) for r in results] == [(f"Is {n}.", (n, 1)) for n in (1, 2, 3)]


async def test_a_native_handoff_or_a_warning_that_it_returns(wired, script):
    script.play({"front": [{"call": "transfer_to_a-helper"}, "Back."], "a-helper": ["Mine."]})
    result = (await run(wired, "front")).raise_for_status()
    expected = ("Back.", "front", "delegate") if is_coarsened(wired) else ("Mine.", "a-helper", "handoff")
    assert (result.final_text, result.agent, transfers(result)[0][1]) == expected


async def test_an_inner_agent_delegates_across(wired, script):
    script.play({"deep": [delegate("asker"), "Done."], "asker": [delegate("far"), "Got it."], "far": ["From afar."]})
    result = (await run(wired, "deep")).raise_for_status()
    assert transfers(result) == [("deep", "delegate", "asker"), ("asker", "delegate", "far")]
    assert "From afar." in script.heard_by("asker")


async def test_a_crossing_handoff_ends_the_island(wired, script):
    script.play({"relay": [{"call": "transfer_to_giver"}], "giver": [{"call": "transfer_to_far"}], "far": ["Mine."]})
    result = (await run(wired, "relay")).raise_for_status()
    assert (result.final_text, result.agent) == ("Mine.", "far")
    assert [request.agent for request in script.requests] == ["relay", "giver", "far"]


async def test_a_delegate_that_hands_off_across_still_returns(wired, script):
    script.play(
        {
            "detour": [delegate("giver"), "${delegate_to_giver}"],
            "giver": [{"call": "transfer_to_far"}],
            "far": ["Mine."],
        }
    )
    result = (await run(wired, "detour")).raise_for_status()
    assert (result.final_text, result.agent) == ("Mine.", "detour")


async def test_a_session(wired, script, sdk):
    script.play({"solo": [ADD, "Seven."]})
    await run(wired, "solo", session="s")
    script.play({"solo": ["Welcome."]})
    assert (await wired.run("Thanks.", session="s")).final_text == "Welcome."
    assert all(text in script.heard_by("solo") for text in ("Go on.", "7", "Seven.", "Thanks."))


async def test_a_runaway_ends_at_the_limit(wired, script):
    script.play({"solo": [{"call": {"add": {"a": n, "b": 1}}} for n in range(40)]})
    assert "`max_model_calls` (30)" in (await run(wired, "solo")).error
    assert len(script.requests) == 30


@pytest.mark.parametrize(("a", "b", "kind"), [("ping", "pong", "transfer"), ("tick", "tock", "delegate")])
async def test_a_cycle_ends_at_a_limit_or_is_refused(wired, script, a, b, kind):
    def step(to):
        return (delegate(to) if kind == "delegate" else {"call": f"transfer_to_{to}"}) | {"repeat": True}

    script.play({a: [step(b)], b: [step(a)]})
    result = await run(wired, a)
    assert result.trace.final_event().error_type in ("LimitExceeded", "Unsupported")
    assert f"{a} -> {b}" in result.error or f"{b} -> {a}" in result.error


async def test_a_refused_key_fails_the_run(wired, script):
    script.play({"solo": [{"error": 401}]})
    assert "401" in (await run(wired, "solo")).error
    assert len(script.requests) <= 3


async def test_cancelling_stops_a_native_delegates_tool(wired, script, tmp_path):
    script.play({"boss": [delegate("a-helper")], "a-helper": [{"call": {"linger": {"folder": str(tmp_path)}}}]})
    running = asyncio.create_task(wired.run("Go on.", agent="boss"))
    await until((tmp_path / "started").exists)
    running.cancel()
    await until((tmp_path / "stopped").exists)
    assert len(script.requests) == 2


async def test_a_handoff_to_an_agent_without_tools(wired, script):
    script.play({"shy": [ADD, {"call": "transfer_to_mute"}, "Mine."], "mute": ["Mine."]})
    assert (await run(wired, "shy")).raise_for_status().final_text == "Mine."
    assert len(script.model.requests_of("mute")) == 1


async def test_a_script_by_agent_serves_an_island_whose_agents_share_a_model(wired, native_crew, script):
    script.play({"boss": [delegate("user"), "Heard ${delegate_to_user}"], "user": ["me."]})
    async with Fleet(native_crew, scripted=script.model) as fleet:
        result = await run(fleet, "boss", model="anthropic/claude-sonnet-4-5")
    assert result.raise_for_status().final_text == "Heard me."


async def test_a_reply_cut_by_max_tokens_is_counted(wired, script):
    script.play({"solo": [{"say": "Half", "finish": "length"} | USAGE]})
    assert tokens((await run(wired, "solo")).totals)[1] >= 5


async def test_a_failed_delegate_has_its_cause_in_the_trace(wired, script):
    script.play({"boss": [delegate("a-helper"), "Done."], "a-helper": [{"error": 400, "say": "Not today."}]})
    result = await run(wired, "boss")
    assert "Not today." in f"{tool_calls(result)} {result.error}"
