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
def team(guardrail=strict, **clerks):
    boss = member("boss", llm=LLM(model="gpt-4.1", provider="openai"), tools=[], allow_delegation=True)
    return Crew(agents=[boss, member("clerk", **clerks)], tasks=[task(boss, guardrail=guardrail())])

def stumble(step):
    if getattr(step, "output", "") == "Bad.":
        raise OSError
def coworker():
    return team(lambda: None, step_callback=stumble)
def judged():
    first = task(clerk := member("clerk"), guardrail=lambda output: (output.raw != "Bad.", output.raw))
    return Crew(agents=[clerk], tasks=[first, task(clerk)])
def is_taxed(output):
    return "pay tax" in Path(os.environ["LEDGER"]).read_text(), output.raw
def looking():
    first = task(clerk := member("clerk"), guardrail=is_taxed)
    return Crew(agents=[clerk], tasks=[first, task(clerk)])

from crewai.flow.flow import Flow, start
class Pair(Flow):
    @start()
    def both(self):
        "The crew that begins first is another on a replay."
        has_paid, said = "pay" in Path(os.environ["LEDGER"]).read_text(), {}
        for who in ("bob", "ann") if has_paid else ("ann", "bob"):
            judged = task(clerk := member(who), guardrail=lambda output: (output.raw != "Bad.", output.raw))
            said[who] = Crew(agents=[clerk], tasks=[judged]).kickoff({"task": who}).raw
        member("clerk").kickoff("Wire.")
        return f"{said['ann']} {said['bob']}"
def final():
    clerk = member("clerk", tools=[*worker.tools, tool(result_as_answer=True)(hold)])
    return Crew(agents=[clerk], tasks=[task(clerk, guardrail=strict())])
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

import asyncio, commonadk
from langchain.agents import AgentState
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langgraph.types import Command

def fail_until(line):
    "A fault that passes, so that a replay does not meet it."
    if line not in Path(os.environ["LEDGER"]).read_text():
        raise OSError
def by_hand(state):
    messages, model = [*state["messages"]], ChatOpenAI(model=MODEL).bind_tools([*tools.values()])
    while (reply := model.invoke(messages)).tool_calls:
        messages += [reply, *(tools[each["name"]].invoke(each) for each in reply.tool_calls)]
    if reply.text == "Bad.":
        fail_until("peek")
    return {"messages": [reply]}
looping = one(by_hand)

from langgraph.func import task
@task
def asked(state):
    return agent.invoke(state)["messages"][-1].text
def with_task(state):
    if (answer := asked(state).result()) == "Bad.":
        fail_until("peek")
    return {"messages": [("ai", answer)]}
calling = one(with_task)

class Booking(AgentState):
    seat: str
@tool
def book(runtime: ToolRuntime) -> Command:
    "Book."
    _note("book")
    return Command(update={"seat": "B17", "messages": [ToolMessage("booked", tool_call_id=runtime.tool_call_id)]})
inner = create_agent(ChatOpenAI(model=MODEL), [*TOOLS, book], state_schema=Booking)
def with_subgraph(state):
    answer = inner.invoke(state)
    if answer["messages"][-1].text == "Bad.":
        fail_until("peek")
    return {"messages": [("ai", answer.get("seat") or answer["messages"][-1].text)]}
nesting = one(with_subgraph)
planning = one(lambda state: by_hand(state) and with_subgraph(state))

async def after_one_fault(state):
    "Leaves the call that its prompt names running, or waiting, and makes it again."
    what, is_first = state["messages"][0].text, len(faults) == 2
    if what in ("wire", "watch"):
        asked = {"type": "tool_call", "name": what, "args": {"what": "x"}, "id": "c"}
        going = asyncio.ensure_future(asyncio.to_thread(tools[what].invoke, asked))
    else:
        going = asyncio.ensure_future(commonadk.delegate_async("far", "Pay." if is_first else what))
    if is_first:
        await waiting.ainvoke({"line": {"wire": "", "watch": "watch x"}.get(what, "hold on")})
        raise faults.pop()
    await asyncio.sleep(0)
    await waiting.ainvoke({"line": "", "then": "go"})
    return {"messages": [("ai", str(await going))]}
@tool
async def waiting(line: str, then: str = "") -> str:
    "Keep the turn busy until the ledger has a line."
    while line not in Path(os.environ["LEDGER"]).read_text():
        await asyncio.sleep(0.02)
    return str(then and _note(then))
overlapping = one(after_one_fault)
"""


@pytest.fixture
async def retrying(root):
    def agent(runtime, code, name):
        made = existing(runtime, CLERK["code"], ["pay", "wire", "peek", "watch"], "Help.")
        made["files"]["app.py"] += code
        made |= {"input": {}} if name == "Pair" else {}
        return made | {"entrypoint": f"app:{name}", "idempotent": ["peek", "watch"], "approval": ["wire"]}

    crews = "crew", "lone", "twice", "team", "coworker", "judged", "looking", "final", "Pair"
    graphs = "node", "outer", "beside", "looping", "nesting", "calling", "planning", "overlapping"
    agents = {name: agent("crewai", GUARDED, name) for name in crews}
    agents |= {name: agent("langgraph", FLAKY_NODE, name) for name in graphs}
    edges = [(name, "delegate", "far") for name in ("lone", "judged", "overlapping")]
    write_project(root, agents | {"far": CLERK | {"runtime": "mock"}}, edges)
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
    assert told[2].startswith("paid fee\n\nThis call did not run") and told[2].endswith(
        'pay({"what":"back"}): paid back'
    )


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


def playing(attempts, delegated):
    """The model follows the next of these scripts whenever it is shown no result. Returns what it is told, too."""
    scripts, following, told = {"far": iter(delegated), "own": iter(attempts)}, {}, []

    def reply(request):
        if request.body["model"] == "gpt-4.1":
            return paying_anew(request)
        results = [message["content"] for message in request.body["messages"] if message["role"] == "tool"]
        told.extend(results[-1:])
        who = "far" if request.agent == "far" else "own"
        *calls, answer = following[who] = following[who] if results else next(scripts[who])
        return ScriptedReply.model_validate(call(calls[len(results)]) if calls[len(results) :] else {"say": answer})

    return reply, told


async def approving(fleet, agent, prompt="Go.", **options):
    result = await fleet.run(prompt, agent=agent, **options)
    while result.status == "waiting":
        [_] = result.requests
        result = await fleet.runs.approve(result.run_id)
    return result.raise_for_status().final_text


FEE, FAR, DIE = ["pay fee", "Bad."], delegate("far", "Pay."), {"peek": {"what": "in", "deaths": 1}}
AFTER_A_WAIT = [FEE, ["peek in", "wire rent", "pay fee", "pay fee", "Done."]]
REPLAYED = {
    "a wait": ("looping", AFTER_A_WAIT, "pay fee, peek in, wire rent, pay fee"),
    "a wait in a subgraph": ("nesting", AFTER_A_WAIT, "pay fee, peek in, wire rent, pay fee"),
    "a wait in a task": ("calling", AFTER_A_WAIT, "pay fee, peek in, wire rent, pay fee"),
    "a wait before a subgraph": (
        "planning",
        [["Plan."], FEE, ["peek in", "wire rent", "Plan."], ["pay fee", "pay tax", "Done."]],
        "pay fee, peek in, wire rent, pay tax",
    ),
    "a kill in a subgraph": ("nesting", [FEE, [DIE, "pay fee", "Done."]], "pay fee, peek in, peek in"),
    "a guardrail that has changed its mind": (
        "looking",
        [["pay fee", "Paid."], ["pay tax", "Paid."], ["wire rent", "pay tax", "Done."]],
        "pay fee, pay tax, wire rent, pay tax",
    ),
}


@pytest.mark.parametrize(("agent", "attempts", "done"), REPLAYED.values(), ids=REPLAYED)
async def test_a_replay_goes_on_with_the_latest_attempt(retrying, ledger, agent, attempts, done):
    fleet, provider = retrying
    provider.fault, _ = playing(attempts, [])
    assert (await approving(fleet, agent), ledger.lines) == ("Done.", done.split(", "))


async def test_a_replayed_verdict_is_that_of_its_own_task(retrying, ledger):
    fleet, provider = retrying
    scripts = [FEE, ["pay fee", "Ann."], ["Bob."], ["wire rent", "Done."]]
    provider.fault, _ = playing(scripts, [])
    assert (await approving(fleet, "Pair"), ledger.lines) == ("Ann. Bob.", ["pay fee", "wire rent"])


async def test_a_coworkers_own_retry_repeats_no_effect(retrying, ledger):
    fleet, provider = retrying
    provider.fault, _ = playing([FEE, ["wire rent", "pay fee", "Done."]], [])
    await approving(fleet, "coworker")
    assert ledger.lines == ["pay fee", "wire rent"]


@pytest.mark.parametrize(
    ("agent", "attempts", "answer"),
    [
        ("nesting", [[{"book": {}}, "pay fee", "Bad."], [{"book": {}}, "pay fee", "Done."]], "B17"),
        ("final", [["hold on", ""], ["pay fee", "hold on", ""], ["hold on", ""]], "held on"),
    ],
)
async def test_a_call_that_does_not_run_again_keeps_its_whole_result(retrying, ledger, agent, attempts, answer):
    (fleet, provider), _ = retrying, ledger.let_go()
    provider.fault, _ = playing(attempts, [])
    assert await approving(fleet, agent) == answer and len(ledger.lines) == len({*ledger.lines}) == 3


async def test_what_a_rejected_attempts_delegate_did_counts_once_and_only_for_that_task(retrying, ledger):
    fleet, provider = retrying
    pays, idles = ["pay fee", "Paid."], ["Nothing."]
    first_run = [[FAR, "Bad."], [FAR, "wire rent", FAR, "Fine."], ["Done."]]
    second_run = [["pay tax", FAR, "Bad."], ["pay tax", FAR, "Fine."], [FAR, "Done."]]
    provider.fault, told = playing(first_run + second_run, [pays] * 4 + [idles, pays])
    await approving(fleet, "judged", session="s")
    assert ledger.lines == ["pay fee", "wire rent", "pay fee"]
    await approving(fleet, "judged", session="s")
    assert ledger.lines[3:] == ["pay tax", "pay fee", "pay fee"]
    [notice] = (each for each in told if "did not run" in each)
    assert notice.startswith("paid tax") and "far called pay" in notice


@pytest.mark.parametrize(
    ("prompt", "done"),
    [
        ("wire", ["wire x"]),
        ("watch", ["watch x", "watch x"]),
        ("Pay.", ["hold on", "pay fee"]),
        ("Pay it.", ["hold on", "pay fee"]),
    ],
    ids=["waits for a person", "is idempotent and stuck", "is a delegation", "is a delegation in other words"],
)
async def test_a_retry_meets_a_call_of_the_last_attempt_that(retrying, ledger, prompt, done):
    fleet, provider = retrying
    provider.fault, _ = playing([], [["hold on", "pay fee", "Paid."]] * 2)
    await approving(fleet, "overlapping", prompt)
    assert [line for line in ledger.lines if line != "go"] == done
