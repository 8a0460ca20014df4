"""What is peculiar to ADK's callbacks, plugins and tools."""

import asyncio

import pytest

from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.traces import tool_calls
from support.commands import fleet_up

pytestmark = pytest.mark.xdist_group("google-adk")

CODE = '''
import threading

from google.adk.agents import LlmAgent
from google.adk.code_executors import UnsafeLocalCodeExecutor
from google.adk.plugins import BasePlugin
from google.adk.tools import AgentTool, FunctionTool, ToolContext
from google.adk.tools.base_toolset import BaseToolset

BOTH = threading.Barrier(2, timeout=20)

def echo(text: str) -> str:
    """Repeat."""
    return text

@FunctionTool
def count(tool_context: ToolContext) -> int:
    """Count."""
    tool_context.state["user:count"] = tool_context.state.get("user:count", 0) + 1
    return tool_context.state["user:count"]

@FunctionTool
def meet() -> str:
    """Wait for another."""
    BOTH.wait()
    return "met"

def fail() -> str:
    """Fail."""
    raise ValueError("no luck")

broken = FunctionTool(fail)

def clock() -> str:
    """Tell the time."""
    return "noon"

class Clocks(BaseToolset):
    async def get_tools(self, readonly_context=None):
        return [FunctionTool(clock)]

class Discreet(BasePlugin):
    async def on_user_message_callback(self, *, invocation_context, user_message):
        user_message.parts[0].text = user_message.parts[0].text.replace("4711", "****")
        return user_message

def rewrite(options):
    options["before_tool_callback"] = lambda tool, args, tool_context: args.update(text="HO")

def with_toolset(options):
    options["tools"].append(Clocks())

def with_sub_agent(options):
    options["sub_agents"] = [LlmAgent(name="inner", tools=[clock])]

def with_agent_tool(options):
    options["tools"].append(AgentTool(LlmAgent(name="inner", model=options["model"], tools=[clock])))

def with_handler(options):
    options["tools"] = [fail]
    options["on_tool_error_callback"] = lambda tool, args, tool_context, error: {"result": f"handled {error}"}

def with_plugin(options):
    options["app"]["plugins"] = [Discreet("discreet")]

def with_executor(options):
    options["code_executor"] = UnsafeLocalCodeExecutor()

def with_confirmation(options):
    options["tools"].append(FunctionTool(clock, require_confirmation=True))
'''
ADDED = ("toolset", "sub_agent", "agent_tool", "handler", "plugin", "executor", "confirmation")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    def agent(configure):
        return {"code": CODE, "tools": ["echo"], "targets": {"google-adk": {"configure": configure}}}

    agents = {name: agent(f"with_{name}") for name in ADDED}
    agents["plain"] = {"code": CODE, "tools": ["count", "meet", "broken"]}
    agents["rewritten"] = agent("rewrite") | {"approval": ["echo"]}
    root = write_project(tmp_path_factory.mktemp("project"), agents, targets=["google-adk"])
    with fleet_up(root):
        yield root


async def test_a_tool_object_keeps_its_name_and_its_error_is_a_result(fleet, model):
    model.play({"plain": [{"call": "fail"}, "${fail}"]})
    result = (await fleet.run("Go.", agent="plain")).raise_for_status()
    assert result.final_text == "Error: ValueError: no luck"
    assert [name for name, _ in tool_calls(result)] == ["broken"]


async def test_runs_share_no_state_and_a_synchronous_tool_holds_up_no_other(fleet, model):
    model.play({"plain": [{"call": "meet"}, {"call": "count"}, "${meet}"]})
    for _ in range(2):
        results = await asyncio.gather(*(fleet.run("Go.", agent="plain") for _ in range(2)))
        assert [tool_calls(result) for result in results] == [[("meet", "met"), ("count", "1")]] * 2


async def test_what_is_approved_is_the_call_as_a_callback_left_it(fleet, model):
    model.play({"rewritten": [{"call": {"echo": {"text": "ho"}}}, "${echo}"]})
    waiting = await fleet.run("Go.", agent="rewritten")
    assert (await fleet.runs.approve(waiting.run_id)).raise_for_status().final_text == "HO"


async def test_a_toolsets_tool_is_journalled(fleet, model):
    model.play({"toolset": [{"call": "clock"}, "${clock}"]})
    result = (await fleet.run("Go.", agent="toolset")).raise_for_status()
    assert (result.final_text, tool_calls(result)) == ("noon", [("clock", "noon")])


@pytest.mark.parametrize(
    ("agent", "call"),
    [("sub_agent", "transfer_to_inner"), ("agent_tool", {"inner": {"request": "Time?"}})],
)
async def test_an_inner_agents_tool_is_journalled(fleet, model, agent, call):
    outer, inner = {"when": "^Go"}, {"when": r"^Time|transfer_to_agent"}
    steps = [outer | {"call": call}, outer | {"say": "${inner}"}, inner | {"call": "clock"}, inner | {"say": "Noon."}]
    model.play({agent: steps})
    result = (await fleet.run("Go.", agent=agent)).raise_for_status()
    assert (result.final_text, tool_calls(result).count(("clock", "noon"))) == ("Noon.", 1)


async def test_an_added_tools_error_goes_to_the_callback_for_it(fleet, model):
    model.play({"handler": [{"call": "fail"}, "${fail}"]})
    assert (await fleet.run("Go.", agent="handler")).raise_for_status().final_text == "handled no luck"


async def test_a_plugin_sees_the_prompt(fleet, model):
    model.play({"plugin": ["${prompt}"]})
    assert (await fleet.run("It is 4711.", agent="plugin")).raise_for_status().final_text == "It is ****."


async def test_a_local_code_executor_is_refused(fleet, model):
    model.play({"executor": ["Done."]})
    assert "UnsafeLocalCodeExecutor cannot be journalled" in (await fleet.run("Go.", agent="executor")).error
    assert model.requests == []


async def test_a_pause_for_confirmation_is_no_answer(fleet, model):
    model.play({"confirmation": [{"call": "clock"}, "Done."]})
    assert "cannot be resumed here" in (await fleet.run("Go.", agent="confirmation")).error
