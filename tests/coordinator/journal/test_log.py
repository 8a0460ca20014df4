"""What a run costs the journal, and a session that stays in memory."""

import contextlib
import json
import sqlite3

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK, call, delegate
from commonadk.conformance.kit.projects import write_project
from commonadk_protocol.conversation import Call, Earlier, Prompt, Reply
from commonadk_workers.turns.history import messages_of, number_calls

pytestmark = [pytest.mark.shared_fleet, pytest.mark.xdist_group("log")]


def log_of(fleet):
    with contextlib.closing(sqlite3.connect(fleet.state_folder / "journal.db")) as database:
        return [entries for (entries,) in database.execute("SELECT entries FROM log ORDER BY run, position")]


def heard(request):
    return [message.text for message in request.messages if message.text]


async def test_each_fact_is_written_once_and_the_events_come_back_whole(root, ledger, scripted_model):
    steps = [call({"pay": {"what": "rent"}}, {"peek": {"wrong": 1}}), call(delegate("b")), "The answer."]
    scripted_model.play({"a": steps, "b": ["Long. " * 200]})
    write_project(root, {"a": CLERK, "b": {}}, [("a", "delegate", "b")])
    async with Fleet(root, scripted=scripted_model) as fleet:
        result = await fleet.run("The prompt.")
    stored = "".join(log_of(fleet))
    facts = "The prompt.", "The answer.", "paid rent", 'rent\\"', '"rent"', result.run_id
    assert [stored.count(fact) for fact in facts] == [1, 1, 1, 1, 0, 0]
    assert [*map(vars, fleet.archive.read(result.run_id).run_state.events)] == [*map(vars, result.trace.events)]


async def test_a_history_that_the_client_keeps_stays_only_while_its_run_can_go_on(root, ledger, scripted_model):
    scripted_model.play({"a": [call("wire rent"), "Done."]})
    history = [{"role": "user", "text": "Earlier."}, {"role": "assistant", "text": "Noted."}]
    async with Fleet(write_project(root, {"a": CLERK}), scripted=scripted_model) as fleet:
        waiting = await fleet.open_run("Go.", session="s", history=history).result()
        assert json.loads(log_of(fleet)[0])[0][0] == "history"
        await fleet.runs.approve(waiting.run_id)
    assert heard(scripted_model.requests[-1])[:3] == ["Earlier.", "Noted.", "Go."]
    assert "Earlier." not in "".join(log_of(fleet))


async def test_a_warm_session_has_what_a_resumed_run_and_a_prune_have_changed(root, ledger, scripted_model):
    async with Fleet(write_project(root, {"a": CLERK}), scripted=scripted_model) as fleet:
        scripted_model.play({"a": [call("pay x", when="Two"), {"error": 400, "when": "Two"}, "Heard ${prompt}"]})
        for prompt in "Zero " * 1_000, "One":
            await fleet.run(prompt, session="s")
        failed = await fleet.run("Two", session="s")
        scripted_model.play({"a": [{"say": "Heard ${prompt}", "repeat": True}]})
        await fleet.runs.resume(failed.run_id)
        await fleet.runs.prune(keep=0)
        last = await fleet.run("Three", session="s")
        assert heard(scripted_model.requests[-1])[2:] == ["One", "Heard One", "Two", "Heard Two", "Three"]
        [kept] = fleet.archive.traffic(fleet.archive.read(last.run_id).run_state)
        assert json.loads(kept.request) == scripted_model.requests[-1].body

        await fleet.runs.prune(keep=0, sessions=True)
        await fleet.run("Anew", session="s")
        assert heard(scripted_model.requests[-1]) == ["Anew"]


def test_a_worker_that_remembers_a_conversation_gives_what_it_would_without():
    def turn(text):
        return [Prompt(text=text * 3_000), Reply(text=" ", calls=[Call(name="f", arguments="{}")]), Reply(text="")]

    trunk = Earlier().extended(turn("common "))
    branches, new = [trunk.extended(turn(word)) for word in ("left ", "right ")], turn("new ")
    for earlier in trunk, *branches, branches[0].extended(turn("more ")), trunk:
        for aliases in {}, {"f": "g"}:
            assert messages_of(earlier.packed, new, aliases) == number_calls([*earlier.entries, *new], aliases)
