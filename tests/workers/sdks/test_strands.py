"""What is peculiar to the strands runtime: its recursive loop, its middleware, and Bedrock's threads."""

import os

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.clouds import Credentials
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.traces import events_of, tool_calls
from commonadk.conformance.kit.waiting import until
from commonadk.events import TextDelta, ToolCall
from support.commands import fleet_up

pytestmark = pytest.mark.xdist_group("strands")

PLAIN = '''
def tick() -> str:
    """Tick."""
    return "tock"
'''
TOOLS = '''
from strands import tool

@tool
def ship(item: str) -> str:
    """Ship."""
    raise ValueError(f"no {item}")
'''
CONFIGURE = '''
from strands import Agent, tool
from strands.hooks import AgentInitializedEvent
from strands.middleware import ExecuteToolStage

@tool
def echo(text: str) -> dict:
    """Repeat."""
    return {"status": "success", "content": [{"text": text}, {"json": {"n": 1}}]}

def shout(context):
    return context.replace(tool_use=context.tool_use | {"input": {"text": "A"}})

def add(options):
    def install(event: AgentInitializedEvent):
        event.agent.add_middleware(ExecuteToolStage.Input, shout)

    options["tools"].append(echo)
    options["hooks"].append(install)

def nest(options):
    inner = Agent(options["model"], tools=options["tools"], system_prompt="You are inner.", callback_handler=None)
    options["tools"] = [inner.as_tool(name="ask")]
'''


def configured(name):
    return {"files": {"more.py": CONFIGURE}, "targets": {"strands": {"configure": f"more:{name}"}}}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    agents = {
        "plain": {"code": PLAIN},
        "failing": {"code": TOOLS},
        "added": configured("add"),
        "nested": {"code": TOOLS, "approval": ["ship"]} | configured("nest"),
    }
    root = write_project(
        tmp_path_factory.mktemp("project"), agents, targets=["strands"], limits={"max_model_calls": 300}
    )
    with fleet_up(root):
        yield root


@pytest.mark.slow
async def test_a_turn_goes_on_after_the_loop_is_entered_anew(fleet, model):
    model.play({"plain": [*[{"call": "tick"}] * 205, "Done."]})
    assert (await fleet.run("Go.", agent="plain")).raise_for_status().final_text == "Done."


async def test_the_gate_comes_after_the_users_middleware(fleet, model):
    model.play({"added": [{"call": {"echo": {"text": "a"}}}, "Done."]})
    result = (await fleet.run("Go.", agent="added")).raise_for_status()
    assert tool_calls(result) == [("echo", 'A\n{"n": 1}')]
    assert events_of(result, ToolCall)[0].arguments == {"text": "A"}


async def test_an_error_that_its_own_tool_returns_is_a_failure(fleet, model):
    model.play({"failing": [{"call": {"ship": {"item": "tea"}}}, "Done."]})
    [call] = events_of((await fleet.run("Go.", agent="failing")).raise_for_status(), ToolCall)
    assert "no tea" in call.error


async def test_a_tool_that_is_given_to_a_subagent_still_waits_for_approval(fleet, model):
    inner = {"when": "Ship it", "call": {"ship": {"item": "tea"}}}
    model.play({"nested": [inner, {"when": "Go", "call": {"ask": {"input": "Ship it."}}}]})
    waiting = await fleet.run("Go.", agent="nested")
    assert [each["tool"] for each in waiting.requests] == ["ship"]


@pytest.mark.parametrize("runtime", ["strands", "pydantic-ai"])  # both read its stream in a thread
async def test_leaving_a_stream_hangs_up_on_bedrock(model, tmp_path, runtime):
    name = "eu.anthropic.claude-sonnet-4-5-20250929-v1:0"
    root = write_project(tmp_path / "project", {"plain": {"model": f"bedrock/{name}"}}, targets=[runtime])
    model.play({name: ["One two three."]})
    with Credentials() as credentials:
        os.environ.update(credentials.variables(tmp_path, model.url))
        async with Fleet(root) as fleet:
            with model.paused():
                events = fleet.stream("Go.")
                await anext(event async for event in events if isinstance(event, TextDelta))
                assert [request.format for request in model.in_flight] == ["bedrock"]
                await events.aclose()
                await until(lambda: not model.in_flight)
        credentials.shutdown()
