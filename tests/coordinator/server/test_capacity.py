"""More runs than a fleet has places for."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK, call, delegate
from commonadk.conformance.kit.projects import write, write_project
from commonadk.conformance.kit.waiting import until
from commonadk.errors import FleetFull
from commonadk.server.capacity import Capacity, Ticket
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


async def test_a_bad_edit_loses_no_queued_run(root, model, ledger):
    async with Fleet(write_project(root, {"a": CLERK}, **ONE_PLACE), scripted=model) as fleet:
        for file, mistake, status in ("config.yaml", "[", "finished"), ("a/tools.py", "import nothing", "failed"):
            ledger.path.write_text("")
            first, sound = asyncio.create_task(fleet.run("Hold")), (root / file).read_text()
            await until(lambda: ledger.lines)
            queued = await in_line(fleet, "1")
            write(root / file, f"{sound}\n{mistake}")
            ledger.let_go()
            assert [(await run).status for run in (first, queued)] == ["finished", status]
            write(root / file, sound)
            assert (await fleet.runs.resume(queued.result().run_id)).final_text == "Heard 1"


@given(st.lists(st.sets(st.sampled_from("abc"), min_size=1), max_size=12), st.randoms(use_true_random=False))
def test_places_are_never_overdrawn_and_a_line_keeps_at_most_one_on_each_runtime(needs, random):
    capacity, tickets = Capacity(), []
    capacity.places = {"a": 1, "b": 2, "c": 4}
    for runtimes in needs:
        tickets.append(ticket := Ticket(capacity, print))
        ticket.runtimes = frozenset(runtimes)
        capacity.join(ticket)
        capacity.move_up()
    while tickets:
        going = [ticket for ticket in tickets if ticket.has_places.is_set()]
        lines = list(dict.fromkeys(ticket.runtimes for ticket in tickets if ticket not in going))
        free = {name: n - sum(name in ticket.runtimes for ticket in going) for name, n in capacity.places.items()}
        assert min(free.values()) >= 0
        for index, line in enumerate(lines):
            assert any(free[name] <= sum(name in ahead for ahead in lines[:index]) for name in line)
        tickets.remove(leaving := random.choice(going))
        leaving.close()


def test_a_run_that_needs_two_runtimes_is_not_starved_by_those_that_need_one():
    def arrive(*runtimes):
        ticket = Ticket(capacity, print)
        ticket.runtimes = frozenset(runtimes)
        capacity.join(ticket)
        capacity.move_up()
        return ticket

    capacity = Capacity()
    capacity.places = {"a": 1, "b": 1}
    on_a, on_b, on_both, later = arrive("a"), arrive("b"), arrive("a", "b"), arrive("a")
    on_a.close()
    on_b.close()
    assert (on_both.has_places.is_set(), later.has_places.is_set()) == (True, False)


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
