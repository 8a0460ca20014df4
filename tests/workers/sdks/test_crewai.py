"""What is peculiar to the crewai runtime: its global hooks, its names for tools, and its built crew."""

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.traces import tool_calls
from commonadk.events import TextDelta

pytestmark = pytest.mark.xdist_group("crewai")

TWINS = '''
def sendMail(self: str) -> str:
    """Camel."""
    return f"camel {self}"

def send_mail() -> str:
    """Snake."""
    return "snake"
'''
OWN = '''
from crewai.tools import tool

@tool("Ship It", result_as_answer=True)
def ship(item: str) -> str:
    """Ship."""
    raise ValueError(f"no {item}")
'''
GLOBAL = '''
from crewai.hooks import after_llm_call, before_tool_call

@after_llm_call
def redact(context):
    return context.response.replace("4711", "***")

@before_tool_call
def broken(context):
    raise RuntimeError("the policy is down")

def pay() -> str:
    """Pay."""
    return "paid"
'''


def project(root, agents):
    return write_project(root, agents, targets=["crewai"])


async def test_names_that_crewai_changes_lead_to_the_right_tools(tmp_path, model):
    root = project(tmp_path, {"twins": {"code": TWINS}, "own": {"code": OWN, "tools": ["ship"]}})
    twins = {"call": [{"send_mail_2": {"self": "a"}}, {"send_mail": {}}]}
    model.play({"twins": [twins, "Done."], "own": [{"call": {"ship_it": {"item": "tea"}}}, "Sorry."]})
    async with Fleet(root, scripted=model) as fleet:
        first, second = [(await fleet.run("Go.", agent=name)).raise_for_status() for name in ("twins", "own")]
    assert sorted(tool_calls(first)) == [("sendMail", "camel a"), ("send_mail", "snake")]
    assert [name for name, _ in tool_calls(second)] == ["ship"]
    assert (second.final_text, model.requests[-1].calls[0].result) == ("Sorry.", "Error: ValueError: no tea")


async def test_global_hooks_guard_the_answer_and_fail_closed(tmp_path, model):
    model.play({"payer": [{"when": "code", "say": "It is 4711."}, {"when": "Pay", "call": "pay"}, "Paid."]})
    async with Fleet(project(tmp_path, {"payer": {"code": GLOBAL, "tools": ["pay"]}}), scripted=model) as fleet:
        events = [event async for event in fleet.stream("The code?")]
        failed = await fleet.run("Pay.")
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == "It is ***."
    assert ("the policy is down" in failed.error, tool_calls(failed)) == (True, [])
