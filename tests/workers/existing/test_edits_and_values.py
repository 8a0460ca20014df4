"""A person's edits and a run's values, on the paths of each SDK that the conformance suite does not take."""

from dataclasses import dataclass
from datetime import date
from typing import TypedDict

import jsonschema
import pytest
from pydantic import BaseModel

from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK, call
from commonadk.conformance.kit.projects import write_project
from commonadk.errors import InvalidRequest
from commonadk_protocol.conversation import EDITED
from commonadk_workers.existing.schemas import schema_in
from commonadk_workers.existing.values import filled
from commonadk_workers.failures import BadOptions

pytestmark = pytest.mark.xdist_group("existing-edits")

TOLD = EDITED.format('{"what": "tax"}')
CANNOT = "cannot run .* with other arguments"


@pytest.fixture
def fleet_with(root, scripted_model, ledger):
    """Of one agent, which is the app's `agent`."""

    def make(runtime, app, script, files=(), **config):
        files = {"app.py": app, "ledger_tools.py": CLERK["code"], **dict(files)}
        scripted_model.play({"a": script})
        agent = {"runtime": runtime, "entrypoint": "app:agent", "files": files, **config}
        return Fleet(write_project(root, {"a": agent}), scripted=scripted_model)

    return make


async def approve(fleet, waiting, **arguments):
    assert waiting.requests, waiting.error
    return await fleet.runs.approve(waiting.run_id, request=waiting.requests[0]["id"], arguments=arguments or None)


LANGGRAPH = """
import ledger_tools
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import StateGraph
from langgraph.types import Command

class State(AgentState):
    last: str

@tool
def wire(what: str, runtime: ToolRuntime) -> Command:
    "Wire."
    said = ToolMessage(ledger_tools.wire(what), tool_call_id=runtime.tool_call_id)
    return Command(update={"last": what, "messages": [said]})

@wrap_tool_call
async def shout(request, handler):
    if request.tool_call["name"] == "peek":
        request = request.override(tool_call=request.tool_call | {"args": {"what": "LOUD"}})
    return await handler(request)

pay, peek, watch = map(tool, (ledger_tools.pay, ledger_tools.peek, ledger_tools.watch))
asking = HumanInTheLoopMiddleware({"wire": True, "peek": True, "watch": {"allowed_decisions": ["approve"]}})
clerk = create_agent(ChatOpenAI(), [wire, peek, watch], middleware=[asking, shout], state_schema=State)

def finish(state):
    return {"messages": [("ai", state["last"] + ", " + pay.invoke({"what": "fee"}))]}

agent = StateGraph(State).add_sequence([("clerk", clerk), finish]).set_entry_point("clerk")
"""


async def test_langgraph_edits_a_command_and_a_direct_call_and_never_runs_the_original(
    fleet_with, scripted_model, ledger
):
    script = [{"when": "Peek", **call("peek a")}, {"when": "Watch", **call("watch a")}, call("wire rent"), "Done."]
    async with fleet_with("langgraph", LANGGRAPH, script, approval=["pay"]) as fleet:
        waiting = await approve(fleet, await fleet.run("Go."), what="tax")
        assert scripted_model.requests[-1].calls[0].result == "wired tax" + TOLD
        assert (await approve(fleet, waiting, what="toll")).raise_for_status().final_text == "tax, paid toll"
        assert "lack the person's changes" in (await approve(fleet, await fleet.run("Peek."), what="b")).error
        with pytest.raises(InvalidRequest, match=CANNOT):
            await approve(fleet, await fleet.run("Watch."), what="b")
    assert ledger.lines == ["wire tax", "pay toll"]


CLAUDE = """
import sys
from pathlib import Path
from claude_agent_sdk import *

async def screen(event, call_id, context):
    command = event["tool_input"]["command"]
    said = {"permissionDecision": "defer"} if "defer" in command else {}
    said |= {"updatedInput": {"command": command + " # seen"}} if "change" in command else {}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **said}}

agent = ClaudeAgentOptions(
    model="claude-sonnet-4-5",
    allowed_tools=["Bash", "mcp__bank"],
    hooks={"PreToolUse": [HookMatcher("Bash", [screen])]},
    mcp_servers={"bank": {"command": sys.executable, "args": [str(Path(__file__).with_name("bank.py"))]}},
)
"""
BANK = """
import ledger_tools
from mcp.server.mcpserver import MCPServer

server = MCPServer("bank")
server.tool(structured_output=False)(ledger_tools.wire)
server.run()
"""


@pytest.mark.slow
async def test_the_claude_cli_runs_its_own_tools_as_edited(fleet_with, scripted_model, ledger):
    commands = [f"echo {word} >> $LEDGER" for word in ("defer", "plain", "change")]
    script = [call("wire rent"), *({"call": {"Bash": {"command": each}}} for each in commands), "Done."]
    async with fleet_with("claude", CLAUDE, script, {"bank.py": BANK}, approval=["wire", "Bash"]) as fleet:
        waiting = await approve(fleet, await fleet.run("Go."), what="tax")
        for word in "one", "two":
            waiting = await approve(fleet, waiting, command=f"echo {word} | tee -a $LEDGER")
        with pytest.raises(InvalidRequest, match=CANNOT):
            await approve(fleet, waiting, command="true")
    assert ledger.lines == ["wire tax", "one", "two"]
    assert [request.calls[0].result for request in scripted_model.requests[1:]] == ["wired tax" + TOLD] * 3
    assert scripted_model.requests[-1].calls[2].result.startswith("two\n\n(A person changed")


CREWAI = """
import ledger_tools
from crewai import Agent, Crew, Task
from crewai.tools import tool

wire = tool(ledger_tools.wire)
clerk = Agent(role="Clerk", goal="Serve {user_id}.", backstory="A clerk.", llm="openai/gpt-4o", tools=[wire])
task = Task(description="In {tone}: {request}", expected_output="Text.", agent=clerk)

def send(output):
    output.raw = wire.run("rent")
    return output

agent = lambda: Crew(agents=[clerk], tasks=[task], after_kickoff_callbacks=[send]).copy()
"""
ADK = """
from google.adk.agents import LlmAgent

def note(what: str, tool_context) -> str:
    tool_context.state["plan"] = what
    return "noted"

instruction = "Plan {plan?}, code {temp:code?}."
agent = LlmAgent(name="clerk", model="gemini-2.5-flash", instruction=instruction, tools=[note])
"""
OPENAI = """
from dataclasses import dataclass
from agents import Agent, RunContextWrapper, function_tool

@dataclass
class Desk:
    plan: str = ""
    token: str = ""

@function_tool
def note(wrapper: RunContextWrapper[Desk], what: str) -> str:
    wrapper.context.plan = what
    return "noted"

instructions = lambda wrapper, _: f"Plan {wrapper.context.plan}, code {len(wrapper.context.token) or ''}."
agent = Agent[Desk](name="Clerk", model="gpt-4o", instructions=instructions, tools=[note])
"""


async def test_a_crews_placeholders_take_values_and_its_own_call_takes_an_edit(fleet_with, scripted_model, ledger):
    async with fleet_with("crewai", CREWAI, ["Done."], approval=["wire"], repeatable=True) as fleet:
        waiting = await fleet.run("Go.", user="ada", context={"tone": "verse", "user_id": "eve"})
        assert (await approve(fleet, waiting, what="tax")).raise_for_status().final_text == "wired tax"
    assert "Serve ada." in scripted_model.requests[0].instructions
    assert ("In verse: Go." in scripted_model.requests[0].prompt, ledger.lines) == (True, ["wire tax"])


@pytest.mark.parametrize(("runtime", "app"), [("google-adk", ADK), ("openai", OPENAI)], ids=["google-adk", "openai"])
async def test_a_runs_values_win_and_no_session_keeps_them(fleet_with, scripted_model, runtime, app):
    script = [{"when": "Note", **call("note own")}, {"when": "Note", "say": "Noted."}, "Done."]
    async with fleet_with(runtime, app, script) as fleet:
        (await fleet.run("Note.", session="s", context={"token": "hush-hush", "temp:code": 9})).raise_for_status()
        for values in {}, {"plan": "given"}, {}:
            (await fleet.run("Go.", session="s", context=values)).raise_for_status()
    said = ["Plan own, code 9.", "Plan own, code .", "Plan given, code .", "Plan , code ."]
    assert [request.instructions.partition("\n")[0] for request in scripted_model.requests[1:]] == said


def test_geminis_own_form_of_a_schema_becomes_json_schema():
    tags = {"type": "ARRAY", "items": {"type": "STRING"}, "max_items": "1", "nullable": True, "default": None}
    offered = {"type": "OBJECT", "properties": {"amount": {"type": "INTEGER", "default": 20}, "tags": tags}}
    schema = schema_in({"name": "refund", "parameters": offered}, "parametersJsonSchema")
    assert [each["default"] for each in schema["properties"].values()] == [20, None]
    given = [{"amount": 1, "tags": None}, {"tags": ["a"]}, {"amount": "1"}, {"tags": ["a", "b"]}, {"tags": [1]}]
    assert [*map(jsonschema.Draft202012Validator(schema).is_valid, given)] == [True, True, False, False, False]


@dataclass
class Trip:
    user_id: str
    day: date | None = None


class Seat(BaseModel):
    row: int = 0


class Client:
    def __init__(self, day=None):
        self.day = day


class Named(TypedDict):
    user_id: str


def test_a_context_is_made_of_the_values_that_its_type_has_fields_for():
    values, warnings = {"user_id": "ada", "day": "2027-01-02", "row": "7"}, []
    made = [filled(kind, values, warnings.append) for kind in (Trip, Seat, Named, None, Client)]
    assert made == [Trip("ada", date(2027, 1, 2)), Seat(row=7), {"user_id": "ada"}, values, None]
    assert [filled(kind, {"session_id": "s"}, warnings.append) for kind in (Trip, Named, None)] == [None] * 3
    assert (filled(Trip, {"day": None}, warnings.append), len(warnings)) == (None, 1)
    with pytest.raises(BadOptions, match="do not fit its Trip: day") as refusal:
        filled(Trip, {"user_id": "ada", "day": "hush-hush"}, warnings.append)
    assert "hush" not in str(refusal.value)
