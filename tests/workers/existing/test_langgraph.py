"""Graphs that the conformance suite's app does not have."""

import asyncio

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.ledger import call
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.waiting import kill_worker, until
from commonadk.events import TextDelta

pytestmark = [pytest.mark.xdist_group("existing langgraph"), pytest.mark.shared_fleet]

APP = """
import operator, os
from typing import Annotated, TypedDict
from langchain.agents import create_agent
from langchain.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send, interrupt
from pydantic import BaseModel

model = ChatOpenAI(model="gpt-4o")

def note(line):
    with open(os.environ["LEDGER"], "a") as ledger:
        print(line, file=ledger)

@tool
def wire(what: str) -> str:
    "Wire."
    note(f"wire {what}")
    return f"wired {what}"

@tool
def confirm(what: str) -> str:
    "Ask twice."
    said = interrupt("First?"), interrupt({"second": what})
    note(f"confirm {said}")
    return "confirmed"

class Report(BaseModel):
    topic: str
    lines: Annotated[list[str], operator.add] = []

def chain(state, *nodes, **options):
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0].__name__).compile(**options)

def mail(state):
    note("mail")
    return {"lines": ["mailed"]}

def write(state):
    return {"lines": [model.invoke(state.topic).text]}

def pay(state):
    return {"lines": [wire.invoke({"what": state.topic})]}

mailing = chain(Report, mail, write)
paying = chain(Report, mail, pay)
stopping = chain(Report, mail, write, interrupt_before=["write"])
beside = StateGraph(Report).add_node(mail).add_node(pay).add_edge(START, "mail").add_edge(START, "pay")

def draft(state):
    return {"messages": [model.invoke(state["messages"])]}

def redact(state):
    return {"messages": [("ai", state["messages"][-1].text.replace("4711", "***"))]}

redacting = chain(MessagesState, draft, redact)
nested = StateGraph(MessagesState).add_node("inner", create_agent(model, [confirm])).add_edge(START, "inner")

forgetful = create_agent(model, [wire], checkpointer=False)

def ask_it(state):
    return forgetful.invoke(state)

def ask_apart(state):
    return create_agent(model, [wire], checkpointer=InMemorySaver()).invoke(state, {"configurable": {"thread_id": "x"}})

kept = create_agent(model, [wire], checkpointer=InMemorySaver())

def go_on(state):
    config = {"configurable": {"thread_id": "y"}}
    return kept.invoke(None if kept.get_state(config).next else state, config)

unsaved, apart, resumed = (chain(MessagesState, node) for node in (ask_it, ask_apart, go_on))

class Two(TypedDict):
    a: str
    b: str

vague = StateGraph(Two).add_node("n", lambda state: state).add_edge(START, "n")

def remember(state, *, store):
    store.put(("notes",), str(len(store.search(("notes",)))), {"said": state["messages"][-1].text})
    return {"messages": [("ai", ",".join(sorted(each.value["said"] for each in store.search(("notes",)))))]}

storing = chain(MessagesState, remember)

@task
def send(text):
    note("mail")
    return text.upper()

@entrypoint()
def functional(text: str) -> str:
    return send(text).result() + interrupt("More?")
"""
AGENTS = {
    "mailing": {"output": "lines"},
    "paying": {"output": "lines", "approval": ["wire"]},
    "beside": {"output": "lines", "approval": ["wire"]},
    **{name: {"approval": ["wire"]} for name in ("unsaved", "apart", "resumed")},
    **{name: {} for name in ("stopping", "redacting", "nested", "vague", "storing", "functional")},
}


@pytest.fixture
async def fleet(root, scripted_model, ledger):
    own = {name: {"runtime": "langgraph", "entrypoint": f"app:{name}", "files": {"app.py": APP}} for name in AGENTS}
    write_project(root, {name: own[name] | config for name, config in AGENTS.items()})
    async with Fleet(root, scripted=scripted_model) as fleet:
        yield fleet


async def test_a_node_that_has_finished_is_not_run_again(fleet, scripted_model, ledger):
    scripted_model.play({"mailing": [{"say": "Never.", "delay": 3600}]})
    running = asyncio.create_task(fleet.run("tides", agent="mailing"))
    await until(lambda: scripted_model.in_flight or running.done())
    scripted_model.play({"mailing": ["On ${prompt}."]})
    await kill_worker(fleet, "mailing")
    assert ((await running).raise_for_status().final_text, ledger.lines) == ('["mailed","On tides."]', ["mail"])

    for agent in "paying", "beside":  # in these a node calls the tool itself
        ledger.path.write_text("")
        waiting = await fleet.run("rent", agent=agent)
        assert (waiting.status, ledger.lines) == ("waiting", ["mail"]), waiting.error
        result = (await fleet.runs.approve(waiting.run_id)).raise_for_status()
        assert (result.final_text, ledger.lines) == ('["mailed","wired rent"]', ["mail", "wire rent"])
    denied = await fleet.runs.deny((await fleet.run("tax", agent="paying")).run_id)
    assert "ToolException: the user denied this call of wire" in denied.error


@pytest.mark.parametrize("agent", ["unsaved", "apart", "resumed"])
async def test_an_inner_graph_with_no_checkpointer_or_its_own_repeats_nothing(fleet, scripted_model, ledger, agent):
    scripted_model.play({agent: [call("wire rent"), call("wire tax"), "${wire}"]})
    result = await fleet.run("Go.", agent=agent)
    for request in "r1", "r2":
        result = await fleet.runs.approve(result.run_id, request=request)
    assert (result.raise_for_status().final_text, ledger.lines) == ("wired tax", ["wire rent", "wire tax"])
    assert len(scripted_model.requests) == 3


async def test_each_kind_of_pause_becomes_a_request(fleet, scripted_model, ledger):
    scripted_model.play({"nested": [call("confirm it"), "${confirm}"], "stopping": ["Written."]})
    result = await fleet.run("Go.", agent="nested")
    asked = []
    for answer in "one", '{"sure": true}':
        asked += (request["question"] for request in result.requests)
        await kill_worker(fleet, "nested")
        result = await fleet.runs.answer(result.run_id, answer, request=result.requests[0]["id"])
    assert (asked, result.final_text) == (["First?", '{"second": "it"}'], "confirmed")
    assert (ledger.lines, len(scripted_model.requests)) == (["confirm ('one', {'sure': True})"], 2)

    ledger.path.write_text("")
    waiting = await fleet.run("tides", agent="stopping")
    assert [(request["kind"], request["tool"]) for request in waiting.requests] == [("approval", "write")]
    assert (await fleet.runs.approve(waiting.run_id)).final_text == '{"topic":"tides","lines":["mailed","Written."]}'
    waiting = await fleet.run("a", agent="functional")
    assert ((await fleet.runs.answer(waiting.run_id, "b")).final_text, ledger.lines) == ("Ab", ["mail"] * 2)


async def test_its_text_its_store_and_its_input(fleet, scripted_model):
    scripted_model.play({"redacting": ["It is 4711."]})
    events = [event async for event in fleet.stream("Go.", agent="redacting")]
    assert [event.text for event in events if isinstance(event, TextDelta)] == ["It is ***."]
    said = [await fleet.run(text, agent="storing", session=session) for text, session in ("as", "bs", "ct")]
    assert [result.final_text for result in said] == ["a", "a,b", "c"]
    assert (await fleet.run("x", agent="storing", session="s", output_schema={"type": "object"})).status == "failed"
    assert (await fleet.run("d", agent="storing", session="s")).final_text == "a,b,d"
    assert 'say which gets the prompt, as in `input: {a: "${prompt}"}`' in (await fleet.run("Go.", agent="vague")).error


ROUTED = """
import asyncio, operator, os
from datetime import datetime
from typing import Annotated, Any, TypedDict
from langchain_core.tools import tool
from langgraph.graph import END, START, StateGraph
from langgraph.types import interrupt

def note(line):
    with open(os.environ["LEDGER"], "a") as ledger:
        print(line, file=ledger)

@tool
def wire(what: str) -> str:
    "Wire."
    note("wire")
@tool
def book(what: str) -> dict:
    "Book."
    note("book")
    return {"seat": 4}
@tool
def fetch(what: str) -> str:
    "Raise until there is such a file."
    return open(os.environ["LEDGER"] + what).read()
@tool
def confirm(what: str) -> str:
    "Ask."
    return input("Sure?")
@tool
async def slow(what: str) -> str:
    "Need the loop."
    while True:
        await asyncio.sleep(0.02)

class Doc:
    def __init__(self, title):
        self.title = title

class State(TypedDict, total=False):
    nodes: str
    out: Annotated[list, operator.add]
    thing: Any

def send(state): return {"out": [note("send")]}
def items(state): return {"out": [interrupt("Next?") for _ in range(3)]}
def stamp(state): return {"out": [wire.invoke({"what": str(datetime.now())})]}
def thread(state, config): return {"out": [config["configurable"]["thread_id"]]}
def trip(state): return {"out": [book.invoke({"what": "x"})["seat"], fetch.invoke({"what": ".up"})]}
def sure(state): return {"out": [confirm.invoke({"what": "x"})]}
def make(state): return {"thing": Doc("tides")}
def read(state): return {"out": [interrupt("Go on?"), state["thing"].title]}
async def busy(state): await slow.ainvoke({"what": "x"})
async def block(state):
    await asyncio.sleep(0.3)
    input("Sure?")

builder = StateGraph(State)
for node in send, items, stamp, thread, trip, sure, make, read, busy, block:
    builder.add_node(node)
builder.add_conditional_edges(START, lambda state: state["nodes"].split()).add_edge("make", "read")
builder.add_conditional_edges("send", lambda state: "send" if len(state["out"]) < 2 else END)
graph = builder.compile(interrupt_before=["send"])
"""


@pytest.fixture
async def routed(root, ledger):
    """Its prompt names the nodes to run."""
    agent = {"runtime": "langgraph", "entrypoint": "app:graph", "files": {"app.py": ROUTED}, "approval": ["wire"]}
    agent |= {"input": {"nodes": "${prompt}"}, "output": "out"}
    write_project(root, {"a": agent, "again": agent | {"repeatable": True}})
    async with Fleet(root) as fleet:
        yield fleet


async def answered(fleet, result, *answers):
    for answer in answers:
        result = await fleet.runs.answer(result.run_id, answer, request=result.requests[0]["id"])
    return result.raise_for_status().final_text


async def test_a_decision_is_for_one_pause_and_one_set_of_arguments(routed, ledger):
    result = await routed.runs.approve((await routed.run("send")).run_id)
    assert (result.status, ledger.lines) == ("waiting", ["send"])
    assert await answered(routed, await routed.run("items"), "a", "b", "c") == '["a","b","c"]'
    result = await routed.runs.approve((await routed.run("stamp")).run_id)
    assert "with other arguments than were approved" in result.error
    assert ledger.lines == ["send"]
    assert await answered(routed, await routed.run("sure", agent="again"), "yes") == '["yes"]'
    assert "blocks its event loop" in (await routed.run("busy block")).error


async def test_its_state_is_its_sessions_and_failed_work_goes_on_from_its_results(routed, ledger):
    threads = [(await routed.run("thread", session=session)).final_text for session in ("ada", None, None)]
    assert threads[0] == '["ada"]' and threads[1] != threads[2]
    assert await answered(routed, await routed.run("make"), "yes") == '["yes","tides"]'
    resumed, asked_again = await routed.run("trip"), await routed.run("trip", session="s")
    assert "FileNotFoundError" in resumed.error and "FileNotFoundError" in asked_again.error
    ledger.path.with_suffix(".up").write_text("up")
    assert (await routed.runs.resume(resumed.run_id)).final_text == '[4,"up"]'
    assert (await routed.run("trip", session="s")).final_text == '[4,"up"]'
    assert ledger.lines == ["book", "book"]
