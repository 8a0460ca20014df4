"""Approvals and questions."""

from commonadk.conformance.kit.ledger import call, delegate, question
from commonadk.conformance.kit.models import MODELS

from .outcomes import checks

pytestmark = checks("approval")


async def turns(fleet):
    return sum(worker["turns"] for worker in (await fleet.status())["workers"])


async def test_a_call_waits_for_approval_and_then_runs_once(route, ledger):
    fleet = route.fleet
    route.play(call("pay fee", "wire rent", think="Hm."), "${pay} and ${wire}")
    waiting = await route.run(role="teller")
    wanted = {"kind": "approval", "agent": "teller", "tool": "wire", "arguments": {"what": "rent"}}
    assert (waiting.status, waiting.requests) == ("waiting", [{"id": "r2", **wanted}])
    assert (ledger.lines, await turns(fleet)) == (["pay fee"], 0)
    result = (await fleet.runs.approve(waiting.run_id)).raise_for_status()
    assert result.final_text == "paid fee and wired rent"
    assert ledger.lines == ["pay fee", "wire rent"]
    assert [request.model for request in route.requests] == [MODELS[route.provider].partition("/")[2]] * 2
    assert result.totals["llm_calls"]["count"] == 2


async def test_a_delegates_requests_wait_together_and_hold_no_worker(fleet, model, ledger):
    clerk, other = "clerk", "far-clerk"
    model.play(
        {
            clerk: [call(delegate(other), "pay fee"), f"${{delegate_to_{other}}}"],
            other: [call("wire rent", question("Which day?", choices=["Mon", "Tue"])), "${ask_user}; ${wire}"],
        }
    )
    waiting = await fleet.run("Go.", agent=clerk)
    assert [(r["agent"], r["kind"]) for r in waiting.requests] == [(other, "approval"), (other, "question")]
    assert await turns(fleet) == 0
    wiring, asking = waiting.requests
    assert len((await fleet.runs.answer(waiting.run_id, "tue", request=asking["id"])).requests) == 1
    result = (await fleet.runs.deny(waiting.run_id, reason="too much", request=wiring["id"])).raise_for_status()
    assert result.final_text == "Tue; Error: the user denied this call of wire, so it did not run. Reason: too much"
    assert (ledger.lines, len(model.requests)) == (["pay fee"], 4)
