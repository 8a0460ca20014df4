"""A provider's faults are waited out, and a run that has failed goes on."""

import shutil
import signal

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK, call, delegate
from commonadk.conformance.kit.projects import write, write_project
from commonadk.conformance.kit.waiting import wait_until
from commonadk.engine.turns import backoff
from commonadk.errors import InvalidRequest, RunFailed
from commonadk.scripted.script import ScriptedReply
from support.commands import commonadk, fleet_up, json_of, started, status_of
from support.marks import slow
from support.provider import BROKEN, Provider

pytestmark = [pytest.mark.xdist_group("failed runs"), pytest.mark.shared_fleet]

TALE = {"a": [call("pay 1"), call(delegate("b")), "${pay}, ${delegate_to_b}"], "b": [call("pay 2"), "${pay}"]}


def write_crew(root, **config):
    agents = {name: CLERK | {"model": f"openai/{name}"} for name in "ab"}
    return write_project(root, agents, [("a", "delegate", "b")], **config)


@pytest.fixture
def provider(monkeypatch, ledger):
    with Provider(TALE) as made:
        monkeypatch.setenv("OPENAI_BASE_URL", made.variables["OPENAI_BASE_URL"])
        yield made


@pytest.mark.parametrize(
    "fault", [ScriptedReply(error=503), ScriptedReply(error=429), BROKEN], ids=["503", "429", "dropped"]
)
async def test_a_passing_fault_only_delays_a_run(root, provider, ledger, fault):
    notices = []
    provider.fault = lambda request: fault if request.agent == "b" and request.calls and not notices else None
    async with Fleet(write_crew(root), on_notice=lambda text: "again" in text and notices.append(text)) as fleet:
        assert (await fleet.run("Go.")).final_text == "paid 1, paid 2"
    assert notices[0].startswith("agent b (mock): ") and "; trying again in 1" in notices[0]
    assert ledger.lines == ["pay 1", "pay 2"]


async def test_a_fault_that_lasts_fails_the_run_after_retry_for(root, provider):
    provider.fault = lambda request: ScriptedReply(error=503)
    async with Fleet(write_crew(root, limits={"retry_for": 0.2})) as fleet:
        assert (await fleet.run("Go.")).error.endswith("It was tried again for the 0.2 s of `limits.retry_for`.")


async def test_the_pauses_grow_and_honour_the_providers_wish(monkeypatch):
    pauses, fault = [], backoff.ProviderFault("busy", "Busy")

    async def sleep(seconds):
        pauses.append(seconds)

    monkeypatch.setattr(backoff, "asyncio", type("Clock", (), {"sleep": sleep}))
    waiting = backoff.Backoff(120, lambda text: None)
    for fault.retry_after in None, None, 50, None:
        await waiting.wait(fault)
    assert all(least <= pause <= 1.25 * least for least, pause in zip([1, 2, 50, 8], pauses, strict=True))
    fault.retry_after = 3600
    with pytest.raises(RunFailed, match="asks for a wait of 3600 s"):
        await waiting.wait(fault)


@pytest.mark.parametrize("cause", ["answered 401", slow("max_model_calls"), slow("timed out")])
@pytest.mark.own_fleet
def test_the_printed_command_carries_a_failed_run_on(root, provider, ledger, cause):
    write_crew(root, limits={"max_model_calls": 3 if cause == "max_model_calls" else 200})
    faults = {"answered 401": ("a", 2, ScriptedReply(error=401)), "timed out": ("b", 1, ScriptedReply(delay=3600))}
    *when, step = faults.get(cause, [None])
    provider.fault = lambda request: step if [request.agent, len(request.calls)] == when else None
    said = commonadk("run", root, "Go.", "--timeout", 5, status=1).stderr
    assert cause in said and ledger.lines == ["pay 1", "pay 2"]
    write_crew(root)
    provider.fault = lambda request: None
    command = said.rpartition(": commonadk ")[2].split()
    assert commonadk(*command).stdout == "paid 1, paid 2\n"
    assert ledger.lines == ["pay 1", "pay 2"]
    kinds = [event["type"] for event in json_of("runs", "show", root, command[-1])["events"]]
    assert (kinds.count("tool_call"), kinds.count("agent_finished"), "run_error" in kinds) == (3, 2, False)


async def test_a_run_that_met_a_half_edited_file_goes_on_once_that_is_whole(root, provider, ledger):
    provider.play({"a": [call("pay 1"), call("burn 2"), call("pay 3"), "Done."]})

    def edit(request):
        if len(request.calls) == 1:
            write(root / "a/tools.py", CLERK["code"] + "\nimport half_writ\n")

    provider.fault = edit
    async with Fleet(write_crew(root)) as fleet:
        failed = await fleet.run("Go.")
        assert "half_writ" in failed.error
        with pytest.raises(Exception, match="half_writ"):
            await fleet.runs.resume(failed.run_id)
        write_crew(root)
        assert (await fleet.runs.resume(failed.run_id)).final_text == "Done."
    assert ledger.lines == ["pay 1", "burn 2", "pay 3"]


async def test_a_failed_run_stays_failed_once_its_session_has_moved_on(root, provider):
    provider.fault = lambda request: ScriptedReply(error=401) if request.prompt == "First." and request.calls else None
    async with Fleet(write_crew(root)) as fleet:
        failed = await fleet.run("First.", session="s")
        await fleet.run("Second.", session="s")
        with pytest.raises(InvalidRequest, match="has had a later run"):
            await fleet.runs.resume(failed.run_id)


@pytest.mark.own_fleet
def test_sigterm_leaves_a_run_to_be_carried_on(root, provider, ledger):
    provider.fault = lambda request: ScriptedReply(delay=3600) if request.calls else None
    with started("run", write_crew(root), "Go.") as client:
        wait_until(lambda: len(provider.requests) == 2)
        client.send_signal(signal.SIGTERM)
        said = client.communicate()[1]
    assert json_of("runs", "list", root)[0]["status"] == "interrupted"
    provider.fault = lambda request: None
    assert commonadk(*said.rpartition(": commonadk ")[2].split()).stdout == "paid 1, paid 2\n"
    assert ledger.lines == ["pay 1", "pay 2"]


@pytest.mark.own_fleet
def test_a_run_whose_journal_was_deleted_offers_no_command_that_cannot_work(root, provider, ledger):
    provider.play({"a": [call("hold x"), call("wire y"), "Done."]})
    with fleet_up(write_crew(root)), started("run", root, "Go.") as client:
        wait_until(lambda: ledger.lines)
        shutil.rmtree(root / ".commonadk")
        ledger.let_go()
        said = client.communicate()[1]
        wait_until(lambda: status_of(root)["coordinator"])
    assert client.returncode == 1 and "was deleted while it was going" in said and "commonadk runs" not in said


async def test_a_summary_that_failed_with_its_run_is_tried_again(root, provider):
    provider.play({"a": [call(f"pay {'x' * 500}"), call("pay y"), "Done."], "short": ["In short."]})
    provider.fault = lambda request: ScriptedReply(error=401) if len(provider.requests) >= 2 else None
    async with Fleet(write_crew(root, compaction={"after_tokens": 100, "model": "openai/short"})) as fleet:
        failed = await fleet.run("Go.")
        provider.play({"a": ["Done.", "Done."], "short": ["In short."]})
        provider.fault = lambda request: None
        await fleet.runs.resume(failed.run_id)
    assert (failed.status, provider.requests[0].agent) == ("failed", "short")
