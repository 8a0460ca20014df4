"""An SDK, or an app, that begins its work anew within one turn."""

from collections import Counter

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


GUARDED = """
def strict():
    verdicts = [False, False, True]
    return lambda output: (verdicts.pop(0), output.raw)
def member(role, **more):
    return Agent(role=role, goal=SKILL, backstory=SKILL, **{"llm": llm, "tools": worker.tools} | more)
def task(agent, **more):
    return Task(description="{task}", expected_output="An answer.", agent=agent, **more)
def crew():
    return Crew(agents=[clerk := member("clerk")], tasks=[task(clerk, guardrail=strict())])
def lone():
    return member("clerk", guardrail=strict())
def twice():
    return Crew(agents=[clerk := member("clerk")], tasks=[task(clerk), task(clerk, guardrail=strict())])
def team():
    boss = member("boss", llm=LLM(model="gpt-4.1", provider="openai"), tools=[], allow_delegation=True)
    return Crew(agents=[boss, member("clerk")], tasks=[task(boss, guardrail=strict())])
"""
FLAKY_NODE = """
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy
from langchain.tools import tool
tools, faults = {each.__name__: tool(each) for each in TOOLS}, [OSError(), OSError()]
def work(state):
    reply = ChatOpenAI(model=MODEL).bind_tools([*tools.values()]).invoke(state["messages"])
    results = [tools[each["name"]].invoke(each) for each in reply.tool_calls]
    tools["pay"].invoke({"what": "itself"})
    if faults:
        raise faults.pop()
    return {"messages": [("ai", results[0].content)]}
policy = RetryPolicy(initial_interval=0.01, jitter=False, retry_on=OSError)
node = StateGraph(MessagesState).add_node(work, retry_policy=policy).add_edge(START, "work").compile()
"""


@pytest.fixture
async def retrying(root):
    def agent(runtime, code, name):
        made = existing(runtime, CLERK["code"], ["pay", "wire", "peek"], "Help.")
        made["files"]["app.py"] += code
        return made | {"entrypoint": f"app:{name}", "idempotent": ["peek"], "approval": ["wire"]}

    agents = {name: agent("crewai", GUARDED, name) for name in ("crew", "lone", "twice", "team")}
    write_project(root, agents | {"node": agent("langgraph", FLAKY_NODE, "node")})
    with Provider() as provider:
        async with Fleet(root, scripted=provider) as fleet:
            yield fleet, provider


def paying_anew(request):
    """As a model would: it makes its calls whenever it is shown no result."""
    has_results = any(message["role"] == "tool" for message in request.body["messages"])
    if request.body["model"] == "gpt-4.1":
        order = {"delegate_work_to_coworker": {"coworker": "clerk", "task": "Pay.", "context": "None."}}
        return ScriptedReply.model_validate({"say": "paid fee"} if has_results else call(order))
    return ScriptedReply.model_validate({"say": "paid fee"} if has_results else call("pay fee", "pay fee", "peek in"))


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        ("crew", {"pay fee": 2, "peek in": 3}),
        ("lone", {"pay fee": 2, "peek in": 3}),
        ("team", {"pay fee": 2, "peek in": 3}),
        ("twice", {"pay fee": 4, "peek in": 4}),
        ("node", {"pay fee": 2, "peek in": 3, "pay itself": 3}),
    ],
)
async def test_a_retry_repeats_no_effect_of_an_earlier_attempt(retrying, ledger, agent, expected):
    fleet, provider = retrying
    provider.fault = paying_anew
    assert (await fleet.run("Go.", agent=agent)).raise_for_status().final_text == "paid fee"
    assert Counter(ledger.lines) == expected


@pytest.mark.parametrize("agent", ["crew", "team"])
async def test_nor_does_it_after_a_wait_in_a_later_attempt(retrying, ledger, agent):
    fleet, provider = retrying

    def reply(request):
        is_due = "peek in" in ledger.lines and paying_anew(request).call and request.body["model"] == "gpt-4o"
        return ScriptedReply.model_validate(call("wire rent", "pay fee")) if is_due else paying_anew(request)

    provider.fault = reply
    waiting = await fleet.run("Go.", agent=agent)
    assert (await fleet.runs.approve(waiting.run_id)).raise_for_status().final_text == "paid fee"
    assert Counter(ledger.lines) == {"pay fee": 2, "peek in": 1, "wire rent": 1}
