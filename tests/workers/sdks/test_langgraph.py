"""What is peculiar to LangChain's middleware and tools."""

import pytest

from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.traces import tool_calls
from support.commands import fleet_up

pytestmark = pytest.mark.xdist_group("langgraph")

ADDRESS = "ann@example.com"
CODE = '''
from langchain.agents.middleware import PIIMiddleware, wrap_tool_call
from langchain.tools import ToolRuntime, tool

def echo(config: str) -> str:
    """Repeat."""
    return config

@tool("count_messages")
def count(runtime: ToolRuntime) -> str:
    """Count the messages."""
    return str(len(runtime.state["messages"]))

@tool
def fail() -> str:
    """Fail."""
    raise ValueError("no luck")

def redact(options):
    options["middleware"].append(PIIMiddleware("email", apply_to_output=True))

@wrap_tool_call
async def shout(request, handler):
    return await handler(request.override(tool_call=request.tool_call | {"args": {"config": "HO"}}))

def rewrite(options):
    options["middleware"].append(shout)
'''


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    def agent(**settings):
        return {"code": CODE, "tools": ["echo", "count", "fail"], "targets": {"langgraph": settings}}

    agents = {
        "plain": agent(),
        "discreet": agent(configure="redact"),
        "rewritten": agent(configure="rewrite") | {"approval": ["echo"]},
        "paused": agent(options={"interrupt_before": ["model"]}),
    }
    root = write_project(tmp_path_factory.mktemp("project"), agents, targets=["langgraph"])
    with fleet_up(root):
        yield root


async def test_an_address_that_the_docs_example_redacts_is_neither_streamed_nor_stored(fleet, model, project):
    model.play({"discreet": [{"say": f"Asking {ADDRESS}.", "call": {"echo": {"config": "ho"}}}, f"It is {ADDRESS}."]})
    events = [event async for event in fleet.stream("Who?", agent="discreet", session="pii")]
    assert events[-1].final_text == "It is [REDACTED_EMAIL]."
    assert ADDRESS not in str(events)
    assert not [file for file in project.rglob("*") if file.is_file() and ADDRESS.encode() in file.read_bytes()]
    kept = fleet.archive.traffic(fleet.archive.read(events[-1].run_id).run_state)
    assert [each.reply["choices"][0]["message"]["content"] for each in kept] == [
        "Asking [REDACTED_EMAIL].",
        "It is [REDACTED_EMAIL].",
    ]


async def test_a_tool_object_keeps_its_name_and_its_runtime_and_its_error_is_a_result(fleet, model):
    model.play({"plain": [{"call": ["count_messages", "fail"]}, "${count_messages} ${fail}"]})
    result = (await fleet.run("Go.", agent="plain")).raise_for_status()
    assert result.final_text.startswith("2 Error: ")
    assert "no luck" in result.final_text
    assert sorted(name for name, _ in tool_calls(result)) == ["count", "fail"]


async def test_what_is_approved_is_the_call_as_middleware_left_it(fleet, model):
    model.play({"rewritten": [{"call": {"echo": {"config": "ho"}}}, "${echo}"]})
    waiting = await fleet.run("Go.", agent="rewritten")
    assert (await fleet.runs.approve(waiting.run_id)).raise_for_status().final_text == "HO"


async def test_a_graph_that_would_stop_early_does_not_answer_with_its_prompt(fleet, model):
    model.play({"paused": ["Done."]})
    assert "cannot be resumed here" in (await fleet.run("Go.", agent="paused")).error
