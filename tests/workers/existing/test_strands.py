"""Strands' swarms, graphs and interrupts, beyond what the conformance suite covers."""

import pytest

from commonadk.conformance.kit.ledger import call
from commonadk.conformance.kit.traces import tool_calls

pytestmark = [pytest.mark.xdist_group("existing-strands"), pytest.mark.shared_fleet]

RUNTIME = "strands"
APP = """
import os
from pathlib import Path

from pydantic import BaseModel
from strands import Agent, tool
from strands.hooks import BeforeToolCallEvent
from strands.models.openai import OpenAIModel
from strands.multiagent import GraphBuilder, Swarm

@tool
def wire(what: str) -> str:
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        print("wire", what, file=ledger)
    return f"wired {what}"

def agent(name=None, *tools, **options):
    return Agent(name=name, model=OpenAIModel(model_id="gpt-4o"), tools=list(tools), **options)

@tool(context=True)
def paint(what: str, tool_context) -> str:
    wire("deposit")
    return f"{tool_context.interrupt('colour', reason='Which colour?')} {what}"

def check(event: BeforeToolCallEvent):
    if event.interrupt("check", reason=event.tool_use["input"]) != "GO":
        event.cancel_tool = "stopped"

bare = agent()
painter = agent(None, paint)
painters = Swarm([agent("one", paint)])
checked = agent("boss", agent("worker", wire, hooks=[check]).as_tool())
swarm = Swarm([agent("desk"), agent("payer", wire)])

builder = GraphBuilder()
builder.add_node(agent(None, wire), "first")
builder.add_node(agent(None, wire, hooks=[check]), "second")
builder.add_edge("first", "second")
graph = builder.build()

hidden = agent(None, wire)

@tool
def consult(what: str) -> str:
    return str(hidden(what))

def boss():
    return agent("boss", consult, wire)

class Order(BaseModel):
    code: str

typed = agent(None, structured_output_model=Order)
"""


@pytest.mark.parametrize("name", ["painter", "painters"])
async def test_a_tools_interrupt_is_a_question(fleet_of, ledger, name):
    async with fleet_of(name, {"a": [call("paint door"), "${paint}"]}) as fleet:
        waiting = await fleet.run("Go.")
        assert [each["question"] for each in waiting.requests] == ["Which colour?"], waiting.error
        result = (await fleet.runs.answer(waiting.run_id, "teal")).raise_for_status()
    assert (result.final_text.strip(), ledger.lines) == ("teal door", ["wire deposit"] * 2)  # as under Strands itself
    assert [text for name, text in tool_calls(result) if name == "paint"] == ["teal door"]


@pytest.mark.parametrize("name", ["checked", "graph"])
async def test_an_inner_hooks_interrupt_gets_a_persons_own_word(fleet_of, scripted_model, ledger, name):
    boss = [{"call": {"worker": {"input": "Do it."}}}, "${worker}"]
    async with fleet_of(name, {"a/boss": boss, "a/first": ["First."], "a": [call("wire rent"), "${wire}"]}) as fleet:
        waiting, other = await fleet.run("Go."), await fleet.run("Go.")
        assert [each["question"] for each in waiting.requests] == ['check: {"what": "rent"}'], waiting.error
        assert (await fleet.runs.answer(waiting.run_id, "GO")).raise_for_status().final_text.strip() == "wired rent"
        assert (await fleet.runs.deny(other.run_id)).status == "failed"
    assert ledger.lines == ["wire rent"]


async def test_a_swarm_hands_off_again_after_a_wait(fleet_of, scripted_model, ledger):
    desk = [{"call": {"handoff_to_agent": {"agent_name": "payer", "message": "Pay."}}}, "Passed on."]
    async with fleet_of("swarm", {"a/desk": desk, "a/payer": [call("wire x"), "${wire}"]}, approval=["wire"]) as fleet:
        result = (await fleet.runs.approve((await fleet.run("Go.")).run_id)).raise_for_status()
    assert (result.final_text, ledger.lines) == ("wired x", ["wire x"])
    assert [each.agent for each in scripted_model.requests].count("a/payer") == 2


async def test_an_agent_within_a_tool_has_its_sessions_conversation(fleet_of, scripted_model):
    boss = [call("consult ${prompt}"), call("wire x"), "Done."]
    async with fleet_of("boss", {"a/boss": boss, "a/consult": ["Heard."]}, approval=["wire"]) as fleet:
        for prompt, session in ("Ada", "s"), ("Bob", "t"), ("Cy", "s"):
            (await fleet.runs.approve((await fleet.run(prompt, session=session)).run_id)).raise_for_status()
    inner = [each.data for each in scripted_model.requests if each.agent != "a/boss"]
    assert [(b"Ada" in each, b"Bob" in each) for each in inner] == [(True, False), (False, True), (True, False)]


async def test_structured_output_is_the_answer(fleet_of):
    async with fleet_of("typed", {"a": [{"call": {"Order": {"code": "A1"}}}]}) as fleet:
        assert (await fleet.run("Go.")).raise_for_status().final_text == '{"code":"A1"}'


async def test_an_agent_without_tools_is_answered(fleet_of):
    async with fleet_of("bare", {"a": ["Hello."]}) as fleet:
        assert (await fleet.run("Go.")).raise_for_status().final_text == "Hello."
