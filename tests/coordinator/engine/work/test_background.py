"""`background: true`."""

import asyncio
import json
import os
import signal

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK, call, delegate
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.waiting import until

pytestmark = pytest.mark.xdist_group("background")

BACKGROUND = {"background": True}
TOOLS = ("hold", "wire", "watch")
CLERKS = [
    *({"when": word, **step} for word in TOOLS for step in (call(f"{word} x"), {"say": f"${{{word}}}"})),
    {"when": "quick", "say": "Quick."},
    {"when": "fail", "error": 400, "say": "No."},
]
WAIT = {"call": "wait_for_tasks"}


@pytest.fixture(scope="module")
def project(folder):
    edges = [("lead", "delegate", "clerk", BACKGROUND), ("lead", "handoff", "next"), ("top", "delegate", "lead")]
    return write_project(folder / "common", {"lead": CLERK, "clerk": CLERK, "next": {}, "top": {}}, edges)


def begin(*tasks):
    return call(*(delegate("clerk", task) for task in tasks))


def finished(result):
    return {"agent": "clerk", "status": "finished", "result": result}


async def test_the_caller_goes_on_at_once_and_can_wait(fleet, model, ledger, told):
    model.play({"lead": [begin("hold"), call("pay fee"), WAIT, "Done."], "clerk": CLERKS})
    run = asyncio.create_task(fleet.run("Go."))
    await until(lambda: {"hold x", "pay fee"} <= set(ledger.lines))
    ledger.let_go()
    assert (await run).final_text == "Done."
    assert told("lead")[0] == "clerk has begun, as task t1."
    assert [json.loads(each) for each in told("lead")[2:] if each != "{}"] == [{"t1": finished("held x")}]


async def test_a_result_comes_by_itself_with_the_next_tool_result(fleet, model, ledger, told):
    model.play({"lead": [call(delegate("clerk", "quick"), "hold on"), "${wait_for_tasks.t1.result}"], "clerk": CLERKS})
    async for event in fleet.stream("Go."):
        if event.kind == "tool_call" and event.tool_name == "task":
            ledger.let_go()
    assert (event.final_text, len(model.requests_of("lead"))) == ("Quick.", 2)
    assert told("lead")[1] == "held on"


@pytest.mark.parametrize("ending", [{"say": "Early."}, call({"transfer_to_next": {}})], ids=["answer", "handoff"])
async def test_a_turn_does_not_end_with_a_task_unaccounted_for(fleet, model, ledger, ending):
    last = "${wait_for_tasks.t1.result}"
    model.play({"lead": [begin("hold"), ending, last], "clerk": CLERKS, "next": [last]})
    run = asyncio.create_task(fleet.run("Go."))
    await until(lambda: len(model.requests_of("lead")) == 2 and not model.in_flight and ledger.lines)
    assert not run.done()
    ledger.let_go()
    assert (await run).final_text == "held x"


async def test_waiting_for_the_first_and_cancelling_the_rest(fleet, model, ledger, told):
    first = {"call": {"wait_for_tasks": {"tasks": ["t1", "t2"], "first": True}}}
    cancel = [{"cancel_task": {"task": name}} for name in ("t1", "t7")]
    model.play({"lead": [begin("hold", "quick"), first, {"call": cancel}, "Done."], "clerk": CLERKS})
    assert (await fleet.run("Go.")).final_text == "Done."
    *_, waited, cancelled, unknown = told("lead")
    assert json.loads(waited) == {"t1": {"agent": "clerk", "status": "running"}, "t2": finished("Quick.")}
    assert json.loads(cancelled)["t1"]["result"].startswith("Error: the task was cancelled")
    assert unknown.startswith("Error: you have no task `t7`")
    await until(lambda: is_idle(fleet))


@pytest.mark.parametrize("task", ["hold", "wire"])
async def test_a_wait_ends_when_a_later_call_of_its_reply_cancels_the_task(fleet, model, ledger, task):
    both = {"call": ["wait_for_tasks", {"cancel_task": {"task": "t1"}}]}
    model.play({"lead": [begin(task), call("pay fee"), both, "Done."], "clerk": CLERKS})
    assert (await fleet.run("Go.")).final_text == "Done."
    await until(lambda: is_idle(fleet))


async def is_idle(fleet):
    return not any(worker["turns"] for worker in (await fleet.status())["workers"])


async def test_a_task_that_fails_is_a_result(fleet, model):
    model.play({"lead": [begin("fail"), "${prompt}", "${wait_for_tasks.t1.status}"], "clerk": CLERKS})
    await fleet.run("Go.")
    assert json.loads(model.requests_of("lead")[-1].calls[-1].result)["t1"]["status"] == "failed"


async def test_a_caller_that_fails_takes_its_tasks_with_it(fleet, model, ledger):
    lead = [begin("hold"), {"error": 400}]
    model.play({"top": [call(delegate("lead")), "Without."], "lead": lead, "clerk": CLERKS})
    for agent, status in ("top", "finished"), ("lead", "failed"):
        result = await fleet.run("Go.", agent=agent)
        assert result.status == status
        assert {each["state"] for each in (await fleet.runs.show(result.run_id))["calls"]} <= {"done", "unknown"}
        await until(lambda: is_idle(fleet))


async def test_a_task_waits_for_a_person_while_its_caller_works(fleet, model, ledger):
    model.play({"lead": [begin("wire"), call("pay fee"), WAIT, "${wait_for_tasks.t1.result}"], "clerk": CLERKS})
    waiting = await fleet.run("Go.")
    assert ([request["agent"] for request in waiting.requests], ledger.lines) == (["clerk"], ["pay fee"])
    assert (await fleet.runs.approve(waiting.run_id)).final_text == "wired x"


async def test_a_task_is_carried_on_after_the_coordinator_is_killed(folder, tmp_path, model, ledger, monkeypatch):
    monkeypatch.setenv("LEDGER", str(ledger.path))
    root = write_project(tmp_path, {"lead": {}, "clerk": CLERK}, [("lead", "delegate", "clerk", BACKGROUND)])
    model.play({"lead": [begin("watch"), WAIT, "${wait_for_tasks.t1.result}"], "clerk": CLERKS})
    async with Fleet(root, scripted=model) as first:
        run_id = await first.start("Go.")
        await until(lambda: ledger.lines)
        os.kill((await first.status())["coordinator"]["pid"], signal.SIGKILL)
    async with Fleet(root, scripted=model) as second:
        assert (await second.runs.resume(run_id)).final_text == "watched x"
    assert len(model.requests_of("clerk")) == 2
