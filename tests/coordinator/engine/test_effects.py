"""No effect is repeated, and none is silently skipped."""

import asyncio
import os
import signal
from contextlib import aclosing

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from commonadk import Fleet, loop_thread
from commonadk.conformance.kit.ledger import CLERK, call, delegate
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.waiting import until
from commonadk.scripted.script import ScriptedReply
from support.provider import Provider

pytestmark = [pytest.mark.xdist_group("effects"), pytest.mark.shared_fleet]

BANK = '''
import os, pathlib, signal

def _lines():
    return pathlib.Path(os.environ["LEDGER"]).read_text().splitlines()

def _note(line):
    with open(os.environ["LEDGER"], "a") as file:
        print(line, file=file)

def balance() -> int:
    """Read."""
    return 100 - 30 * _lines().count("withdraw")

def withdraw() -> str:
    """Take 30."""
    _note("withdraw")
    return "taken"

def switch(on: bool) -> str:
    """Set."""
    _note(f"switch {on}")
    return "set"
'''
STEPS = st.lists(
    st.sampled_from(["balance", "withdraw", {"switch": {"on": True}}, {"switch": {"on": False}}]), max_size=6
)


@pytest.mark.parametrize("idempotent", [[], ["balance", "switch"]])
def test_a_crash_between_calls_changes_neither_the_ledger_nor_the_answer(root, ledger, monkeypatch, idempotent):
    write_project(root, {"a": {"code": BANK, "idempotent": idempotent, "model": "openai/a"}})

    def outcome(steps, crashes):
        def crash(request):
            if (made := len(request.calls)) in crashes:
                crashes.remove(made)
                [worker] = (w for w in loop_thread.wait(fleet.status())["workers"] if w["turns"])
                os.kill(worker["pid"], signal.SIGKILL)
                return ScriptedReply(delay=60)
            return None

        ledger.path.write_text("")
        provider.play({"a": [*({"call": step} for step in steps), {"call": "balance"}, "${balance}"]})
        provider.fault = crash
        answer = loop_thread.wait(fleet.run("Go.")).final_text
        assert not crashes
        return answer, ledger.lines, [seen.result for seen in provider.requests[-1].calls]

    @settings(max_examples=12)
    @given(STEPS, st.sets(st.integers(0, 7), min_size=1, max_size=2))
    @example(["balance", "withdraw"], {1})
    @example([{"switch": {"on": on}} for on in (False, True, False)], {1})
    def check(steps, crashes):
        assert outcome(steps, {at % (len(steps) + 2) for at in crashes}) == outcome(steps, set())

    with Provider() as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.variables["OPENAI_BASE_URL"])
        fleet = loop_thread.wait(Fleet(root).__aenter__())
        try:
            check()
        finally:
            loop_thread.wait(fleet.__aexit__())


@pytest.fixture
async def fleet(root, scripted_model, ledger):
    write_project(root, {"a": CLERK, "b": CLERK}, [("a", "delegate", "b")], limits={"tool_timeout": 2})
    async with Fleet(root, scripted=scripted_model) as fleet:
        yield fleet


def results(request):
    return [seen.result for seen in request.calls]


async def test_a_call_that_timed_out_has_an_unknown_outcome_unless_it_is_idempotent(fleet, scripted_model, ledger):
    scripted_model.play({"a": [call("hold x", "watch y"), call("hold x", "watch y"), "Done."]})
    run = await fleet.runs.show((await fleet.run("Go.")).run_id)
    first, timed_out, again, watched = results(scripted_model.requests[-1])
    assert first == again and first.startswith("Error: the outcome of hold is unknown, as hold timed out after 2 s")
    assert (timed_out, watched) == ("Error: watch timed out after 2 s", "watched y")
    assert sorted(ledger.lines) == ["hold x", "watch y", "watch y"]
    assert [each["state"] for each in run["calls"]] == ["unknown", "done", "unknown", "done"]


async def test_a_later_run_repeats_a_call_of_unknown_outcome_only_with_approval(fleet, scripted_model, ledger):
    scripted_model.play({"a": [call("hold x"), "${hold}"]})
    await fleet.run("Go.", session="s")
    waiting = await fleet.run("Try again.", session="s")
    assert "may already have taken effect" in waiting.requests[0]["reason"]
    assert ledger.lines == ["hold x"]
    ledger.let_go()
    assert (await fleet.runs.approve(waiting.run_id)).final_text == "held x"
    assert (await fleet.run("Once more.", session="s")).final_text == "held x"


@pytest.mark.parametrize("ending", ["failed", "cancelled"])
async def test_a_session_keeps_the_calls_of_a_run_that_did_not_finish(fleet, scripted_model, ending):
    last = {"error": 400} if ending == "failed" else {"delay": 3600}
    scripted_model.play({"a": [call("pay refund", when="Refund"), last | {"when": "Refund"}, "I see ${pay}."]})
    first = asyncio.create_task(fleet.run("Refund.", session="s"))
    if ending == "cancelled":
        await until(lambda: len(scripted_model.requests) == 2)
        await fleet.runs.cancel((await fleet.runs.list())[0]["run_id"])
    assert (await first).status == ending
    assert (await fleet.run("Try again.", session="s")).final_text == "I see paid refund."


@pytest.mark.parametrize("again", ["Refund.", "Please try that again."])
async def test_what_a_failed_delegate_did_is_told_and_not_done_again(fleet, scripted_model, ledger, again):
    failing = [call("pay refund"), {"error": 400}]
    scripted_model.play({"a": [call(delegate("b", "Refund.")), call(delegate("b", again)), "Sorry."], "b": failing})
    await fleet.run("Go.", session="s")
    for told in results(scripted_model.requests_of("a")[-1]):
        assert told.endswith('stays done:\n- b called pay({"what": "refund"}): paid refund')
    await fleet.run("Try again.", session="s")
    assert ledger.lines == ["pay refund"]


async def test_a_delegate_that_succeeded_can_be_given_the_same_task_again(fleet, scripted_model, ledger):
    scripted_model.play({"a": [call(delegate("b")), call(delegate("b")), "Both."], "b": [call("pay x"), "Paid."]})
    await fleet.run("Go.", session="s")
    await fleet.run("Again.", session="s")
    assert ledger.lines == ["pay x"] * 4


async def test_a_background_task_that_its_failed_run_never_heard_of_is_not_done_again(root, scripted_model, ledger):
    write_project(root, {"a": CLERK, "b": CLERK}, [("a", "delegate", "b", {"background": True})])
    scripted_model.play({"a": [call(delegate("b")), {"delay": 3600}], "b": [call("pay refund"), "Refunded."]})
    async with Fleet(root, scripted=scripted_model) as fleet:
        async with aclosing(fleet.stream("Go.", session="s")) as events:
            await anext(event async for event in events if event.kind == "tool_call" and event.tool_name == "task")
        scripted_model.play({"a": [call(delegate("b")), "Begun.", "Done."], "b": [call("pay refund"), "Refunded."]})
        (await fleet.run("Try again.", session="s")).raise_for_status()
    assert "b called pay" in scripted_model.requests_of("a")[0].messages[-2].text
    assert ledger.lines == ["pay refund"]


@pytest.mark.parametrize("idempotent", [[], ["balance"]])
async def test_a_recorded_result_is_never_passed_off_as_fresh(root, scripted_model, ledger, idempotent):
    write_project(root, {name: {"code": BANK, "idempotent": idempotent} for name in "ab"}, [("a", "delegate", "b")])
    asking = [call(delegate("b")), {"call": "withdraw"}, call(delegate("b")), "Done."]
    scripted_model.play({"a": asking, "b": [{"call": "balance"}, {"error": 400}]})
    async with Fleet(root, scripted=scripted_model) as fleet:
        await fleet.run("Go.")
    [told] = results(scripted_model.requests_of("b")[-1])
    assert told == "70" if idempotent else told.startswith("This call did not run") and told.endswith("100")


@pytest.mark.parametrize(("docstring", "times"), [("Pay.", 1), ("Pay a visit.", 2)])
async def test_another_agents_tool_of_the_same_name_may_be_another(root, scripted_model, ledger, docstring, times):
    other = CLERK | {"code": CLERK["code"].replace('"Pay."', f'"{docstring}"')}
    write_project(root, {"a": {}, "b": CLERK, "c": other}, [("a", "delegate", "b"), ("a", "delegate", "c")])
    failing = [call("pay x"), {"error": 400}]
    scripted_model.play({"a": [call(delegate("b")), call(delegate("c")), "Done."], "b": failing, "c": failing})
    async with Fleet(root, scripted=scripted_model) as fleet:
        await fleet.run("Go.")
    assert ledger.lines == ["pay x"] * times


@pytest.mark.own_fleet
async def test_a_report_that_is_cut_cuts_no_secret(fleet, scripted_model, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "sk-4x9a81c2d7" * 4)
    scripted_model.play({"a": [call(delegate("b")), "Sorry."], "b": [call(f"pay {'x' * 260}{key}"), {"error": 400}]})
    assert "4x9a" not in (await fleet.run("Go.")).trace.to_json()
    assert "4x9a" not in results(scripted_model.requests[-1])[0]
