"""What only CrewAI has: flows, `@CrewBase` classes, placeholders, feedback and hooks that fail open."""

import asyncio
import json

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.ledger import call, delegate
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.traces import tool_calls

pytestmark = pytest.mark.xdist_group("existing-crewai")

APP = """
import asyncio
import os

from crewai import LLM, Agent, Crew, Flow, Task
from crewai.flow import and_, human_feedback, listen, router, start
from crewai.hooks import after_tool_call, before_tool_call
from crewai.project import CrewBase, crew
from crewai.tools import BaseTool
from pydantic import BaseModel

def effect(line):
    with open(os.environ["LEDGER"], "a") as ledger:
        print(line, file=ledger)

class Wire(BaseTool):
    name: str = "Wire Money"
    description: str = "Wires."

    def run(self, **arguments):
        effect("checked")
        return super().run(**arguments)

    def _run(self, what: str) -> str:
        effect(f"wire {what}")
        return f"wired {what} from 4711"

def crew_for(description):
    clerk = Agent(role="Clerk of {topic}", goal="Help.", backstory="Kind.", llm="openai/gpt-4o", tools=[Wire()])
    return Crew(agents=[clerk], tasks=[Task(description=description, expected_output='{"a": 1}', agent=clerk)])

@CrewBase
class Office:
    @before_tool_call
    def audit(self, context):
        effect("audit")

    @after_tool_call
    def redact(self, context):
        return context.tool_result.replace("4711", "an account")

    @crew
    def crew(self):
        return crew_for("Do {topic}.")

class Careful(BaseTool):
    name: str = "careful"
    description: str = "Its hook asks first."

    def _run(self, what: str) -> str:
        effect("careful")

@before_tool_call(tools=["careful"])
def ask_first(context):
    return context.request_human_input("Sure?") == "yes"

careful = Agent(role="Clerk", goal="Help.", backstory="Kind.", llm="openai/gpt-4o", tools=[Careful()])

def member(role):
    llm = LLM(model="openai/gpt-4o", is_litellm=True)
    return Agent(role=role, goal="Help.", backstory="Kind.", llm=llm, tools=[Wire()], verbose=True)

members = [member("first"), member("second"), member("last")]
busy = Crew(
    agents=members,
    tasks=[
        Task(description="{topic}", expected_output="Text.", agent=members[0], output_file="first.md"),
        Task(description="Wire.", expected_output="Text.", agent=members[1], async_execution=True),
        Task(description="End.", expected_output="Text.", agent=members[2], callback=lambda output: None),
    ],
    before_kickoff_callbacks=[lambda inputs: inputs],
    step_callback=lambda step: None,
    output_log_file="log.txt",
    verbose=True,
)

two = crew_for("Do {topic} by {year}.")

class Draft(BaseModel):
    topic: str = ""
    log: list[str] = []

class Review(Flow[Draft]):
    @start()
    def draft(self):
        effect("draft")
        self.state.log.append("draft")
        self.author, self._title = "Ada", "Dr"

    @start()
    async def research(self):
        effect("research")

    @router(and_(draft, research))
    def route(self):
        return "ready"

    @listen("ready")
    @human_feedback(message="Good?")
    def show(self):
        return f"A draft on {self.state.topic}"

    @listen(show)
    def pay(self, review):
        self.state.log += [self._title, self.author, review.feedback, self.last_human_feedback.feedback]
        self.state.log.append(crew_for("Pay.").kickoff({"topic": "bills"}).raw)

class Parallel(Flow[Draft]):
    @start()
    async def quick(self):
        while not self.state.log:
            await asyncio.sleep(0)
        self.state.log.append("quick")

    @start()
    async def slow(self):
        self.state.log.append("slow")
        while "quick" not in self.state.log:
            await asyncio.sleep(0)
        await asyncio.to_thread(Wire().run, what="rent")

class Opaque(Flow[Draft]):
    @start()
    def connect(self):
        effect("connect")
        return object()

    @listen(connect)
    def pay(self, connection):
        return Wire().run(what="rent")
"""
WIRE = {"call": {"wire_money": {"what": "rent"}}}


def fleet_of(root, model, name, edges=(), **config):
    agent = {"runtime": "crewai", "entrypoint": f"app:{name}", "files": {"app.py": APP}, **config}
    write_project(root, {"a": agent, "far": {}}, edges)
    return Fleet(root, scripted=model)


async def test_a_flow_repeats_no_finished_method_after_feedback_or_an_approval(root, scripted_model, ledger):
    scripted_model.play({"a": [WIRE, "Paid."]})
    async with fleet_of(root, scripted_model, "Review", approval=["wire_money"], output="log") as fleet:
        asking = await fleet.run("rents")
        assert [each["question"] for each in asking.requests] == ["A draft on rents\n\nGood?"], asking.error
        waiting = await fleet.runs.answer(asking.run_id, "Fine")
        assert [each["tool"] for each in waiting.requests] == ["wire_money"], waiting.error
        result = await fleet.runs.approve(waiting.run_id, request=waiting.requests[0]["id"])
    assert json.loads(result.raise_for_status().final_text) == ["draft", "Dr", "Ada", "Fine", "Fine", "Paid."]
    assert sorted(ledger.lines) == ["checked", "draft", "research", "wire rent"]


async def test_a_method_that_waits_beside_a_finished_one_changes_the_state_once(root, scripted_model, ledger):
    async with fleet_of(root, scripted_model, "Parallel", approval=["wire_money"], output="log") as fleet:
        result = await fleet.runs.approve((await fleet.run("Go.")).run_id)
    assert json.loads(result.raise_for_status().final_text) == ["slow", "quick"]


async def test_a_flow_cannot_wait_after_a_method_that_acted_and_gave_no_data(root, scripted_model, ledger):
    async with fleet_of(root, scripted_model, "Opaque", approval=["wire_money"]) as fleet:
        assert "cannot stop here" in (await fleet.run("Go.")).error
    assert ledger.lines == ["connect"]


async def test_the_hooks_of_a_crew_class_serve_only_their_own_turn(root, scripted_model, ledger):
    scripted_model.play({"a": [WIRE | {"delay": 0.2}, "${wire_money}"]})
    async with fleet_of(root, scripted_model, "Office", idempotent=["wire_money"]) as fleet:
        results = [*await asyncio.gather(fleet.run("One"), fleet.run("Two")), await fleet.run("Three")]
    assert [tool_calls(each.raise_for_status()) for each in results] == [
        [("wire_money", "wired rent from an account")]
    ] * 3
    assert ledger.lines.count("audit") == 3


async def test_a_crew_with_two_placeholders_says_what_to_write(root, scripted_model):
    async with fleet_of(root, scripted_model, "two") as fleet:
        assert '`input: {topic: "${prompt}", year: ...}`' in (await fleet.run("Go.")).error


async def test_a_crew_with_files_litellm_and_an_async_task_can_wait_and_delegate(root, scripted_model, ledger):
    last = [call(delegate("far", "Check.")), "${delegate_to_far}"]
    scripted_model.play({"a/first": ["One."], "a/second": [WIRE, "Two."], "a/last": last, "far": ["Checked."]})
    async with fleet_of(root, scripted_model, "busy", [("a", "delegate", "far")], approval=["wire_money"]) as fleet:
        waiting = await fleet.run("Go.")
        assert (waiting.status, ledger.lines) == ("waiting", []), waiting.error
        result = (await fleet.runs.approve(waiting.run_id)).raise_for_status()
    assert (result.final_text, ledger.lines, len(scripted_model.requests)) == ("Checked.", ["checked", "wire rent"], 6)


async def test_a_hook_whose_question_is_declined_does_not_let_its_tool_run(root, scripted_model, ledger):
    scripted_model.play({"a": [call("careful now"), "${careful}"]})
    async with fleet_of(root, scripted_model, "careful") as fleet:
        asking = await fleet.run("Go.")
        assert asking.requests[0]["question"].startswith("Sure?")
        assert "blocked" in (await fleet.runs.deny(asking.run_id)).raise_for_status().final_text
    assert ledger.lines == []
