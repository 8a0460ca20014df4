"""AutoGen's teams and pauses, beyond what the conformance suite covers."""

import asyncio

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.ledger import call, delegate
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.waiting import until

pytestmark = [pytest.mark.xdist_group("existing-autogen"), pytest.mark.shared_fleet]

RUNTIME = "autogen"
APP = """
import os
from pathlib import Path

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import HandoffTermination, MaxMessageTermination, TextMentionTermination
from autogen_agentchat.teams import DiGraphBuilder, GraphFlow, RoundRobinGroupChat, SelectorGroupChat, Swarm
from autogen_agentchat.tools import TeamTool
from autogen_core.memory import ListMemory, MemoryContent
from autogen_core.tools import FunctionTool, StaticWorkbench
from autogen_ext.memory.canvas import TextCanvasMemory
from autogen_ext.models.openai import OpenAIChatCompletionClient

client = OpenAIChatCompletionClient(model="gpt-4o")

def wire(what: str) -> str:
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        print("wire", what, file=ledger)
    return f"wired {what}"

def agent(name, **options):
    return AssistantAgent(name, client, max_tool_iterations=5, **options)

swarm = Swarm(
    [agent("desk", handoffs=["payer"]), agent("payer", handoffs=["user"], tools=[wire])],
    termination_condition=HandoffTermination("user") | TextMentionTermination("TERMINATE"),
)
reviewed = SelectorGroupChat(
    [agent("writer"), agent("critic")], client, termination_condition=TextMentionTermination("APPROVE")
)
counted = RoundRobinGroupChat([agent("one"), agent("two")], termination_condition=MaxMessageTermination(3))

first, left, right = agent("first"), agent("left", workbench=StaticWorkbench([FunctionTool(wire, "")])), agent("right")
builder = DiGraphBuilder().add_node(first).add_node(left).add_node(right).add_edge(first, left).add_edge(first, right)
flow = GraphFlow([first, left, right], builder.build())

hidden = agent("hidden")
async def consult(what: str) -> str:
    return (await hidden.run(task=what)).messages[-1].content

inner = TeamTool(RoundRobinGroupChat([agent("inner")], max_turns=1), "crew", "Works.")
def boss():
    return agent("boss", tools=[consult, inner, wire])

memory = ListMemory(memory_contents=[MemoryContent(content="Be brief.", mime_type="text/plain")])
canvas = TextCanvasMemory()
async def note(what: str) -> str:
    await memory.add(MemoryContent(content=f"Noted {what}.", mime_type="text/plain"))
    canvas.canvas.add_or_update_file("notes", f"Drawn {what}.")
    return "done"

def make_keeper():
    return agent("keeper", tools=[note, wire], memory=[memory, canvas])
keeper = make_keeper()

def late_keeper():
    import late
    return agent("keeper", tools=[late.note, wire], memory=[late.memory, late.canvas])
"""
FILES = {"late.py": APP}  # imported only once a factory runs


async def test_a_handoff_to_the_user_is_a_question(fleet_of, scripted_model, ledger):
    payer = [
        {"when": "Rent", **call("wire rent")},
        {"when": "Rent", "say": "I ${wire}. TERMINATE"},
        {"say": "Which bill?", "call": "transfer_to_user"},
    ]
    async with fleet_of("swarm", {"a/desk": [{"call": "transfer_to_payer"}], "a/payer": payer}) as fleet:
        waiting = await fleet.run("Pay.")
        assert [each["question"] for each in waiting.requests] == ["Which bill?"], waiting.error
        result = (await fleet.runs.answer(waiting.run_id, "Rent")).raise_for_status()
        assert (result.final_text, ledger.lines, len(scripted_model.requests)) == ("I wired rent.", ["wire rent"], 4)

        declined = await fleet.runs.deny((await fleet.run("Pay.", session="s")).run_id)
        assert declined.final_text == "Which bill?"
        assert (await fleet.run("Rent", session="s")).final_text == "I wired rent."


async def test_the_answer_is_the_last_message_that_is_more_than_a_termination_word(fleet_of):
    script = {"a": [{"when": "A poem", "say": "critic"}, "writer"], "a/writer": ["A poem."], "a/critic": ["APPROVE."]}
    async with fleet_of("reviewed", script) as fleet:
        assert (await fleet.run("Write.")).raise_for_status().final_text == "A poem."


async def test_a_team_is_as_new_after_a_turn_that_was_cancelled_or_failed(fleet_of, scripted_model):
    async with fleet_of("counted", {"a/one": ["One."], "a/two": [{"say": "Never.", "delay": 3600}]}) as fleet:
        running = asyncio.create_task(fleet.run("Stall."))
        await until(lambda: len(scripted_model.requests) == 2 or running.done())
        running.cancel()
        await until(lambda: not scripted_model.in_flight)
        scripted_model.play({"a/one": ["One."], "a/two": [{"error": 401}]})
        assert (await fleet.run("Fail.")).status == "failed"
        scripted_model.play({"a/one": ["One."], "a/two": ["Two."]})
        assert (await fleet.run("Go.")).raise_for_status().final_text == "Two."
    assert [b"Stall" in each.data or b"Fail" in each.data for each in scripted_model.requests] == [False] * 2


async def test_a_graphs_branch_waits_for_a_person(fleet_of, scripted_model, ledger):
    script = {"a/first": ["First."], "a/left": [call("wire rent"), "${wire}"], "a/right": ["Right."]}
    async with fleet_of("flow", script, approval=["wire"], output="left") as fleet:
        waiting = await fleet.run("Go.")
        assert (waiting.status, ledger.lines) == ("waiting", []), waiting.error
        result = (await fleet.runs.approve(waiting.run_id)).raise_for_status()
    assert (result.final_text, len(scripted_model.requests)) == ("wired rent", 4)


@pytest.mark.parametrize(("tool", "argument"), [("consult", "what"), ("crew", "task")])
async def test_an_agent_within_a_tool_has_its_sessions_conversation(fleet_of, scripted_model, tool, argument):
    boss = [{"call": {tool: {argument: "${prompt}"}}}, call("wire x"), "Done."]
    async with fleet_of("boss", {"a/boss": boss, "a": ["Heard."]}, approval=["wire"]) as fleet:
        for prompt, session in ("Ada", "s"), ("Bob", "t"), ("Cy", "s"):
            (await fleet.runs.approve((await fleet.run(prompt, session=session)).run_id)).raise_for_status()
    inner = [each.data for each in scripted_model.requests if each.agent != "a/boss"]
    assert [(b"Ada" in each, b"Bob" in each) for each in inner] == [(True, False), (False, True), (True, False)]


async def test_a_delegation_that_comes_back_to_a_modules_agent_fails_at_once(root, scripted_model):
    own = {"runtime": "autogen", "entrypoint": "app:hidden", "files": {"app.py": APP}}
    write_project(root, {"a": own, "b": {}}, [("a", "delegate", "b"), ("b", "delegate", "a")])
    to_b, to_a = call(delegate("b", "Ask back.")), call(delegate("a", "Well?"))
    scripted_model.play({"a": [to_b, "${delegate_to_b}"], "b": [to_a, "${delegate_to_a}"]})
    async with Fleet(root, scripted=scripted_model) as fleet:
        assert "its module's objects are in use" in (await fleet.run("Go.")).raise_for_status().final_text


@pytest.mark.parametrize("name", ["keeper", "make_keeper", "late_keeper"])
async def test_a_modules_memory_is_its_sessions_also_across_a_wait(fleet_of, scripted_model, name):
    async with fleet_of(name, approval=["wire"]) as fleet:
        for who, session in ("Ada", "s"), ("Bob", "t"):
            scripted_model.play({"a": [call(f"note {who}"), call("wire x"), "Done."]})
            waiting = await fleet.run("Go.", session=session)
            (await fleet.runs.approve(waiting.run_id)).raise_for_status()
        assert b"Ada" not in scripted_model.requests[0].data
        scripted_model.play({"a": ["Yes."]})
        (await fleet.run("Well?", session="s")).raise_for_status()
    said = scripted_model.requests[0].data.rpartition(b"Well?")[2]
    assert [said.count(text) for text in (b"Be brief.", b"Noted Ada.", b"Drawn Ada.", b"Bob")] == [1, 1, 1, 0]
