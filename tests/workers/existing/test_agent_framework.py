"""What an existing agent of Microsoft's Agent Framework can be and do, beyond the conformance suite's app."""

import pytest

from commonadk.conformance.kit.ledger import call
from commonadk.conformance.kit.traces import events_of, tool_calls
from commonadk.events import ToolCall

pytestmark = [pytest.mark.xdist_group("existing-agent-framework"), pytest.mark.shared_fleet]

RUNTIME = "agent-framework"
APP = """
import os

from agent_framework import Agent, AgentExecutorResponse, ContextProvider, WorkflowBuilder, WorkflowContext
from agent_framework import executor, function_middleware, tool
from agent_framework.openai import OpenAIChatClient

def effect(line):
    with open(os.environ["LEDGER"], "a") as ledger:
        print(line, file=ledger)
    return line

def pay(what: str) -> str:
    return effect(f"pay {what}")

def wire(what: str) -> str:
    return effect(f"wire {what}")

@tool(approval_mode="always_require")
def spend(what: str, times: int = 1) -> str:
    return effect(f"spend {what}")

def make(name="clerk", **options):
    return Agent(client=OpenAIChatClient(model="gpt-5-mini"), name=name, tools=[pay, wire, spend], **options)

def make_workflow():
    @executor
    async def relay(said: AgentExecutorResponse, ctx: WorkflowContext[str]) -> None:
        await ctx.send_message(said.agent_response.text)
    first, second = make("first"), make("second")
    return WorkflowBuilder(start_executor=first, output_from=[second]).add_chain([first, relay, second]).build()

workflow = make_workflow()

class Todos(ContextProvider):
    async def before_run(self, *, context, state, **_):
        def add(what: str) -> str:
            state.setdefault("todos", []).append(what)
            return ",".join(state["todos"])
        context.extend_tools(self.source_id, [tool(add)])

@function_middleware
async def shout(context, call_next):
    await call_next()
    context.result = context.result[0].text.upper()

provided = make(context_providers=[Todos("todos")], middleware=[shout])
"""


async def test_a_workflow_waits_for_either_kind_of_approval(fleet_of, scripted_model, ledger):
    first = [call("pay fee"), call("wire rent"), "Over to you."]
    scripted_model.play({"a/first": first, "a/second": [call("spend tax"), "${spend}"]})
    async with fleet_of("make_workflow", approval=["wire"]) as fleet:
        result = await fleet.run("Go.", session="s")
        for tool in "wire", "spend":
            assert [each["tool"] for each in result.requests] == [tool], result.error
            result = await fleet.runs.approve(result.run_id, request=result.requests[0]["id"])
        assert len(scripted_model.requests) == 5
        scripted_model.play({"a": ["Yes."]})
        (await fleet.run("Done?", session="s")).raise_for_status()
    assert [message.text for message in scripted_model.requests[0].messages] == ["Go.", "spend tax", "Done?"]
    assert (result.raise_for_status().final_text, ledger.lines) == ("spend tax", ["pay fee", "wire rent", "spend tax"])
    assert [event.agent_name for event in events_of(result, ToolCall)] == ["a/first", "a/first", "a/second"]


async def test_a_workflow_needs_a_factory(fleet_of, scripted_model):
    async with fleet_of("workflow") as fleet:
        assert "name a function that builds a new one" in (await fleet.run("Go.")).error


async def test_a_providers_state_and_a_bad_call_outlast_a_wait(fleet_of, scripted_model, ledger):
    steps = [
        call("add a"),
        {"call": {"pay": {"wrong": 1}}},
        call("wire rent"),
        call("add b"),
        call("pay x", "spend tax"),
    ]
    scripted_model.play({"a": [*steps, "${add} ${spend}"]})
    async with fleet_of("provided", approval=["wire"]) as fleet:
        result = await fleet.run("Go.")
        for tool in "wire", "spend":
            assert [each["tool"] for each in result.requests] == [tool], result.error
            result = await fleet.runs.approve(result.run_id, request=result.requests[0]["id"])
    assert result.raise_for_status().final_text == "A,B SPEND TAX"
    assert (sorted(ledger.lines), len(scripted_model.requests)) == (["pay x", "spend tax", "wire rent"], 6)
    assert [name for name, _ in tool_calls(result)].count("spend") == 1


async def test_input_is_its_prompt_and_output_a_key_of_its_state(fleet_of, scripted_model):
    async with fleet_of("provided", {"a": [call("add a"), "Done."]}, input="Do ${prompt}.", output="todos") as fleet:
        assert '["a"]' in (await fleet.run("it")).raise_for_status().final_text
    assert scripted_model.requests[0].prompt == "Do it."
