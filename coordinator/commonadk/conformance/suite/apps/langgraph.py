import operator
from dataclasses import dataclass
from typing import Annotated

import effects
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, PIIMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

TO_WORKER = ["Over to the worker."]

model = ChatOpenAI(model="gpt-4o", max_retries=0)
tools = [tool(function) for function in effects.TOOLS]


def _loop(state=MessagesState, own=tools, first=None, context=None):
    async def think(state):
        system = {"role": "system", "content": effects.instructions()}
        return {"messages": [await model.bind_tools(own).ainvoke([system, *state["messages"]])]}

    graph = StateGraph(state, context).add_node("think", think, input_schema=state)
    graph.add_node("tools", ToolNode(own, handle_tool_errors=True))
    if first:
        graph.add_node("first", first).add_edge("first", "think")
    return (
        graph.add_edge(START, "first" if first else "think")
        .add_conditional_edges("think", tools_condition)
        .add_edge("tools", "think")
    )


clerk = _loop().compile()
pauser = create_agent(model, tools, middleware=[HumanInTheLoopMiddleware({"wire": True})])
guarded = create_agent(model, tools, middleware=[PIIMiddleware("code", detector="4711", apply_to_output=True)])


def boss(state):
    return {"messages": [("user", model.invoke(state["messages"]).text)]}


team = StateGraph(MessagesState).add_node(boss).add_node("worker", create_agent(model, tools))
team.add_edge(START, "boss").add_edge("boss", "worker")


def _ask(state):
    question = model.invoke(state["messages"])
    return {"messages": [question, ("user", interrupt(question.text))]}


asker = _loop(first=_ask)


async def _mail_and_think(state):
    effects.mail()
    return {"messages": [(await clerk.ainvoke(state))["messages"][-1]]}


mailer = StateGraph(MessagesState).add_node("mail", _mail_and_think).add_edge(START, "mail")


class Notes(MessagesState):
    notes: Annotated[list[str], operator.add]


@tool
def note(what: str, runtime: ToolRuntime) -> Command:
    """Keep a note."""
    return Command(update={"notes": [what], "messages": [ToolMessage("noted", tool_call_id=runtime.tool_call_id)]})


@tool
def recall(runtime: ToolRuntime) -> str:
    """Read the notes."""
    return ",".join(runtime.state["notes"])


keeper = _loop(Notes, [note, recall, *tools])


@dataclass
class Caller:
    user_id: str = ""
    tier: int | None = None


@tool
def whoami(runtime: ToolRuntime[Caller]) -> str:
    """Look at the caller."""
    given = runtime.config["configurable"]
    assert runtime.context == Caller(given["user_id"], given.get("tier"))
    return effects.seen(given["user_id"], given["thread_id"], given.get("tier"))


def make_cashier():
    return _loop(own=[whoami, *map(tool, effects.CASHIERS)], context=Caller)
