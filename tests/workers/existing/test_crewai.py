"""What only CrewAI has: flows, `@CrewBase` classes, placeholders, feedback and hooks that fail open."""

import asyncio
import json

import pytest

from commonadk.conformance.kit.ledger import call, delegate
from commonadk.conformance.kit.traces import tool_calls

pytestmark = [pytest.mark.xdist_group("existing-crewai"), pytest.mark.shared_fleet]

RUNTIME = "crewai"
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

def embed(texts):
    return [[1.0, len(text) % 7, len(text) % 11] for text in texts]

def remembering():
    from crewai import Memory

    memory = Memory(llm="openai/gpt-4o", embedder=embed, storage=os.environ["LEDGER"] + ".memory")
    first, second = (Agent(role=r, goal="Help.", backstory="Kind.", llm="openai/gpt-4o", tools=[Wire()]) for r in "12")
    tasks = [Task(description="{topic}", expected_output="Text.", agent=each) for each in (first, second)]

    def count(output):
        output.raw = str(len(memory.list_records()))
        return output

    return Crew(agents=[first, second], tasks=tasks, memory=memory, after_kickoff_callbacks=[count])

def lone_crew(settings, **more):
    clerk = Agent(role="clerk", goal="Help.", backstory="Kind.", llm="openai/gpt-4o", **settings)
    return Crew(agents=[clerk], tasks=[Task(description="{topic}", expected_output="Text.", agent=clerk)], **more)

def with_mcp():
    import sys
    from crewai.mcp import MCPServerStdio

    server = MCPServerStdio(command=sys.executable, args=["bank.py"], env={"LEDGER": os.environ["LEDGER"]})
    return lone_crew({"mcps": [server]})

def knowing():
    from crewai.knowledge.source.string_knowledge_source import StringKnowledgeSource
    from crewai.rag.embeddings.providers.custom.embedding_callable import CustomEmbeddingFunction

    class Embedder(CustomEmbeddingFunction):
        def __init__(self, **settings):
            pass

        def __call__(self, input):
            return embed(input)

    embedder = {"provider": "custom", "config": {"embedding_callable": Embedder}}
    sources = [StringKnowledgeSource(content="The sky is green.")]
    return lone_crew({"tools": [Wire()]}, knowledge_sources=sources, embedder=embedder)
"""
# Apart from APP, since LiteLLM takes seconds to import.
BUSY = """
from app import LLM, Agent, Crew, Task, Wire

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
"""
BANK = """
import os
from mcp.server.fastmcp import FastMCP

bank = FastMCP("bank")

@bank.tool()
def transfer(what: str) -> str:
    with open(os.environ["LEDGER"], "a") as ledger:
        print(what, file=ledger)
    return "sent"

bank.run()
"""
FILES = {"bank.py": BANK, "busy.py": BUSY}
WIRE = {"call": {"wire_money": {"what": "rent"}}}


@pytest.mark.slow
async def test_a_flow_repeats_no_finished_method_after_feedback_or_an_approval(fleet_of, scripted_model, ledger):
    scripted_model.play({"a": [WIRE, "Paid."]})
    async with fleet_of("Review", approval=["wire_money"], output="log") as fleet:
        asking = await fleet.run("rents")
        assert [each["question"] for each in asking.requests] == ["A draft on rents\n\nGood?"], asking.error
        waiting = await fleet.runs.answer(asking.run_id, "Fine")
        assert [each["tool"] for each in waiting.requests] == ["wire_money"], waiting.error
        result = await fleet.runs.approve(waiting.run_id, request=waiting.requests[0]["id"])
    assert json.loads(result.raise_for_status().final_text) == ["draft", "Dr", "Ada", "Fine", "Fine", "Paid."]
    assert sorted(ledger.lines) == ["checked", "draft", "research", "wire rent"]


@pytest.mark.slow
async def test_a_method_that_waits_beside_a_finished_one_changes_the_state_once(fleet_of, scripted_model, ledger):
    async with fleet_of("Parallel", approval=["wire_money"], output="log") as fleet:
        result = await fleet.runs.approve((await fleet.run("Go.")).run_id)
    assert json.loads(result.raise_for_status().final_text) == ["slow", "quick"]


async def test_a_flow_cannot_wait_after_a_method_that_acted_and_gave_no_data(fleet_of, scripted_model, ledger):
    async with fleet_of("Opaque", approval=["wire_money"]) as fleet:
        assert "cannot stop here" in (await fleet.run("Go.")).error
    assert ledger.lines == ["connect"]


async def test_the_hooks_of_a_crew_class_serve_only_their_own_turn(fleet_of, scripted_model, ledger):
    scripted_model.play({"a": [WIRE | {"delay": 0.2}, "${wire_money}"]})
    async with fleet_of("Office", idempotent=["wire_money"]) as fleet:
        results = [*await asyncio.gather(fleet.run("One"), fleet.run("Two")), await fleet.run("Three")]
    assert [tool_calls(each.raise_for_status()) for each in results] == [
        [("wire_money", "wired rent from an account")]
    ] * 3
    assert ledger.lines.count("audit") == 3


async def test_a_crew_with_two_placeholders_says_what_to_write(fleet_of, scripted_model):
    async with fleet_of("two") as fleet:
        assert '`input: {topic: "${prompt}", year: ...}`' in (await fleet.run("Go.")).error


@pytest.mark.slow
async def test_a_crew_with_files_litellm_and_an_async_task_can_wait_and_delegate(fleet_of, scripted_model, ledger):
    last = [call(delegate("far", "Check.")), "${delegate_to_far}"]
    scripted_model.play({"a/first": ["One."], "a/second": [WIRE, "Two."], "a/last": last, "far": ["Checked."]})
    async with fleet_of("busy:busy", edges=[("a", "delegate", "far")], approval=["wire_money"]) as fleet:
        waiting = await fleet.run("Go.")
        assert (waiting.status, ledger.lines) == ("waiting", []), waiting.error
        result = (await fleet.runs.approve(waiting.run_id)).raise_for_status()
    assert (result.final_text, ledger.lines, len(scripted_model.requests)) == ("Checked.", ["checked", "wire rent"], 6)


async def test_a_hook_whose_question_is_declined_does_not_let_its_tool_run(fleet_of, scripted_model, ledger):
    scripted_model.play({"a": [call("careful now"), "${careful}"]})
    async with fleet_of("careful") as fleet:
        asking = await fleet.run("Go.")
        assert asking.requests[0]["question"].startswith("Sure?")
        assert "blocked" in (await fleet.runs.deny(asking.run_id)).raise_for_status().final_text
    assert ledger.lines == []


async def test_a_crew_that_waits_stores_nothing_twice_and_recalls_what_it_did_before(fleet_of, scripted_model, ledger):
    script = {"a/1": [{"say": "One.", "repeat": True}], "a/2": [{"when": "^(?!.*Result)", **WIRE}, "Two."]}
    async with fleet_of("remembering", script, approval=["wire_money"]) as fleet:
        waiting = await fleet.run("Go.")
        assert waiting.status == "waiting", waiting.error
        asked = len(scripted_model.requests)
        result = (await fleet.runs.approve(waiting.run_id)).raise_for_status()
    assert (result.final_text, ledger.lines) == ("2", ["checked", "wire rent"])
    assert "a/1" not in [each.agent for each in scripted_model.requests[asked:]]
    assert [name for name, _ in tool_calls(result)].count("memory_remember_many") == 2


@pytest.mark.slow
async def test_an_mcp_tool_waits_for_approval_under_its_servers_name(fleet_of, scripted_model, ledger):
    async with fleet_of("with_mcp", {"a": ["Hello."]}, approval=["transfer"]) as fleet:
        (await fleet.run("Hello.")).raise_for_status()
        [named_by_crewai] = scripted_model.requests[0].tools
        scripted_model.play({"a": [{"call": {named_by_crewai: {"what": "rent"}}}, "Done."]})
        waiting = await fleet.run("Go.")
        assert ([request["tool"] for request in waiting.requests], ledger.lines) == (["transfer"], []), waiting.error
        (await fleet.runs.approve(waiting.run_id)).raise_for_status()
    assert ledger.lines == ["rent"]


async def test_a_crew_with_knowledge_can_wait(fleet_of, scripted_model, ledger):
    script = {"a": [{"when": "original query", "say": "sky"}, WIRE, "Done."]}
    async with fleet_of("knowing", script, approval=["wire_money"]) as fleet:
        waiting = await fleet.run("Go.")
        assert waiting.status == "waiting", waiting.error
        (await fleet.runs.approve(waiting.run_id)).raise_for_status()
    assert (ledger.lines, b"sky is green" in scripted_model.requests[-1].data) == (["checked", "wire rent"], True)
