"""What an existing Pydantic AI agent can be and do, beyond the conformance suite's app."""

import json

import pytest

from commonadk.conformance.kit.ledger import call
from commonadk.conformance.kit.traces import tool_calls

pytestmark = [pytest.mark.xdist_group("existing-pydantic-ai"), pytest.mark.shared_fleet]

RUNTIME = "pydantic-ai"
APP = """
import os
from dataclasses import dataclass, field
from datetime import timedelta

from pydantic import BaseModel
from pydantic_ai import Agent, ApprovalRequired, CallDeferred, DeferredToolRequests, ModelRetry, RunContext
from pydantic_ai.toolsets import FunctionToolset

def effect(line):
    with open(os.environ["LEDGER"], "a") as ledger:
        print(line, file=ledger)
    return line

def wire(what: str) -> str:
    return effect(f"wire {what}")

class Receipt(BaseModel):
    code: str
    took: timedelta = timedelta(seconds=1)

@dataclass
class Deps:
    tried: list[str] = field(default_factory=list)

picky = Agent("openai:gpt-4o", deps_type=Deps, output_type=Receipt, toolsets=[FunctionToolset([wire]).prefixed("bank")])

@picky.tool(retries=2)
def pay(ctx: RunContext[Deps], what: str) -> Receipt:
    ctx.deps.tried.append(effect(f"pay {what}"))
    if what == "nothing":
        raise ModelRetry("name a bill")
    return Receipt(code=None if what == "void" else what)

@picky.output_validator
def with_tries(ctx: RunContext[Deps], receipt: Receipt) -> Receipt:
    return Receipt(code=f"{receipt.code} after {len(ctx.deps.tried)}")

wary = Agent("openai:gpt-4o", output_type=[str, DeferredToolRequests])

@wary.tool
def spend(ctx: RunContext, what: str, times: int = 1) -> str:
    if not ctx.tool_call_approved:
        raise ApprovalRequired
    return effect(f"spend {what}")

@wary.tool_plain
def ask(question: str) -> str:
    raise CallDeferred(kind="question")

@wary.tool_plain
def elsewhere(what: str) -> str:
    raise CallDeferred

@wary.system_prompt
def greet() -> str:
    return effect("greet")
"""


async def test_retries_and_deps_outlast_a_wait_and_structured_output_is_json(fleet_of, scripted_model, ledger):
    steps = [call("pay nothing"), call("pay void"), call("pay fee"), call("bank_wire rent")]
    scripted_model.play({"a": [*steps, {"call": {"final_result": {"code": "A1"}}}]})
    async with fleet_of("picky", context="app:Deps", approval=["bank_wire"]) as fleet:
        waiting = await fleet.run("Go.")
        assert waiting.status == "waiting", waiting.error
        result = (await fleet.runs.approve(waiting.run_id)).raise_for_status()
    assert json.loads(result.final_text) == {"code": "A1 after 3", "took": "PT1S"}
    assert (ledger.lines, len(scripted_model.requests)) == (["pay nothing", "pay void", "pay fee", "wire rent"], 5)
    before, after = ([seen.result for seen in request.calls] for request in scripted_model.requests[-2:])
    assert (after[0], after[2]) == (before[0], before[2])
    assert "name a bill" in after[0]


@pytest.mark.parametrize("approval", [[], ["spend"]])
async def test_a_tool_that_raises_for_approval_asks_once(fleet_of, scripted_model, ledger, approval):
    scripted_model.play({"a": [call("spend rent"), "${spend}"]})
    async with fleet_of("wary", approval=approval, repeatable=bool(approval)) as fleet:
        waiting = await fleet.run("Go.")
        assert (waiting.status, ledger.lines) == ("waiting", ["greet"]), waiting.error
        result = (await fleet.runs.approve(waiting.run_id)).raise_for_status()
    assert (result.final_text, ledger.lines.count("spend rent")) == ("spend rent", 1)
    assert tool_calls(result) == [("spend", "spend rent")]


async def test_a_deferred_question_is_a_request_and_any_other_deferral_an_error(fleet_of, scripted_model, ledger):
    asking = [{"when": "One", "call": {"ask": {"question": "Which?"}}}, {"when": "One", "say": "${ask}"}]
    scripted_model.play({"a": [*asking, call("elsewhere x")]})
    async with fleet_of("wary") as fleet:
        waiting = await fleet.run("One.")
        assert [each["question"] for each in waiting.requests] == ["Which?"], waiting.error
        assert (await fleet.runs.answer(waiting.run_id, "Teal")).raise_for_status().final_text == "Teal"
        assert "elsewhere is deferred" in (await fleet.run("Two.")).error


async def test_input_is_its_prompt_and_output_a_field_of_its_answer(fleet_of, scripted_model):
    script = {"a": [{"call": {"final_result": {"code": "A1"}}}]}
    async with fleet_of("picky", script, context="app:Deps", input="Pay ${prompt}.", output="code") as fleet:
        assert (await fleet.run("rent")).raise_for_status().final_text == "A1 after 0"
    assert scripted_model.requests[0].prompt == "Pay rent."
