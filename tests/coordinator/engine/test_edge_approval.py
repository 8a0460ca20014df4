"""Edges under `approval:`."""

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK, call, delegate
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.traces import transfers

pytestmark = [pytest.mark.xdist_group("edge approval"), pytest.mark.shared_fleet]

HANDOFF = {"transfer_to_b": {}}


@pytest.fixture
async def fleet(root, scripted_model, ledger):
    agents = {"a": {"approval": ["delegate_to_b", "transfer_to_b"]}, "b": {}, "c": CLERK}
    write_project(root, agents, [("a", "delegate", "b"), ("a", "handoff", "b"), ("b", "delegate", "c")])
    async with Fleet(root, scripted=scripted_model) as fleet:
        yield fleet


async def test_a_delegation_and_then_a_call_two_levels_down(fleet, scripted_model, ledger):
    scripted_model.play(
        {
            "a": [call(delegate("b", "Pay it.")), "${delegate_to_b}"],
            "b": [call(delegate("c")), "${delegate_to_c}"],
            "c": [call("wire x"), "${wire}"],
        }
    )
    first = await fleet.run("Go.")
    assert (first.requests[0]["arguments"], transfers(first)) == ({"message": "Pay it."}, [])
    second = await fleet.runs.approve(first.run_id)
    assert ([request["agent"] for request in second.requests], ledger.lines) == (["c"], [])
    assert (await fleet.runs.approve(first.run_id, request="r3")).final_text == "wired x"
    assert len(scripted_model.requests) == 6


async def test_a_handoff_is_asked_about_once_and_a_denial_keeps_the_turn(fleet, scripted_model):
    scripted_model.play({"a": [call(HANDOFF, HANDOFF), "Staying."], "b": ["Mine."]})
    approved, denied = [await fleet.run("Go.") for _ in range(2)]
    assert (await fleet.runs.approve(approved.run_id)).final_text == "Mine."
    assert (await fleet.runs.deny(denied.run_id)).final_text == "Staying."
