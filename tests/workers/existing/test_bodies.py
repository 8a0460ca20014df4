"""Replays and canned results of the tools that the conformance suite's apps do not have."""

import asyncio

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK, call
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.replays import recorded, replayed, step_of
from commonadk.evals.evaluate import evaluate

pytestmark = pytest.mark.xdist_group("existing-bodies")

TOOLS = """
import ledger_tools
from pydantic import BaseModel

class Order(BaseModel):
    amount: int

def table(what: str) -> dict:
    "Return a dict."
    return {"é": ledger_tools.pay(what), "rows": (1, None)}

def model(what: str) -> Order:
    "Return an object."
    return Order(amount=len(ledger_tools.pay(what)))

def invalid(what: str) -> str:
    "Raise an error that cannot be constructed."
    Order(amount=ledger_tools.pay(what))

def local(what: str) -> str:
    "Raise an error whose class only this function has."
    class Mine(Exception): ...
    raise Mine(ledger_tools.pay(what))

def group(what: str) -> str:
    "Raise several errors."
    raise ExceptionGroup("both", [KeyError(ledger_tools.pay(what)), OSError("full")])

ALL = [table, model, invalid, local, group]
"""
# Each app's `other` is a tool whose body cannot be watched, or must return a form of its own.
APPS = {
    "strands": """
import ledger_tools, plain
from strands import Agent, tool
from strands.models.openai import OpenAIModel

@tool
async def other(what: str):
    "Stream."
    yield "soon"
    yield ledger_tools.pay(what)

agent = Agent(model=OpenAIModel(model_id="gpt-4o"), tools=[other, *map(tool, plain.ALL)])
""",
    "autogen": """
import ledger_tools, plain
from autogen_agentchat.agents import AssistantAgent
from autogen_core.tools import BaseToolWithState
from autogen_ext.models.openai import OpenAIChatCompletionClient
from pydantic import BaseModel

class What(BaseModel):
    what: str

class Other(BaseToolWithState):
    paid = 0

    async def run(self, args, cancellation_token):
        self.paid += len(ledger_tools.pay(args.what))
        return plain.Order(amount=self.paid)

    def return_value_as_string(self, value):
        return f"{value.amount} of {self.paid}"

    def save_state(self):
        return plain.Order(amount=self.paid)

    def load_state(self, state):
        self.paid = state.amount

tools = [Other(What, plain.Order, plain.Order, "other", "Count."), *plain.ALL]
agent = AssistantAgent("a", OpenAIChatCompletionClient(model="gpt-4o"), tools=tools, max_tool_iterations=10)
""",
    "agent-framework": """
import copy, ledger_tools, plain
from agent_framework import Agent, tool
from agent_framework.openai import OpenAIChatCompletionClient

@tool(result_parser=lambda order: str(order.amount))
async def other(what: str):
    copy.deepcopy(other.func)
    return plain.model(what)

agent = Agent(client=OpenAIChatCompletionClient(model="gpt-4o"), tools=[other, *plain.ALL])
""",
    "claude": """
import plain
from claude_agent_sdk import ClaudeAgentOptions, create_sdk_mcp_server, tool

def as_tool(function, name=None):
    async def run(arguments):
        return {"content": [{"type": "text", "text": str(function(**arguments))}]}

    return tool(name or function.__name__, "A tool.", {"what": str})(lambda arguments: run(arguments))

office = create_sdk_mcp_server("office", "1", [as_tool(plain.model, "other"), *map(as_tool, plain.ALL)])
agent = ClaudeAgentOptions(
    model="claude-sonnet-4-5", tools=[], mcp_servers={"office": office}, allowed_tools=["mcp__office"]
)
""",
    "pydantic-ai": """
import ledger_tools, plain
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.models.openai import OpenAIChatModel

def other(what: str):
    raise ModelRetry(ledger_tools.pay(what))

agent = Agent(OpenAIChatModel("gpt-4o"), tools=[other, *plain.ALL])
""",
}


@pytest.fixture(params=APPS)
def runtime(request):
    return request.param


@pytest.fixture
def project(root, runtime, ledger):
    files = {"app.py": APPS[runtime], "plain.py": TOOLS, "ledger_tools.py": CLERK["code"]}
    return write_project(root, {"a": {"runtime": runtime, "entrypoint": "app:agent", "files": files}})


async def test_each_kind_of_outcome_replays_as_it_was(project, runtime, scripted_model, ledger, tmp_path):
    names = ["other", "table", "model", "invalid", *(["local", "group"] * (runtime != "pydantic-ai"))]  # fatal there
    scripted_model.play({"a": [*(call(f"{name} {name}") for name in names), "Done."]})
    async with Fleet(project, scripted=scripted_model) as fleet:
        recording = recorded(fleet, project, (await fleet.run("Go.")).raise_for_status(), tmp_path)
        assert await replayed(fleet, project, recording) == ""
    assert all("returned" in step_of(recording, name).sdk["body"] for name in ("table", "model"))
    assert sorted(ledger.lines) == sorted(f"pay {name}" for name in names)


@pytest.mark.slow
async def test_a_canned_result_is_a_success_and_runs_nothing(project, scripted_model, ledger):
    scripted_model.play({"a": [call("table a", "other b"), "Done."]})
    case = {"prompt": "Go.", "canned": {"table": {"rate": 4711}, "other": "no rain"}}
    await asyncio.to_thread(evaluate, project, [case], scripted=scripted_model)
    sent = scripted_model.requests[-1].data.replace(b" ", b"")
    assert (b"4711" in sent, b"norain" in sent, b'"is_error":true' in sent, ledger.lines) == (True, True, False, [])


@pytest.mark.slow
async def test_a_canned_error_is_raised_in_the_sdk(project, runtime, scripted_model, ledger):
    scripted_model.play({"a": [call("table a"), "Done."]})
    case = {"prompt": "Go.", "canned": [{"tool": "table", "error": "no luck"}]}
    await asyncio.to_thread(evaluate, project, [case], scripted=scripted_model)
    words = {"strands": "Error: RuntimeError - no luck", "agent-framework": "Error: Function failed."}
    if runtime == "pydantic-ai":  # which lets a tool's error end the run
        assert len(scripted_model.requests) == 1
    else:
        assert f'"{words.get(runtime, "no luck")}' in scripted_model.requests[-1].data.decode()
    assert ledger.lines == []
