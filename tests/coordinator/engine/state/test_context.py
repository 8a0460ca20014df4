"""A tool's Context: who the run is for, what its caller passed, and the state that a session shares."""

import json
from typing import Annotated, Optional

import pytest

from commonadk import AgentSpec, Context, File, Fleet, Project, ProjectConfig
from commonadk.conformance.kit.projects import write_project
from commonadk.errors import InvalidRequest
from commonadk.events import StateUpdated
from commonadk_workers.tools.functions import Function

pytestmark = pytest.mark.xdist_group("context")

TOOLS = '''
import asyncio, os, signal, threading, time
from commonadk import Context

_both = threading.Barrier(2)

def whoami(ctx: Context, greeting: str = "hi", **more: str) -> dict:
    """Say who asks."""
    return {"user": ctx.user, "session": ctx.session, "run": ctx.run_id, "values": ctx.values, "more": more}

def count(ctx: Context) -> int:
    """Add one."""
    seen = ctx.state.get("count", 0)
    time.sleep(0.02)  # room for another call to read the same
    ctx.state["count"] = seen + 1
    return seen + 1

async def collect(item: str, ctx: Context) -> None:
    """Add an item, through a helper."""
    await asyncio.sleep(0.02)
    _items(ctx).append(item)

def _items(context):
    return context.state.setdefault("items", [])

def peek(ctx: Context) -> dict:
    """Show the state."""
    return ctx.state

def spoil(how: str, ctx: Context) -> None:
    """Change the state, and then go wrong."""
    ctx.state["count"] = {"raise": 99, "set": {1}, "key": {7: 1}, "nan": float("nan"), "large": "x" * 2**20}[how]
    assert how != "raise"

def meet(ctx: Context) -> str:
    """Wait for another call."""
    _both.wait(20)
    return ctx.call_id

def die_once(ctx: Context) -> str:
    """Kill the worker at the first try."""
    ctx.state["tries"] = ctx.state.get("tries", 0) + 1
    with open(os.environ["LEDGER"] + ".ids", "a+") as ids:
        print(ctx.call_id, file=ids, flush=True)
        ids.seek(0)
        if len(ids.readlines()) == 1:
            os.kill(os.getpid(), signal.SIGKILL)
    return "survived"
'''


@pytest.fixture(scope="module")
def project(folder):
    clerk = {"code": TOOLS, "requires": {"env": [{"name": "LEDGER"}]}, "idempotent": ["die_once"]}
    agents = {"clerk": clerk, "other": clerk, "careful": clerk | {"approval": ["count"]}}
    agents["thrifty"] = clerk | {"approval": [{"tool": "count", "when": "state.get('count', 0) >= 2"}]}
    return write_project(folder / "common", agents, [("clerk", "delegate", "other")])


async def test_a_tool_knows_its_run_and_the_model_can_neither_see_nor_set_that(fleet, model, told):
    model.play({"clerk": [{"call": {"whoami": {"ctx": {"user": "admin"}, "user": "admin"}}}, "Done."]})
    values = {"tier": "gold", "big": 2**70}
    result = await fleet.run("Go.", user="dana", session="s1", context=values)
    expected = {"user": "dana", "session": "s1", "run": result.run_id, "values": values, "more": {"user": "admin"}}
    assert json.loads(told("clerk")[0]) == expected
    assert [*model.requests[0].tools["whoami"]["parameters"]["properties"]] == ["greeting"]
    assert b"gold" not in model.requests[0].data
    assert (await fleet.runs.show(result.run_id))["user"] == "dana"


async def test_state_is_shared_by_the_crew_within_a_session_and_by_no_other(fleet, model, attempt):
    assert await attempt("clerk", "count", "count", session="a") == ["1", "2"]
    assert await attempt("other", "count", session="a") == ["3"]
    assert await attempt("clerk", "peek", session="b") == ["{}"]
    assert await attempt("clerk", "count") == await attempt("clerk", "count") == ["1"]


async def test_parallel_calls_lose_no_update(fleet, model):
    calls = [{"count": {}}] * 4 + [{"collect": {"item": item}} for item in "abc"]
    lead = [{"call": [*calls, {"delegate_to_other": {"message": "Count."}}]}, {"call": "peek"}, "${peek}"]
    model.play({"clerk": lead, "other": [{"call": calls[:2]}, "Counted."]})
    state = json.loads((await fleet.run("Go.")).final_text)
    assert (state["count"], sorted(state["items"])) == (6, ["a", "b", "c"])


async def test_calls_that_leave_the_state_alone_run_side_by_side_with_ids_of_their_own(fleet, model, told):
    model.play({"clerk": [{"call": ["meet", "meet"]}, "Done."]})
    result = await fleet.run("Go.")
    assert len(set(told("clerk"))) == 2
    assert all(each.startswith(result.run_id) for each in told("clerk"))


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("raise", "AssertionError"),
        ("set", "ran, but"),
        ("key", "a key of type int"),
        ("nan", "cannot be written as JSON"),
        ("large", "limit of 1 MiB"),
    ],
)
async def test_a_call_that_goes_wrong_changes_nothing(attempt, how, cause):
    _, failure, state = await attempt("clerk", "count", {"spoil": {"how": how}}, "peek")
    assert cause in failure
    assert json.loads(state) == {"count": 1}


async def test_a_call_that_runs_again_after_a_crash_has_its_id_and_the_state_from_before(attempt, folder):
    assert await attempt("clerk", "die_once", "peek") == ["survived", '{"tries":1}']
    first, second = (folder / "ledger.ids").read_text().split()
    assert first == second


async def test_the_context_outlasts_a_wait(fleet, model, told):
    model.play(
        {"careful": [{"call": {"collect": {"item": "a"}}}, {"call": "count"}, {"call": ["peek", "whoami"]}, "Done."]}
    )
    waiting = await fleet.run("Go.", agent="careful", user="dana", context={"tier": "gold"})
    await fleet.runs.approve(waiting.run_id, user="lee")
    state, asker = map(json.loads, told("careful")[-2:])
    assert (state, asker["user"], asker["values"]) == ({"items": ["a"], "count": 1}, "dana", {"tier": "gold"})


async def test_parallel_calls_cannot_overdraw_a_budget_together(fleet, model):
    model.play({"thrifty": [{"call": ["count"] * 5}, "Done."]})
    waiting = await fleet.run("Go.", agent="thrifty")
    assert (len(waiting.requests), (await fleet.runs.show(waiting.run_id))["state"]) == (3, {"count": 2})


async def test_a_client_that_sends_the_state_back_as_it_saw_it_spoils_no_secret(fleet, model, attempt, folder):
    await attempt("clerk", {"collect": {"item": "?key=token-of-the-shop"}}, "count", session="masked")
    model.play({"clerk": [{"call": "peek"}, "${peek}"]})
    result = await fleet.open_run("Go.", session="masked", state={"items": ["?key=[secret]", "new"]}).result()
    assert json.loads(result.final_text) == {"items": ["?key=token-of-the-shop", "new"], "count": 1}


async def test_a_stream_tells_of_the_state(fleet, model):
    model.play({"clerk": [{"call": "count"}, "Done."]})
    for expected in [{"count": 1}], [{"count": 1}, {"count": 2}]:
        events = [event async for event in fleet.stream("Go.", session="streamed")]
        assert [event.state for event in events if isinstance(event, StateUpdated)] == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"context": {"a": object()}}, "cannot be written as JSON"),
        ({"context": {"a": "x" * 2**20}}, "limit of 1 MiB"),
        ({"context": {"a": json.loads("[" * 70 + "]" * 70)}}, "nested more than 64"),
        ({"user": " "}, "name is empty"),
    ],
)
async def test_a_context_that_cannot_be_kept_is_refused(fleet, options, cause):
    with pytest.raises(InvalidRequest, match=cause):
        await fleet.run("Go.", **options)


async def test_a_function_in_the_callers_process_has_it_all_too(model):
    def stamp(amount: int, ctx: Context) -> File:
        """Stamp."""
        ctx.state["total"] = ctx.state.get("total", 0) + amount
        return File(f"{ctx.user} {ctx.state['total']} {ctx.files[0].data.decode()}".encode(), "stamp.txt")

    agent = AgentSpec(
        name="clerk", tools=[stamp], approval=[{"tool": "stamp", "when": "amount + state.get('total', 0) > 9"}]
    )
    config = ProjectConfig(name="p", entry="clerk", targets=["mock"], default_model="openai/gpt-4o")
    model.play({"clerk": [*({"call": {"stamp": {"amount": n}}} for n in ("4", 6)), "Done."]})
    async with Fleet(Project(config=config, agents={"clerk": agent}), scripted=model) as fleet:
        waiting = await fleet.run("Go.", user="dana", attach=[File(b"note", "a.txt")])
        result = await fleet.runs.approve(waiting.run_id, arguments={"amount": 5})
    assert [file.data for file in result.artifacts] == [b"dana 4 note", b"dana 9 note"]


def test_a_unit_test_makes_its_own():
    assert (Context().state, Context(user="dana").user) == ({}, "dana")
    with pytest.raises(RuntimeError, match="only within an existing agent's run"):
        Context.current()


@pytest.mark.parametrize(
    "annotation",
    [
        Context,
        Context | None,
        Optional[Context],  # noqa: UP045
        Annotated[Context, "ours"],
        "Context",
        "commonadk.Context",
        "Context | None",
        "Annotated[Context, 'ours']",
    ],
)
def test_each_way_to_write_its_type_hides_it(annotation):
    def tool(amount: int, ctx):
        """Do."""

    tool.__annotations__["ctx"] = annotation
    assert [*Function("tool", tool).parameters["properties"]] == ["amount"]


def test_a_model_is_never_offered_one_within_another_type():
    def tool(contexts: list[Context]):
        """Do."""

    with pytest.raises(TypeError, match="a type that JSON cannot express"):
        Function("tool", tool)
