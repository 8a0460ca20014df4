"""A worker dies in the middle of its turns."""

import asyncio

from commonadk.conformance.kit.ledger import call, delegate
from commonadk.conformance.kit.traces import events_of, transfers
from commonadk.conformance.kit.waiting import kill_worker, until
from commonadk.events import AgentStarted

from .crew import runs_calls_serially
from .outcomes import checks

pytestmark = checks("recovery")


async def test_one_turn_loses_a_model_call_and_another_its_functions(fleet, model, ledger):
    clerk, teller, other = "clerk", "teller", "far-clerk"
    both, cut = call("pay rent", delegate(other)), call("hold x", "watch y")
    model.play({clerk: [both, both | {"delay": 3600}], other: [call("pay tax"), "Settled."], teller: [cut]})
    in_flight = ["hold x"] if await runs_calls_serially(fleet) else ["hold x", "watch y"]
    running = asyncio.gather(fleet.run("Go.", agent=clerk), fleet.run("Go.", agent=teller))
    await until(lambda: len(model.requests_of(clerk)) == 2 and {*in_flight} <= {*ledger.lines})
    model.play({clerk: [both, f"${{pay}}, ${{delegate_to_{other}}}"], teller: [cut, "${hold} | ${watch}"]})
    await kill_worker(fleet, clerk)
    if "watch y" not in in_flight:  # it starts only on the next worker
        await until(lambda: "watch y" in ledger.lines)
        await kill_worker(fleet, clerk)
    asking, calling = (result.raise_for_status() for result in await running)

    # What was finished is not done again.
    assert asking.final_text == "paid rent, Settled."
    assert [seen.result for seen in model.requests_of(clerk)[0].calls] == ["paid rent", "Settled."]
    assert transfers(asking) == [(clerk, "delegate", other)]
    assert [event.agent_name for event in events_of(asking, AgentStarted)] == [clerk, other]

    # What was in flight is repeated only if it is idempotent.
    unknown, seen = calling.final_text.split(" | ")
    assert unknown.startswith("Error: the outcome of hold is unknown, as its worker was killed by SIGKILL")
    assert seen == "watched y"
    assert sorted(ledger.lines) == ["hold x", "pay rent", "pay tax", "watch y", "watch y"]
