"""`when:` under `approval:`, and a person's edit of a call."""

import json
import time

import pytest

from commonadk.conformance.kit.projects import write_project
from commonadk.errors import InvalidRequest
from support.commands import commonadk

pytestmark = pytest.mark.xdist_group("policies")

TOOLS = '''
from decimal import Decimal
from pydantic import BaseModel, Field

class Line(BaseModel):
    price: Decimal

def refund(order: str, amount: float = 500) -> dict:
    """Pay back."""
    return {"order": order, "amount": amount}

def buy(items: list[Line], note: str = Field("", max_length=5)) -> str:
    """Buy."""
    return "bought"

def close(account: str) -> str:
    """Close."""
    return "closed"
'''
RULES = [
    {"tool": "refund", "when": "amount > 100"},
    {"tool": "buy", "when": "sum(line.price for line in items) > values.limit"},
    {"tool": "close", "when": "user != 'admin'"},
    {"tool": "delegate_to_legal", "when": "'sue' in message.lower()"},
    {"tool": "transfer_to_legal", "when": "user == null"},
    {"tool": "write_file", "when": "not path.startswith('drafts/')"},
]


@pytest.fixture(scope="module")
def project(folder):
    agents = {"clerk": {"code": TOOLS, "approval": RULES, "builtins": ["workspace"]}, "legal": {}}
    return write_project(folder / "common", agents, [("clerk", "delegate", "legal"), ("clerk", "handoff", "legal")])


@pytest.fixture
def ask(fleet, model):
    async def ask(tool, arguments, **options):
        model.play({"clerk": [{"call": {tool: arguments}}, "Done."], "legal": ["Legal: ${prompt}"]})
        return await fleet.run("Go.", **options)

    return ask


@pytest.mark.parametrize(
    ("tool", "arguments", "options", "reason"),
    [
        ("refund", {"order": "A", "amount": 100}, {}, None),
        ("refund", {"order": "A", "amount": "99"}, {}, None),
        ("refund", {"order": "A", "amount": "101"}, {}, "because amount > 100"),
        ("refund", {"order": "A"}, {}, "because amount > 100"),
        ("refund", {"order": "A", "amount": "NaN"}, {}, "cannot be evaluated"),
        ("buy", {"items": '[{"price": "4.50"}]'}, {"context": {"limit": 5}}, None),
        ("buy", {"items": [{"price": 3}, {"price": 3}]}, {"context": {"limit": 5}}, "because sum("),
        ("buy", {"items": []}, {}, "`values` is an object, and has no `limit`"),
        ("buy", {"items": []}, {"context": {"limit": "5"}}, "cannot be evaluated"),
        ("close", {"account": "admin"}, {"user": "admin"}, None),
        ("close", {"account": "admin"}, {}, "because user != 'admin'"),
        ("delegate_to_legal", {"message": "Read this."}, {}, None),
        ("delegate_to_legal", {"message": "Sue them."}, {}, "because 'sue' in"),
        ("transfer_to_legal", {}, {"user": "dana"}, None),
        ("transfer_to_legal", {}, {}, "because user == null"),
        ("write_file", {"path": "drafts/a", "content": "x"}, {}, None),
        ("write_file", {"path": "a", "content": "x"}, {}, "because not path"),
    ],
)
async def test_a_call_waits_unless_its_condition_is_false(fleet, ask, tool, arguments, options, reason):
    result = await ask(tool, arguments, **options)
    assert result.status == ("waiting" if reason else "finished")
    if reason:
        assert reason in result.requests[0]["reason"]
        assert (await fleet.runs.approve(result.run_id)).status == "finished"
    [call] = (await fleet.runs.show(result.run_id))["calls"]
    assert (call["state"], call["failed"]) == ("done", False)


async def test_nobody_is_asked_about_a_call_that_its_tool_would_refuse(ask, told):
    assert (await ask("refund", {"order": "A", "amount": "lots"})).status == "finished"
    assert told("clerk")[0].startswith("Error: invalid arguments for refund: amount")


async def test_an_edited_call_runs_with_the_edit_and_the_model_and_the_journal_know(fleet, model, ask):
    began, waiting = time.time(), await ask("refund", {"order": "A", "amount": 500})
    await fleet.runs.approve(waiting.run_id, arguments={"amount": 200}, user="lee")
    [seen] = model.requests[-1].calls
    result, _, note = seen.result.partition("\n\n")
    assert (seen.arguments["amount"], json.loads(result)["amount"]) == (500, 200)
    assert (
        note
        == '(A person changed the arguments before approving this call. It ran with: {"order": "A", "amount": 200})'
    )
    [call] = (await fleet.runs.show(waiting.run_id))["calls"]
    assert (call["proposed"]["amount"], call["arguments"]["amount"], call["decided_by"]) == (500, 200, "lee")
    assert began < call["decided_at"] < time.time()


@pytest.mark.parametrize(
    ("tool", "arguments", "changes", "cause"),
    [
        ("refund", {"order": "A"}, {"amount": "lots"}, "amount: Input should be a valid number"),
        ("refund", {"order": "A"}, {"amout": 5}, "amout: Extra inputs are not permitted"),
        ("buy", {"items": []}, {"note": "too long"}, "note: String should have at most 5"),
        ("delegate_to_legal", {"message": "Sue."}, {"message": 5}, "is not of type 'string'"),
        ("delegate_to_legal", {"message": "Sue."}, {"message": " "}, "`message` is empty"),
        ("delegate_to_legal", {"message": "Sue."}, {"mesage": "x"}, "did you mean `message`"),
        ("write_file", {"path": "a", "content": "x"}, {"path": ""}, "path: String should have at least 1"),
    ],
)
async def test_an_invalid_edit_is_refused_and_the_call_goes_on_waiting(fleet, ask, tool, arguments, changes, cause):
    waiting = await ask(tool, arguments)
    with pytest.raises(InvalidRequest, match=f"r1 goes on waiting.*{cause}"):
        await fleet.runs.approve(waiting.run_id, arguments=changes)
    shown = await fleet.runs.show(waiting.run_id)
    assert (shown["status"], shown["requests"], shown["calls"][0]["decision"]) == ("waiting", waiting.requests, None)


async def test_a_delegate_gets_the_edited_message(fleet, ask, told):
    waiting = await ask("delegate_to_legal", {"message": "Sue."})
    await fleet.runs.approve(waiting.run_id, arguments={"message": "Settle."})
    assert told("clerk")[0].startswith("Legal: Settle.\n\n(A person changed")


async def test_the_command_keeps_text_as_text_and_shows_who_decided(project, ask, told):
    waiting = await ask("refund", {"order": "A", "amount": 500})
    assert (
        "takes KEY=VALUE" in commonadk("runs", "approve", project, waiting.run_id, "--set", "amount", status=1).stderr
    )
    commonadk("runs", "approve", project, waiting.run_id, "--set", "order=007", "--set", "amount=1e2", "--user", "lee")
    assert told("clerk")[0].startswith('{"order":"007","amount":100.0}')
    story = commonadk("runs", "show", project, waiting.run_id).stdout
    assert "[r1] refund was approved by lee at " in story
    assert 'with {"order": "007", "amount": 100.0} in place of {"order": "A", "amount": 500}' in story
