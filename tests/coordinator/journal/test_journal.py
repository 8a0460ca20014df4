"""What the journal keeps, and how it fails."""

import asyncio
import contextlib
import fcntl
import os
import shutil
import sqlite3
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK, call, question
from commonadk.conformance.kit.projects import snapshot, write_project, write_script
from commonadk.conformance.kit.traces import events_of
from commonadk.conformance.kit.waiting import until
from commonadk.engine.people.requests import pending
from commonadk.errors import InvalidRequest, JournalError
from commonadk.events import ToolCall
from commonadk.journal import pruning, runs
from commonadk.journal.archive import Search
from commonadk_protocol.events import in_full
from support.commands import commonadk, json_of

STORED = Path(__file__).with_name("stored")


@pytest.fixture
def project(root, ledger):
    return write_project(root, {"a": CLERK})


@pytest.fixture
def model(scripted_model):
    scripted_model.play({"a": [call("hold x", when="Hold"), call("wire x", when="Wire"), "Heard ${prompt}"]})
    return scripted_model


def sql(project, statement):
    with contextlib.closing(sqlite3.connect(project / ".commonadk/journal.db", isolation_level=None)) as database:
        return database.execute(statement).fetchall()


def heard(request):
    return [message.text for message in request.messages if message.text]


async def test_a_session_outlasts_its_fleet_and_its_runtime(project, model):
    model.play({"a": [call("pay rent", when="First"), "Heard ${prompt}"]})
    for prompt, runtime in ("First", "mock"), ("Second", "openai"):
        async with Fleet(project, target=runtime, scripted=model) as fleet:
            result = await fleet.run(prompt, session="s")
    assert result.trace.events[0].target == "openai"
    assert heard(model.requests[-1]) == ["First", "Heard First", "Second"]
    assert [seen.result for seen in model.requests[-1].calls] == ["paid rent"]


async def test_runs_on_one_session_take_turns_even_in_separate_fleets(project, model, ledger):
    notices = []
    async with Fleet(project, scripted=model) as one, Fleet(project, scripted=model, on_notice=notices.append) as two:
        first = asyncio.create_task(one.run("Hold", session="s"))
        await until(lambda: ledger.lines)
        second = asyncio.create_task(two.run("Next", session="s"))
        await until(lambda: "waiting for the run in progress on session s" in notices)
        ledger.let_go()
        assert [(await run).status for run in (first, second)] == ["finished"] * 2
    assert heard(model.requests[-1]) == ["Hold", "Heard Hold", "Next"]


async def test_waiting_for_a_person_does_not_count_against_the_timeout_and_running_does(project, model):
    async with Fleet(project, scripted=model) as fleet:
        rested, spent = [(await fleet.run("Wire", timeout=60)).run_id for _ in range(2)]
        sql(project, "UPDATE runs SET created_at = created_at - 3e5, updated_at = updated_at - 3e5")
        sql(project, f"UPDATE runs SET seconds = 60 WHERE id = '{spent}'")
        assert (await fleet.runs.approve(rested)).final_text == "Heard Wire"
        assert "timed out after 60 s" in (await fleet.runs.approve(spent)).error


async def test_a_journal_that_cannot_grow_stops_runs_before_their_next_effect(project, model, ledger):
    model.play({"a": [call("hold x"), call("pay y"), "${hold}, ${pay}"]})
    async with Fleet(project, scripted=model) as fleet:
        running = asyncio.create_task(fleet.run("Go."))
        await until(lambda: ledger.lines)
        coordinator = psutil.Process((await fleet.status())["coordinator"]["pid"])
        usual = coordinator.rlimit(psutil.RLIMIT_FSIZE)
        coordinator.rlimit(psutil.RLIMIT_FSIZE, ((project / ".commonadk/journal.db-wal").stat().st_size, usual[1]))
        ledger.let_go()
        stopped = await running
        assert "check whether its disk is full\nThe run is kept" in stopped.error
        with pytest.raises(JournalError, match="all that it held is still there"):
            await fleet.run("Another.")
        with pytest.raises(JournalError):
            await fleet.runs.resume(stopped.run_id)
        assert ledger.lines == ["hold x", "go"]
        coordinator.rlimit(psutil.RLIMIT_FSIZE, usual)
        assert (await fleet.runs.resume(stopped.run_id)).final_text == "held x, paid y"
        assert len(await fleet.runs.list()) == 1


def overwrite(path, offset, size=100):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * size)


DAMAGE = {
    "header": (lambda path: overwrite(path, 0), "is damaged"),
    "pages": (lambda path: overwrite(path, 8192, path.stat().st_size - 8192), "is damaged"),
    "cut": (lambda path: os.truncate(path, 10_000), "is damaged"),
    "newer": (lambda path: sql(path.parents[1], "PRAGMA user_version = 99"), "needs a newer commonadk"),
    "foreign": (lambda path: sql(path.parents[1], "PRAGMA application_id = 7"), "another program's database"),
}


@pytest.fixture
def stored(project):
    """A journal of format 1, with a finished run and a waiting one on session `s`."""
    (project / ".commonadk").mkdir()
    with contextlib.closing(sqlite3.connect(project / ".commonadk/journal.db")) as database:
        database.executescript((STORED / "journal-1.sql").read_text())
    write_script(project.parent / "script.yaml", {"a": [call("wire x"), "${pay}, ${wire}"]})
    return project / ".commonadk/journal.db"


def test_a_journal_of_format_1_opens_whole(project, stored, ledger):
    waiting, finished = json_of("runs", "list", project)
    assert (waiting["status"], finished["status"]) == ("waiting", "finished")
    assert json_of("runs", "show", project, finished["run_id"])["final_text"] == "Heard Pay"
    result = json_of("runs", "approve", project, waiting["run_id"], "--scripted", "script.yaml")
    assert (result["final_text"], ledger.lines) == ("paid rent, wired tax", ["wire tax"])


async def test_a_journal_of_format_2_opens_whole_and_its_runs_go_on(project, model, ledger, monkeypatch):
    (project / ".commonadk").mkdir()
    with contextlib.closing(sqlite3.connect(project / ".commonadk/journal.db")) as database:
        database.executescript((STORED / "journal-2.sql").read_text())
    monkeypatch.setenv("CACHE_KEY", "production")  # which that format took for a secret
    model.play({"a": [{"say": "${pay}", "repeat": True}]})
    async with Fleet(project, scripted=model) as fleet:
        runs = {run["status"]: run["run_id"] for run in await fleet.runs.list()}
        assert [*runs] == ["interrupted", "failed", "waiting", "finished"]
        assert (await fleet.runs.approve(runs["waiting"])).final_text == "paid rent"
        assert (await fleet.runs.resume(runs["failed"])).final_text == "paid fee"
        assert (await fleet.runs.resume(runs["interrupted"])).final_text == "paid toll"
        assert [c["state"] for c in (await fleet.runs.show(runs["interrupted"]))["calls"]] == ["done", *["unknown"] * 2]
    assert (ledger.lines, sql(project, "PRAGMA user_version")) == (["wire production"], [(6,)])


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_journal_that_cannot_be_used_is_named_and_left_as_it_is(project, stored, kind):
    damage, cause = DAMAGE[kind]
    damage(stored)
    before = stored.read_bytes()
    for command in ("run", project, "Go.", "--scripted", "script.yaml"), ("runs", "list", project):
        said = commonadk(*command, status=1).stderr
        assert str(stored) in said
        assert cause in said
    assert stored.read_bytes() == before


def test_one_senseless_record_spoils_only_its_run(project, stored):
    sql(project, "UPDATE records SET data = '[' WHERE run = 2 AND kind = 'changes' AND number = 1")
    spoiled, sound = (run["run_id"] for run in json_of("runs", "list", project))
    assert "a record cannot be read" in commonadk("runs", "resume", project, spoiled, status=1).stderr
    assert json_of("runs", "show", project, sound)["status"] == "finished"


def test_a_journal_is_not_migrated_under_an_older_fleets_runs(project, stored):
    with stored.with_name("runs.lock").open("wb") as locks:
        fcntl.lockf(locks, fcntl.LOCK_EX, 1, 0x1234)
        assert "runs in progress on an older commonadk" in commonadk("runs", "list", project, status=1).stderr
    assert sql(project, "PRAGMA user_version") == [(1,)]


async def test_pruning_spares_unfinished_runs_and_sessions_and_frees_the_space(project, model):
    def size():
        return sum(path.stat().st_size for path in project.glob(".commonadk/journal.db*"))

    async with Fleet(project, scripted=model) as fleet:
        await fleet.run("Early", session="s")
        await fleet.run("Wire")
        await asyncio.gather(*(fleet.run("x" * 100_000) for _ in range(10)))
        before = size()
        assert await fleet.runs.prune() == {"runs": 0, "sessions": 0}
        assert await fleet.runs.prune(keep=1) == {"runs": 10, "sessions": 0}
        assert [run["status"] for run in await fleet.runs.list()] == ["finished", "waiting"]
        assert size() < before / 5
        await fleet.run("Late", session="s")
        assert heard(model.requests[-1]) == ["Early", "Heard Early", "Late"]
        assert await fleet.runs.prune(older_than=0, sessions=True) == {"runs": 2, "sessions": 1}
        await fleet.run("Anew", session="s")
        assert heard(model.requests[-1]) == ["Anew"]


async def test_a_search_holds_no_results_and_pruning_lets_writers_in(project, model, monkeypatch):
    model.play({"a": [call(*(f"pay {'x' * 10_000}{n}" for n in range(20))), call("wire rent")]})
    async with Fleet(project, scripted=model) as fleet:
        waiting = await fleet.run("Go.")
        [stored], _ = fleet.archive.search(Search(), None, 10)
        assert pending(stored.run_state.uses) == waiting.requests
        assert "xxx" not in str([*map(vars, stored.run_state.uses), stored.run_state.events])
        await fleet.runs.cancel(waiting.run_id)
    written = []

    def pause(seconds):
        sql(project, "UPDATE runs SET cancel = 0")  # which would fail within another's transaction
        written.append(seconds)

    monkeypatch.setattr(pruning, "_SLICE_SECONDS", 0)
    monkeypatch.setattr(pruning, "time", SimpleNamespace(monotonic=time.monotonic, sleep=pause))
    assert fleet.archive.prune(0, None, sessions=False)["runs"] == 1
    assert len(written) > 2
    assert sql(project, "SELECT count(*) FROM log") == sql(project, "PRAGMA freelist_count") == [(0,)]


@pytest.mark.parametrize("secret", ["sk-hunter2-value", 'hunter2"pa\\ss-é9'])
async def test_no_secret_is_stored_and_an_approved_call_still_gets_it(project, model, ledger, monkeypatch, secret):
    monkeypatch.setenv("GEMINI_API_KEY", secret)
    as_key = {"peek": {"what": {secret: 1}}}
    model.play({"a": [call(f"pay {secret}", as_key), call(f"wire {secret}"), "${wire}"]})
    async with Fleet(project, scripted=model) as fleet:
        waiting = await fleet.run(f"Use {secret}", session="s")
    assert waiting.requests[0]["arguments"] == {"what": "[secret]"}
    assert "hunter2" not in str([event.arguments for event in events_of(waiting, ToolCall)])
    monkeypatch.setenv("GEMINI_API_KEY", "a-rotated-value")
    async with Fleet(project) as fleet:
        with pytest.raises(InvalidRequest, match="holds a secret that no variable has any more"):
            await fleet.runs.approve(waiting.run_id)
        monkeypatch.setenv("GEMINI_API_KEY", secret)
        assert (await fleet.runs.approve(waiting.run_id)).final_text == f"wired {secret}"
        assert "hunter2" not in str([await fleet.runs.list(), await fleet.runs.show(waiting.run_id)])
    assert ledger.lines[-1] == f"wire {secret}"
    assert not any(data and b"hunter2" in data for data in snapshot(project / ".commonadk").values())
    assert (project / ".commonadk/journal.db").stat().st_mode & 0o077 == 0


async def test_secrets_in_awkward_places_leave_a_request_sound(project, model, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "1234567812345678")
    asks = {"wire": {"what": 1234567812345678}}, question("Which?", choices=["no. 1234567812345678", "none"])
    model.play({"a": [call(*asks), "${ask_user}"]})
    async with Fleet(project, scripted=model) as fleet:
        run_id = (await fleet.run("Go.")).run_id
        await fleet.runs.approve(run_id, request="r1")
        assert (await fleet.runs.answer(run_id, "no. [secret]", request="r2")).final_text == "no. 1234567812345678"


async def test_a_detached_run_keeps_its_place_behind_one_that_pauses(project, model, ledger):
    model.play({"a": [call("hold x", when="First"), call("wire x", when="First"), "Heard ${prompt}"]})
    async with Fleet(project, scripted=model) as fleet:
        first, second = [await fleet.start(prompt, session="s") for prompt in ("First", "Second")]
        ledger.let_go()
        assert (await fleet.runs.resume(first)).status == "waiting"
        await fleet.runs.approve(first)
        assert (await fleet.runs.resume(second)).final_text == "Heard Second"
        with pytest.raises(InvalidRequest, match="the session's id is empty"):
            await fleet.run("Third", session="")
    assert heard(model.requests[-1]) == ["First", "Heard First", "Second"]


async def test_a_fleet_goes_on_after_its_journal_is_deleted(project, model):
    async with Fleet(project, scripted=model) as fleet:
        await fleet.run("One")
        shutil.rmtree(project / ".commonadk")
        await fleet.run("Two")
        assert [run["prompt"] for run in await fleet.runs.list()] == ["Two"]


async def test_a_run_that_ends_while_it_is_read_is_shown_as_it_ended(project, model, monkeypatch):
    async with Fleet(project, scripted=model) as fleet:
        run_id = (await fleet.run("Go.")).run_id
    ended, find = await Fleet(project).runs.show(run_id), runs.find

    def as_it_was(connection, given):
        monkeypatch.setattr(runs, "find", find)
        return find(connection, given)._replace(status="running", updated_at=0.0)

    monkeypatch.setattr(runs, "find", as_it_was)
    assert await Fleet(project).runs.show(run_id) == ended
    assert runs.find is find


async def test_a_secret_that_is_json_leaves_a_structured_answer_readable(project, model):
    secret = '{"id": "x9Qz41Lm7Tb3"}'
    model.play({"a": [f'{{"key": {secret}}}']})
    async with Fleet(project, scripted=model) as fleet:
        result = await fleet.run("Go.", context={"api_token": secret}, output_schema={"type": "object"})
    assert result.output == {"key": {"id": "x9Qz41Lm7Tb3"}}
    assert (await Fleet(project).runs.show(result.run_id))["output"] == '{"key": [secret]}'


async def test_a_secret_of_the_context_that_a_tool_returns_is_not_shown(root):
    code = 'from commonadk import Context\ndef tell(c: Context) -> str:\n    "Tell."\n    return c.values["api_token"]'
    write_project(root, {"a": {"code": code}})
    script, token = write_script(root.parent / "script.yaml", {"a": [{"call": "tell"}, "Is ${tell}."]}), "x9Qz41Lm7Tb3"
    options = "--context", f"api_token={token}", "--scripted", script
    run = json_of("run", root, "Go.", *options, "--trace", trace := root.parent / "trace.json")
    assert run["final_text"] == f"Is {token}."
    async with Fleet(root, scripted=script) as fleet:
        streamed = repr([in_full(event) async for event in fleet.stream("Go.", context={"api_token": token})])
    for shown in trace.read_text(), streamed:
        assert "Is [secret]." in shown and token not in shown
    for flags in ["--json"], ["--requests"], ["--requests", "--json"], ["--html"]:
        shown = commonadk("runs", "show", root, run["run_id"], *flags).stdout
        assert "Is [secret]." in shown and token not in shown
