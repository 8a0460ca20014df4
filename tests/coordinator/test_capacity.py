"""More runs than a fleet has places for."""

import asyncio

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK, call, delegate
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.waiting import until
from commonadk.errors import FleetFull
from support.commands import commonadk

ONE_PLACE = {"workers": {"mock": {"max_runs": 1}}}


@pytest.fixture
def model(scripted_model):
    steps = [call("hold x", when="Hold"), call("wire x", when="Wire"), *(call(f"pay {n}", when=n) for n in "123")]
    scripted_model.play({"a": [*steps, "Heard ${prompt}"]})
    return scripted_model


async def in_line(fleet, prompt, **options):
    """Starts a run, and returns once it is queued."""

    async def queued():
        return (await fleet.status())["coordinator"]["queued"]

    async def has_joined():
        return await queued() > before

    before, task = await queued(), asyncio.create_task(fleet.run(prompt, **options))
    await until(has_joined)
    return task


async def test_runs_queue_in_order_up_to_the_limit_and_the_next_is_refused_and_not_kept(root, model, ledger):
    write_project(root, {"a": CLERK}, limits={"max_queued_runs": 3}, **ONE_PLACE)
    notices = []
    async with Fleet(root, scripted=model, on_notice=notices.append) as fleet:
        first = asyncio.create_task(fleet.run("Hold"))
        await until(lambda: ledger.lines)
        waiting = [await in_line(fleet, prompt) for prompt in "123"]
        for ask in fleet.run, fleet.start:
            with pytest.raises(
                FleetFull, match=r"a place on mock, which has 1 \(`max_runs`\), and the queue has its 3"
            ):
                await ask("One too many")
        assert ledger.lines == ["hold x"]
        ledger.let_go()
        assert [(await run).status for run in (first, *waiting)] == ["finished"] * 4
        assert len(await fleet.runs.list()) == 4
        assert (await fleet.status())["coordinator"]["queued"] == 0
    assert ledger.lines == ["hold x", "go", "pay 1", "pay 2", "pay 3"]
    assert notices.count("waiting for a place on mock, which has 1 (`max_runs`)") == 3


async def test_a_run_that_gives_up_leaves_the_queue_and_one_that_waits_for_a_person_has_no_place(root, model, ledger):
    async with Fleet(write_project(root, {"a": CLERK}, **ONE_PLACE), scripted=model) as fleet:
        paused = await fleet.run("Wire")
        first = asyncio.create_task(fleet.run("Hold"))
        await until(lambda: ledger.lines)
        quitter, stayer = [await in_line(fleet, prompt) for prompt in "12"]
        quitter.cancel()
        await until(lambda: has_status(fleet, "cancelled"))
        ledger.let_go()
        await asyncio.gather(first, stayer)
        assert (await fleet.runs.approve(paused.run_id)).status == "finished"
    assert ledger.lines == ["hold x", "go", "pay 2", "wire x"]


async def has_status(fleet, status):
    return status in [run["status"] for run in await fleet.runs.list()]


async def test_a_refused_approval_leaves_its_run_waiting(root, model, ledger):
    write_project(root, {"a": CLERK}, limits={"max_queued_runs": 0}, **ONE_PLACE)
    async with Fleet(root, scripted=model) as fleet:
        paused = await fleet.run("Wire")
        first = asyncio.create_task(fleet.run("Hold", session="s"))
        await until(lambda: ledger.lines)
        with pytest.raises(FleetFull):
            await fleet.runs.approve(paused.run_id)
        with pytest.raises(FleetFull, match="the run in progress on session s"):
            await fleet.run("Next", session="s")
        ledger.let_go()
        await first
        assert (await fleet.runs.approve(paused.run_id)).final_text == "Heard Wire"


@pytest.mark.parametrize("other", ["mock", "openai"])
async def test_callers_never_starve_their_delegates(root, scripted_model, other):
    """Every place is taken by runs that wait, in both directions between the runtimes."""
    agents = {"a": {}, "b": {"runtime": other}, "c": {}}
    places = {runtime: {"max_runs": 1} for runtime in ("mock", other)}
    write_project(root, agents, [("a", "delegate", "b"), ("b", "delegate", "c")], workers=places)
    steps = {x: [{"call": [delegate(y), delegate(y)]}, f"{x} done"] for x, y in ("ab", "bc")}
    scripted_model.play({**steps, "c": ["c done"]})
    async with Fleet(root, scripted=scripted_model, on_notice=lambda text: None) as fleet:
        results = await asyncio.gather(*(fleet.run("Go.", agent=agent) for agent in "abcabc"))
    assert [result.final_text for result in results] == [f"{agent} done" for agent in "abcabc"]


async def test_a_run_starts_only_the_workers_that_it_can_reach(root, scripted_model):
    agents = {"a": {"runtime": "crewai"}, "b": {}, "c": {}, "d": {"runtime": "google-adk"}}
    write_project(root, agents, [("a", "delegate", "b"), ("b", "handoff", "c"), ("a", "delegate", "d")])
    scripted_model.play({"b": ["Done."]})
    async with Fleet(root, scripted=scripted_model) as fleet:
        await fleet.run("Go.", agent="b")
        assert [worker["runtime"] for worker in (await fleet.status())["workers"]] == ["mock"]


@pytest.mark.parametrize(
    ("workers", "status", "said"),
    [({"mokc": {"max_runs": 1}}, 0, "mokc"), ({"mock": {"max_runs": 0}}, 1, "greater than 0")],
)
def test_settings_that_would_not_count_are_named(root, workers, status, said):
    assert said in commonadk("validate", write_project(root, {"a": {}}, workers=workers), status=status).stderr
