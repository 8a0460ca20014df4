"""An SDK that begins a task anew after a guardrail's veto or an error, with a model that has forgotten its calls."""

from collections import Counter

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK, call, delegate
from commonadk.conformance.kit.projects import write_project
from commonadk.scripted.script import ScriptedReply
from support.apps import existing
from support.provider import Provider

pytestmark = [pytest.mark.xdist_group("starting over"), pytest.mark.shared_fleet]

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

from langgraph.prebuilt import ToolNode
def one(node):
    return StateGraph(MessagesState).add_node("one", node, retry_policy=policy).add_edge(START, "one").compile()
def ask(state):
    answer = agent.invoke(state)
    if faults:
        raise faults.pop()
    return answer
outer = one(ask)

@tool
def shaky() -> str:
    "Fail twice, and then let `hold` go."
    if faults:
        raise faults.pop()
    _note("go")
    return "steady"
both = [{"name": "hold", "args": {"what": "on"}, "id": "h"}, {"name": "shaky", "args": {}, "id": "s"}]
asking = {"messages": [{"role": "ai", "content": "", "tool_calls": both}]}
beside = StateGraph(MessagesState).add_node("ask", lambda _: asking)
beside.add_node("run", ToolNode([tool(hold), shaky]), retry_policy=policy).add_edge(START, "ask").add_edge("ask", "run")
"""


@pytest.fixture
async def retrying(root):
    def agent(runtime, code, name):
        made = existing(runtime, CLERK["code"], ["pay", "wire", "peek"], "Help.")
        made["files"]["app.py"] += code
        return made | {"entrypoint": f"app:{name}", "idempotent": ["peek"], "approval": ["wire"]}

    agents = {name: agent("crewai", GUARDED, name) for name in ("crew", "lone", "twice", "team")}
    agents |= {name: agent("langgraph", FLAKY_NODE, name) for name in ("node", "outer", "beside")}
    write_project(root, agents | {"far": CLERK | {"runtime": "mock"}}, [("lone", "delegate", "far")])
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
        ("outer", {"pay fee": 2, "peek in": 3}),
    ],
)
async def test_a_retry_repeats_no_effect_of_an_earlier_attempt(retrying, ledger, agent, expected):
    fleet, provider = retrying
    provider.fault = paying_anew
    assert "paid fee" in (await fleet.run("Go.", agent=agent)).raise_for_status().final_text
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


async def test_a_call_that_is_still_running_is_waited_for(retrying, ledger):
    assert (await retrying[0].run("Go.", agent="beside")).raise_for_status().final_text == "steady"
    assert sorted(ledger.lines) == ["go", "hold on"]


async def test_the_model_is_told_what_was_done_since_and_can_insist(retrying, ledger):
    (fleet, provider), told = retrying, []

    def reply(request):
        results = [message["content"] for message in request.body["messages"] if message["role"] == "tool"]
        told.extend(results[-1:])
        due = [call("pay fee")] * 2 if "pay back" in ledger.lines else [call("pay fee"), call("pay back")]
        is_done = results[1:] or ledger.lines.count("pay fee") == 2
        return ScriptedReply.model_validate({"say": "Done."} if is_done else due[len(results)])

    provider.fault = reply
    (await fleet.run("Go.", agent="crew")).raise_for_status()
    assert ledger.lines == ["pay fee", "pay back", "pay fee"]
    assert told[2].startswith("This call did not run") and told[2].endswith('pay({"what":"back"}): paid back')


async def test_a_delegate_is_asked_again_and_repeats_no_effect(retrying, ledger):
    (fleet, provider), asked = retrying, []

    def reply(request):
        if any(message["role"] == "tool" for message in request.body["messages"]):
            return ScriptedReply(say="Done.")
        asked.extend([request.prompt] * (request.agent == "far"))
        step = call("pay fee") if request.agent == "far" else call(delegate("far", f"Try {len(asked)}."))
        return ScriptedReply.model_validate(step)

    provider.fault = reply
    (await fleet.run("Go.", agent="lone")).raise_for_status()
    assert (asked, ledger.lines) == (["Try 0.", "Try 1.", "Try 2."], ["pay fee"])
