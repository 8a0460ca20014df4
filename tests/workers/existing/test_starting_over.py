"""An SDK, or an app, that begins its work anew within one turn after its provider has failed."""

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK, call
from commonadk.conformance.kit.projects import write_project
from commonadk.scripted.script import ScriptedReply
from support.apps import existing
from support.provider import Provider

pytestmark = [pytest.mark.xdist_group("starting over"), pytest.mark.shared_fleet]

RETRYING_NODE = """
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy
from langchain.tools import tool
tools = {each.__name__: tool(each) for each in TOOLS}
model = ChatOpenAI(model=MODEL).bind_tools([*tools.values()])
def work(state):
    for _ in range(ROUNDS):
        reply = model.invoke(state["messages"])
        results = [tools[each["name"]].invoke(each) for each in reply.tool_calls]
        answer = model.invoke([*state["messages"], reply, *results])
    return {"messages": [answer]}
policy = RetryPolicy(initial_interval=0.01, jitter=False, retry_on=Exception)
agent = StateGraph(MessagesState).add_node(work, retry_policy=policy).add_edge(START, "work").compile()
"""


async def outcome(root, runtime, faults, rounds=1, **config):
    """`faults` has, for each request in turn, a status to fail with or None."""
    agent, due = existing(runtime, CLERK["code"], ["pay", "wire"], "Help."), [*faults]
    agent["files"]["app.py"] += f"ROUNDS = {rounds}{RETRYING_NODE}" * (runtime == "langgraph")
    with Provider({"a": [call("pay fee", "wire rent"), "${pay}"]}) as provider:
        provider.fault = lambda request: due and (status := due.pop(0)) and ScriptedReply(error=status)
        async with Fleet(write_project(root, {"a": agent | config}), scripted=provider) as fleet:
            result = await fleet.run("Go.")
            result = await fleet.runs.approve(result.run_id) if config else result
    assert result.raise_for_status() and not due
    return result.final_text


@pytest.mark.parametrize(
    ("runtime", "faults", "config"),
    [
        ("crewai", [None, 400], {}),
        ("crewai", [None, 503, 503, 503], {"approval": ["wire"]}),
        ("langgraph", [None, 400, 400], {}),
    ],
)
async def test_its_calls_get_their_recorded_results(root, ledger, runtime, faults, config):
    assert await outcome(root, runtime, faults, **config) == "paid fee"
    assert sorted(ledger.lines) == ["pay fee", "wire rent"]


@pytest.mark.parametrize("faults", [[None, 503], [None, None, 503], [None, None, None, 400]])
async def test_work_that_is_done_twice_on_purpose_is_done_twice(root, ledger, faults):
    assert await outcome(root, "langgraph", faults, rounds=2) == "paid fee"
    assert sorted(ledger.lines) == ["pay fee"] * 2 + ["wire rent"] * 2
