"""A worker dies in the middle of a turn, on every SDK."""

import asyncio
import os
import signal

from commonadk.events import AgentStarted
from support.crew import neighbour
from support.ledger import call, delegate
from support.traces import events_of, transfers
from support.waiting import until


async def kill_worker(fleet, runtime):
    [worker] = (w for w in (await fleet.status())["workers"] if w["runtime"] == runtime)
    os.kill(worker["pid"], signal.SIGKILL)


async def test_what_was_done_before_a_death_is_not_done_again_even_if_asked_for(fleet, model, runtime, ledger):
    clerk, other = f"{runtime}-clerk", f"{neighbour(runtime)}-clerk"
    both = call("pay rent", delegate(other))
    model.play({clerk: [both, both | {"delay": 3600}], other: [call("pay tax"), "Settled."]})
    running = asyncio.create_task(fleet.run("Go.", agent=clerk))
    await until(lambda: len(model.requests_of(clerk)) == 2)
    model.play({clerk: [both, both, f"${{pay}}, ${{delegate_to_{other}}}"]})
    await kill_worker(fleet, runtime)
    result = (await running).raise_for_status()
    assert result.final_text == "paid rent, Settled."
    assert sorted(ledger.lines) == ["pay rent", "pay tax"]
    assert [seen.result for seen in model.requests[0].calls] == ["paid rent", "Settled."]
    assert transfers(result) == [(clerk, "delegate", other)]
    assert [event.agent_name for event in events_of(result, AgentStarted)] == [clerk, other]


async def test_a_call_in_flight_is_repeated_only_if_idempotent(fleet, model, runtime, ledger):
    clerk = f"{runtime}-clerk"
    model.play({clerk: [call("hold x", {"peek": {"what": "y", "deaths": 1}}, "pay z"), "${hold} | ${peek}"]})
    unknown, seen = (await fleet.run("Go.", agent=clerk)).raise_for_status().final_text.split(" | ")
    assert unknown.startswith("Error: the outcome of hold is unknown, as its worker was killed by SIGKILL")
    assert seen == "saw y #2"
    assert max(ledger.lines.count("hold x"), ledger.lines.count("pay z")) <= 1
