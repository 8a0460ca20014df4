"""Kinds of ADK app, and traps, that the conformance suite's sample lacks."""

import pytest

from commonadk.conformance.kit.ledger import call
from commonadk.conformance.kit.traces import tool_calls

pytestmark = [pytest.mark.xdist_group("existing-google-adk"), pytest.mark.shared_fleet]

RUNTIME = "google-adk"
APP = """
import os, time
from pathlib import Path

from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.apps import App
from google.adk.events import Event, EventActions
from google.adk.plugins import BasePlugin
from google.adk.tools import AgentTool, FunctionTool
from google.genai import types

def agent(name, *tools, **more):
    return LlmAgent(name=name, model="gemini-2.5-flash", tools=list(tools), **more)

def wire(what: str):
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        print("wire", what, file=ledger)
    return f"wired {what}"

def ship(what: str, tool_context):
    if not tool_context.tool_confirmation:
        tool_context.request_confirmation(hint="How many?", payload={"count": 2})
        tool_context.actions.skip_summarization = True
        return {"status": "pending"}
    return wire(f"{tool_context.tool_confirmation.payload['count']} {what}")

def confirming():
    return agent("a", ship)

async def prepare(tool_context):
    tool_context.state["seen"].append("it")
    tool_context.state["temp:to"] = "Ada"
    await tool_context.save_artifact("bill", types.Part.from_bytes(data=b"\\xff rent", mime_type="image/png"))
    tool_context.actions.transfer_to_agent = "payer"
    return wire("deposit")

async def read(tool_context):
    return (await tool_context.load_artifact("bill")).inline_data.data[2:].decode()

def acting():
    return agent("a", prepare, sub_agents=[agent("payer", wire, read, instruction="Pay {temp:to?} {seen} {topic}.")])

def stop(tool_context):
    tool_context.actions.escalate = tool_context.actions.skip_summarization = True

class Counting(BaseAgent):
    async def _run_async_impl(self, ctx):
        yield Event(author=self.name, actions=EventActions(state_delta={"count": len(ctx.session.state["slow"])}))

def pipeline():
    both = ParallelAgent(name="both", sub_agents=[agent("slow", output_key="slow"), agent("fast")])
    loop = LoopAgent(name="loop", sub_agents=[agent("judge", stop)])
    return SequentialAgent(name="all", sub_agents=[both, loop, agent("payer", wire), Counting(name="counting")])

class Capping(BasePlugin):
    async def before_tool_callback(self, *, tool, tool_args, tool_context):
        return {"result": "too much"} if tool_args.get("what") == "fortune" else None

def capped():
    def shout(tool, args, tool_context):
        args["what"] = args["what"].upper()
    return App(name="capped", root_agent=agent("a", wire, before_tool_callback=shout), plugins=[Capping("cap")])

def unplugged():
    return agent("a", AgentTool(agent("inner", wire), include_plugins=False))

def add(what: str, tool_context):
    before = tool_context.state.get("all", "")
    time.sleep(0.1 * (what == "a"))
    tool_context.state["all"] = before + what

def adding():
    return agent("a", add)

def workflow():
    from google.adk import Workflow
    from google.adk.events import RequestInput

    def mail(node_input):
        wire("mail")
        return node_input
    def ask(node_input):
        yield RequestInput(message=f"Who gets {node_input}?")
    def order(node_input):
        return {"what": node_input}
    paying = FunctionTool(wire, require_confirmation=True)
    return Workflow(name="flow", edges=[("START", agent("writer"), mail, ask, order, paying)])

def single_turn():
    return agent("a", wire, sub_agents=[agent("inner", ship, mode="single_turn", output_key="said")])

def stumble(tool_context):
    tool_context.state["tries"] = tool_context.state.get("tries", 0) + 1
    raise ValueError("no luck")

def stumbling():
    return agent("a", stumble, wire, on_tool_error_callback=lambda **_: {"error": "sorry"})
"""


async def approved(fleet, waiting):
    assert [each["kind"] for each in waiting.requests] == ["approval"], waiting.error
    return await fleet.runs.approve(waiting.run_id, request=waiting.requests[0]["id"])


async def test_a_tool_that_asks_for_confirmation_itself_is_one_call(fleet_of, ledger):
    async with fleet_of("confirming", {"a": [call("ship boxes"), "${ship}"]}) as fleet:
        denied = await fleet.runs.deny((await fleet.run("Go.")).run_id)
        assert ("denied" in denied.final_text, ledger.lines) == (True, [])
        result = await approved(fleet, await fleet.run("Go."))
    assert (tool_calls(result), ledger.lines) == ([("ship", "wired 2 boxes")], ["wire 2 boxes"])


async def test_what_a_tool_did_through_its_context_outlasts_a_wait_and_the_turn(fleet_of, scripted_model, ledger):
    script = {"a/payer": [call("wire rent"), {"call": "read"}, "${read}"], "a": [{"call": "prepare"}]}
    async with fleet_of("acting", script, approval=["wire"], input={"seen": [], "topic": "${prompt}"}) as fleet:
        assert (await approved(fleet, await fleet.run("Bills", session="s"))).final_text == "rent"
        assert "Pay Ada ['it'] Bills." in scripted_model.requests[-1].instructions
        scripted_model.play({"a": [{"when": "Again", "call": "read"}, {"when": "Again", "say": "${read}"}]})
        assert (await fleet.run("Again", session="s")).final_text == "rent"
    assert "['it'] Again." in scripted_model.requests[-1].instructions
    assert ledger.lines == ["wire deposit", "wire rent"]


async def test_a_pipeline_goes_on_whichever_branch_was_first(fleet_of, scripted_model, ledger):
    script = {"a/slow": [{"say": "Slow.", "delay": 0.5}], "a/fast": ["Fast."], "a/judge": [{"call": "stop"}]}
    script["a/payer"] = [call("wire rent"), "Paid."]
    async with fleet_of("pipeline", script, approval=["wire"], output="count") as fleet:
        result = await approved(fleet, await fleet.run("Go."))
    assert (result.final_text, ledger.lines, len(scripted_model.requests)) == ("5", ["wire rent"], 5)


async def test_a_person_sees_what_plugins_and_callbacks_have_left_of_a_call(fleet_of, ledger):
    script = {"a": [call("wire fortune"), call("wire rent"), "Done."]}
    async with fleet_of("capped", script, approval=["wire"]) as fleet:
        waiting = await fleet.run("Go.")
        assert [each["arguments"] for each in waiting.requests] == [{"what": "RENT"}]
        assert (await approved(fleet, waiting)).final_text == "Done."
    assert ledger.lines == ["wire RENT"]


async def test_an_agent_that_takes_no_plugins_is_gated(fleet_of, ledger):
    script = {"a/inner": [call("wire rent"), "${wire}"], "a": [{"call": {"inner": {"request": "Pay."}}}, "${inner}"]}
    async with fleet_of("unplugged", script, approval=["wire"]) as fleet:
        assert (await approved(fleet, await fleet.run("Go."))).final_text == "wired rent"


async def test_sync_tools_run_in_order(fleet_of):
    async with fleet_of("adding", {"a": [call("add a", "add b"), "Done."]}, output="all") as fleet:
        assert (await fleet.run("Go.")).final_text == "ab"


async def test_a_workflow_goes_on_from_its_own_pauses(fleet_of, scripted_model, ledger):
    async with fleet_of("workflow", {"a": ["the rent"]}) as fleet:
        asking = await fleet.run("Go.")
        assert [each["question"] for each in asking.requests] == ["Who gets the rent?"], asking.error
        result = await approved(fleet, await fleet.runs.answer(asking.run_id, "Ada"))
    assert (result.final_text, ledger.lines) == ("wired Ada", ["wire mail", "wire Ada"])
    assert len(scripted_model.requests) == 1


async def test_a_single_turn_agent_pauses_and_its_state_outlasts_a_later_wait(fleet_of, ledger):
    script = {"a/inner": [call("ship boxes"), "Shipped."]}
    script["a"] = [{"call": {"inner": {"request": "Ship."}}}, call("wire rent"), "Done."]
    async with fleet_of("single_turn", script, approval=["wire"], output="said") as fleet:
        result = await approved(fleet, await approved(fleet, await fleet.run("Go.")))
    assert (result.final_text, ledger.lines) == ("Shipped.", ["wire 2 boxes", "wire rent"])


async def test_what_a_tool_wrote_before_it_raised_outlasts_a_wait(fleet_of):
    script = {"a": [{"call": "stumble"}, call("wire rent"), "Done."]}
    async with fleet_of("stumbling", script, approval=["wire"], output="tries") as fleet:
        assert (await approved(fleet, await fleet.run("Go."))).raise_for_status().final_text == "1"
