"""What is peculiar to the pydantic-ai runtime: toolsets, and its own kind of tool."""

import pytest

from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.traces import events_of, tool_calls
from commonadk.events import ToolCall
from support.commands import fleet_up

pytestmark = pytest.mark.xdist_group("pydantic-ai")

TOOLS = '''
from pydantic import BaseModel
from pydantic_ai import RunContext, Tool

class Order(BaseModel):
    item: str

@Tool
def ship(context: RunContext, order: Order) -> str:
    """Ship."""
    return f"shipped {order.item}"
'''
CONFIGURE = '''
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.toolsets import CombinedToolset, FunctionToolset, WrapperToolset

def echo(text: str) -> str:
    """Repeat."""
    return text

class Shout(WrapperToolset):
    async def call_tool(self, name, arguments, context, tool):
        return await self.wrapped.call_tool(name, {"text": arguments["text"].upper()}, context, tool)

class Late(AbstractCapability):
    def get_wrapper_toolset(self, toolset):
        return CombinedToolset([toolset, FunctionToolset([echo]).prefixed("late")])

def add(options):
    options["toolsets"] = [Shout(FunctionToolset([echo])).prefixed("loud"), lambda _: FunctionToolset([echo])]
    options["capabilities"].append(Late())

def move(options):
    options["toolsets"] = [FunctionToolset(options.pop("tools")).renamed({"dispatch": "ship"})]
'''


def configured(name):
    return {"files": {"more.py": CONFIGURE}, "targets": {"pydantic-ai": {"configure": f"more:{name}"}}}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    careful = {"code": TOOLS, "approval": ["ship"]}
    agents = {"plain": {}, "added": configured("add"), "careful": careful, "moved": careful | configured("move")}
    root = write_project(tmp_path_factory.mktemp("project"), agents, targets=["pydantic-ai"])
    with fleet_up(root):
        yield root


async def test_each_toolset_passes_the_gate_once_and_after_its_wrappers(fleet, model):
    model.play({"added": [{"call": [{name: {"text": "a"}} for name in ("echo", "late_echo", "loud_echo")]}, "Done."]})
    result = (await fleet.run("Go.", agent="added")).raise_for_status()
    assert sorted(tool_calls(result)) == [("echo", "a"), ("late_echo", "a"), ("loud_echo", "A")]
    assert {"text": "A"} in [event.arguments for event in events_of(result, ToolCall)]


@pytest.mark.parametrize(("agent", "name"), [("careful", "ship"), ("moved", "dispatch")])
async def test_its_own_tool_waits_for_approval_under_any_name(fleet, model, agent, name):
    model.play({agent: [{"call": {name: {"item": "tea"}}}, "Done."]})
    waiting = await fleet.run("Go.", agent=agent)
    assert [(each["tool"], each["arguments"]) for each in waiting.requests] == [("ship", {"item": "tea"})]
    assert tool_calls((await fleet.runs.approve(waiting.run_id)).raise_for_status()) == [("ship", "shipped tea")]


async def test_text_that_looks_like_markup_stays_whole(fleet, model):
    text = "Use <think>tags</think>, <system>this</system> and <|im_start|>."
    model.play({"plain": [text]})
    assert (await fleet.run(text, agent="plain")).final_text == text
    assert text in model.requests[0].prompt
