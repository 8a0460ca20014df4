"""Turns that kill their worker, and their neighbours."""

import asyncio

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK, call, delegate
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.waiting import until

pytestmark = [pytest.mark.xdist_group("crash policy"), pytest.mark.shared_fleet]


@pytest.fixture
async def fleet(root, scripted_model, ledger):
    write_project(root, {"a": CLERK, "b": CLERK}, [("a", "delegate", "b")])
    async with Fleet(root, scripted=scripted_model) as fleet:
        yield fleet


def peek(deaths):
    return call({"peek": {"what": "x", "deaths": deaths}})


async def test_a_deadly_turn_fails_and_its_caller_and_neighbours_do_not(fleet, scripted_model, ledger):
    deadly = [call(delegate("b"), when="Deadly"), {"when": "Deadly", "say": "${delegate_to_b}"}]
    scripted_model.play({"a": [*deadly, {"say": "Too slow.", "delay": 3600}], "b": [peek(99)]})
    neighbours = asyncio.gather(*(fleet.run("Slow.") for _ in range(3)))
    await until(lambda: len(scripted_model.in_flight) == 3)
    told = (await fleet.run("Deadly.")).final_text
    assert told.startswith("Error: agent b (mock): its turn keeps killing its worker; the last time, its worker was")
    assert ledger.lines == ["peek x"] * 4
    scripted_model.play({"a": [call("burn y", when="Burn"), "Fine."]})
    assert (await fleet.run("Burn.")).final_text == "Fine."  # which also frees the neighbours from their long wait
    assert [result.final_text for result in await neighbours] == ["Fine."] * 3

    async def states():
        return [worker["state"] for worker in (await fleet.status())["workers"]] == ["ready"]

    await until(states)


async def test_a_call_that_stops_killing_gets_its_result(fleet, scripted_model):
    scripted_model.play({"a": [peek(3), call(delegate("b")), "${peek} ${delegate_to_b}"], "b": ["Yes."]})
    assert (await fleet.run("Go.")).final_text == "saw x #4 Yes."


async def test_a_model_that_insists_on_a_call_of_unknown_outcome_never_gets_it_run(fleet, scripted_model, ledger):
    scripted_model.play({"a": [call("burn x", repeat=True)]})
    assert (
        "keeps asking for the same call of burn, and the outcome of burn is unknown" in (await fleet.run("Go.")).error
    )
    assert ledger.lines == ["burn x"]


async def test_a_turn_whose_every_call_kills_fails_after_four(fleet, scripted_model, ledger):
    scripted_model.play({"a": [call(f"burn {number}") for number in range(9)]})
    assert "its turn keeps killing its worker" in (await fleet.run("Go.")).error
    assert ledger.lines == [f"burn {number}" for number in range(4)]


@pytest.mark.parametrize("again", ["Go.", "Try again."])
async def test_a_caller_that_tries_again_after_an_unknown_outcome_repeats_nothing(root, scripted_model, ledger, again):
    write_project(root, {"a": CLERK | {"runtime": "openai"}, "b": CLERK}, [("a", "delegate", "b")])
    first, second = call("pay fee", delegate("b")), call(delegate("b", again))
    scripted_model.play({"a": [first, second, "Done."], "b": [call("pay x"), call("burn y"), "Not sure."]})
    async with Fleet(root, scripted=scripted_model) as fleet:
        assert (await fleet.run("Go.")).final_text == "Done."
    assert sorted(ledger.lines) == ["burn y", "pay fee", "pay x"]


async def test_a_delegate_that_recovered_unnoticed_does_not_hold_back_the_next(fleet, scripted_model, ledger):
    twice = [call(delegate("b", "One.")), call(delegate("b", "Two.")), "Done."]
    scripted_model.play({"a": twice, "b": [call("pay x"), peek(1), "Paid."]})
    assert (await fleet.run("Go.")).final_text == "Done."
    assert ledger.lines.count("pay x") == 2
