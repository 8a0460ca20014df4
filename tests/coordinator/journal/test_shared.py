"""A journal in PostgreSQL, which coordinators on several machines share."""

import asyncio
import contextlib
import json
import os
import sqlite3
from pathlib import Path

import pytest

from commonadk import File, Fleet
from commonadk.conformance.kit.ledger import CLERK, call
from commonadk.conformance.kit.projects import snapshot, write, write_project
from commonadk.conformance.kit.waiting import until
from commonadk.errors import AlreadyStarted, InvalidRequest, JournalError
from commonadk.events import TextDelta, ToolCall
from commonadk.journal import spending
from commonadk.journal.archive import Archive
from commonadk.journal.contents import workspaces
from commonadk.journal.search import Search
from commonadk.journal.storage import storage_of
from commonadk.journal.users import Users
from commonadk.project.variables.journal_url import without_login
from support.commands import commonadk, fleet_up, json_of
from support.machines import Machine
from support.postgres import PASSWORD, Relay, sql

pytestmark = pytest.mark.xdist_group("shared journal")

COUNTER = '''
import os
from commonadk import Context

def count(ctx: Context) -> str:
    """Count."""
    ctx.state["n"] = ctx.state.get("n", 0) + 1
    return repr([ctx.state["n"], [file.data for file in ctx.files], "COMMONADK_JOURNAL" in os.environ])
'''


@pytest.fixture
def project(root, ledger, shared_journal):
    clerk = CLERK | {"code": CLERK["code"] + COUNTER, "builtins": ["workspace", "execute"], "unattended": ["execute"]}
    return write_project(root, {"a": clerk})


@pytest.fixture
def model(scripted_model):
    scripted_model.play({"a": [call("hold x", when="Hold"), call("wire x", when="Wire"), "Heard ${prompt}"]})
    return scripted_model


@pytest.fixture
async def fleets(project, model):
    async with (
        Machine(project, "one").fleet(scripted=model) as one,
        Machine(project, "two").fleet(scripted=model) as two,
    ):
        yield one, two


def heard(request):
    return [message.text for message in request.messages if message.text]


async def test_any_coordinator_approves_streams_and_cancels_any_run(project, fleets, ledger):
    one, two = fleets
    waiting = await one.run("Wire")
    outcomes = await asyncio.gather(*(each.runs.approve(waiting.run_id) for each in fleets), return_exceptions=True)
    assert sorted(type(each).__name__ for each in outcomes) == ["InvalidRequest", "RunResult"]

    held, cancelled = await one.start("Hold"), await one.start("Hold")
    await until(lambda: ledger.lines.count("hold x") == 2)
    assert (await two.runs.cancel(cancelled))["status"] == "cancelled"
    assert not list(project.parent.rglob("journal.db"))

    streamed = one.open_run("Hold on", deltas=True)
    await until(lambda: ledger.lines.count("hold x") == 3)
    run_id = (await two.runs.list(limit=1))[0]["run_id"]
    following = asyncio.create_task(collect(two.reopen_run(run_id, deltas=True).events()))
    await until(lambda: sql(os.environ["COMMONADK_JOURNAL"], "SELECT 1 FROM runs WHERE is_followed = 1"))
    await one.run("By the end of this run, the coordinator has heard of that.")
    ledger.let_go()
    events, result = await following, await streamed.result()
    assert "".join(each.text for each in events if isinstance(each, TextDelta)) == "Heard Hold on"
    assert [each for each in events if each.is_stored] == result.trace.events[3:]
    assert isinstance(events[0], ToolCall)
    assert (await two.runs.resume(held)).final_text == "Heard Hold"
    assert ledger.lines.count("wire x") == 1


async def collect(events):
    return [event async for event in events]


async def test_runs_of_one_session_take_turns_and_each_sees_all_before_it(fleets, model):
    prompts = [f"Turn {number}" for number in range(12)]
    await asyncio.gather(*(fleets[number % 2].run(prompt, session="s") for number, prompt in enumerate(prompts)))
    order = [run["prompt"] for run in reversed(await fleets[0].runs.list())]
    whole = [text for prompt in order for text in (prompt, f"Heard {prompt}")]
    assert [heard(request) for request in model.requests] == [whole[: 2 * number + 1] for number in range(12)]

    twins = [fleet.open_run("Once", key="k").result() for fleet in fleets]
    outcomes = await asyncio.gather(*twins, return_exceptions=True)
    assert sum(isinstance(each, AlreadyStarted) for each in outcomes) == 1


async def test_a_sessions_state_files_and_workspace_are_on_every_machine(project, fleets, model):
    made = "mkdir -p d/empty; echo old > d/gone; printf '#!/bin/sh\\necho ran' > go; chmod +x go; ln -s d/kept link"
    steps = {
        "Make": [{"write_file": {"path": "d/kept", "content": "kept"}}, {"execute": {"command": made}}],
        "Change": [{"execute": {"command": "./go; cat link; rm d/gone; echo new > d/empty/new"}}],
        "List": [{"execute": {"command": "find . -type f | sort | xargs"}}],
    }
    calls = [call(each, when=word) for word, tale in steps.items() for each in tale]
    model.play({"a": [call({"count": {}}), *calls, "${count} ${execute}"]})
    one, two = fleets
    await one.run("Make", session="s", attach=File(b"%PDF-1.4", "claim.pdf"))
    assert (await two.run("Change", session="s")).final_text == "[2, [b'%PDF-1.4'], False] ran\nkept"
    listed = await one.run("List", session="s")
    assert listed.final_text.endswith(" ./d/empty/new ./d/kept ./go\n")
    shown = Path(Machine(project, "three").json("runs show", listed.run_id)["workspace"])
    assert (shown.is_relative_to(project.parent / "three"), (shown / "link").read_text()) == (True, "kept")
    assert not any(data and PASSWORD.encode() in data for data in snapshot(project.parent).values())


def test_a_workspace_keeps_what_only_one_machine_has_and_follows_no_link(tmp_path, shared_journal, monkeypatch):
    one, two = (storage_of(tmp_path / name, shared_journal) for name in ("one", "two"))
    here, there = (storage.folder / "workspaces/s" for storage in (one, two))
    for path in here / "d/a", here / os.fsdecode(b"caf\xe9"), there / "by-hand", tmp_path / "outside/other":
        write(path, "1")
    for storage, folder in (one, here), (two, there):
        workspaces.exchange(storage, folder)
    (there / "d/a").unlink(), (there / "d").rmdir(), (there / "d").symlink_to(tmp_path / "outside")
    write(here / "d/b", "2")
    for storage, folder in (one, here), (two, there), (one, here):
        workspaces.exchange(storage, folder)
    assert sorted(path.name for path in here.rglob("*")) == sorted(path.name for path in there.rglob("*"))
    assert ([*(here / "d").iterdir()], (here / "by-hand").exists()) == ([here / "d/b"], True)
    assert [*tmp_path.glob("outside/*")] == [tmp_path / "outside/other"]

    monkeypatch.setattr(workspaces, "MAX_PATHS", 3)
    with pytest.raises(workspaces.TooLarge, match="3 files and folders"):
        workspaces.exchange(one, here)


def test_a_new_or_restored_database_deletes_no_file(tmp_path, shared_journal, postgres):
    storage, other = (storage_of(tmp_path, url) for url in (shared_journal, postgres.url(postgres.new_database())))
    folder = write(tmp_path / "workspaces/s/first", "1").parent
    workspaces.exchange(storage, folder)
    sql(shared_journal, "CREATE TABLE backup AS TABLE workspaces")
    write(folder / "second", "2")
    workspaces.exchange(storage, folder)
    sql(shared_journal, "DELETE FROM workspaces; INSERT INTO workspaces TABLE backup")
    for each in storage, other:
        workspaces.exchange(each, folder)
        assert sorted(path.name for path in folder.iterdir()) == ["first", "second"]


def test_a_process_that_freezes_over_a_workspace_holds_up_only_that_and_not_for_good(tmp_path, shared_journal):
    storage, folder = storage_of(tmp_path, shared_journal), write(tmp_path / "workspaces/s/a", "1").parent
    with pytest.raises(JournalError), storage.opened() as frozen, frozen.transaction(writing=True):
        frozen.lock_workspace("s")
        frozen.read("SELECT 1")
        Archive(storage).prune(None, None, sessions=True)
        assert sql(shared_journal, "SELECT count(*) FROM pg_stat_activity WHERE state = 'idle in transaction'")[0][0]
        workspaces.exchange(storage, folder)
    assert sql(shared_journal, "SELECT name FROM workspaces") == [("s",)]


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("me:pass?word@db:5432,[::1]/crew?sslmode=require", "db:5432,[::1]/crew"),
        ("db/crew?user=me@corp&password=secret", "db/crew"),
        ("db?user=me@corp&password=secret", "db"),
        ("me:se/cr?et@db/crew", "..."),
        ("me:12/34@db/crew", "..."),
        ("/crew?host=/run/postgresql", "/crew"),
    ],
)
def test_a_journals_name_has_no_part_of_a_login(given, shown):
    assert without_login(f"postgresql://{given}") == f"postgresql://{shown}"


async def test_any_text_comes_back_as_it_was(fleets, model):
    odd = "a\0b \uffff0 \uffff\uffff ' \\' ? %s %(x)s; -- $$ \U0001f600" + " and more" * 300
    one, two = fleets
    first = await one.run(odd, session=odd[:40])
    await two.run("Next", session=odd[:40])
    assert heard(model.requests[-1]) == [odd, f"Heard {odd}", "Next"]
    found, count = await asyncio.to_thread(two.archive.search, Search(session=odd[:40], status="finished"), None, 1)
    after = found[0].heading["updated_at"], found[0].heading["run_id"]
    [older], _ = await asyncio.to_thread(two.archive.search, Search(session=odd[:40]), after, 5)
    assert (count, older.heading["session"], older.heading["run_id"]) == (2, odd[:40], first.run_id)
    assert json.loads(next(two.archive.traffic(older.run_state)).request) == model.requests[0].body
    with pytest.raises(InvalidRequest, match="1,024 bytes at most"):
        await one.run("Go.", session="é" * 513)


@pytest.mark.parametrize("within", [b"INSERT INTO runs", b"COMMIT", b'"started"', b"owner = NULL"])
async def test_a_commit_whose_reply_is_lost_counts_once(project, postgres, shared_journal, model, ledger, within):
    model.play({"a": [call("pay rent"), "${pay}"]})
    with Relay(postgres.port) as relay:
        url = shared_journal.replace(f":{postgres.port}/", f":{relay.port}/") + "?sslmode=disable"
        async with Machine(project, "one", COMMONADK_JOURNAL=url).fleet(scripted=model) as fleet:
            await fleet.prepare()
            relay.lose_reply_to = within
            result = await fleet.run("Go.", session="s")
    assert (relay.lose_reply_to, result.final_text, ledger.lines) == (None, "paid rent", ["pay rent"])
    assert (await Fleet(project).runs.show(result.run_id))["events"] == [e.to_dict() for e in result.trace.events]
    counts = "SELECT (SELECT count(*) FROM traffic), (SELECT count(*) FROM exchanges), count(owner), count(*) FROM runs"
    assert sql(shared_journal, counts) == [(2, 1, 0, 1)]


async def test_pruning_leaves_nothing_of_a_run(project, fleets, shared_journal, model):
    model.play({"a": [call({"write_file": {"path": "f", "content": "x"}}), "Done."]})
    await fleets[0].run("Go. " * 2_000, session="s", attach=File(b"%PDF-1.4", "claim.pdf"))
    tables = [name for (name,) in sql(shared_journal, "SELECT tablename FROM pg_tables WHERE schemaname = 'commonadk'")]

    def filled():
        return {table for table in tables if sql(shared_journal, f"SELECT 1 FROM {table} LIMIT 1")}

    assert filled() == set(tables) - {"notes", "users"}
    pruned = Machine(project, "one").command("runs prune", "--keep", 0, "--sessions", "--workspaces")
    assert (pruned.stdout, filled()) == ("Deleted 1 run, 1 session and 1 workspace.\n", {"journal", "spending"})


def test_an_sqlite_journal_is_copied_whole_and_its_runs_go_on(project, model, ledger, shared_journal, monkeypatch):
    monkeypatch.setenv("CACHE_KEY", "production")
    write(project / ".commonadk/workspaces/s/notes.txt", "kept")
    with contextlib.closing(sqlite3.connect(project / ".commonadk/journal.db")) as database:
        database.executescript(Path(__file__).with_name("stored").joinpath("journal-2.sql").read_text())
    own = {"env": os.environ | {"COMMONADK_JOURNAL": ""}}
    runs = json_of("runs", "list", project, **own)
    assert "set COMMONADK_JOURNAL" in commonadk("runs", "copy", project, status=1, **own).stderr
    assert json_of("runs", "copy", project)["runs"] == 4
    assert "needs an empty one" in commonadk("runs", "copy", project, status=1).stderr
    assert json_of("runs", "list", project) == runs
    assert sql(shared_journal, "SELECT name FROM workspaces") == [("s",)]

    async def carry_on():
        model.play({"a": [{"say": "${pay}", "repeat": True}]})
        async with Fleet(project, scripted=model) as fleet:
            ids = {run["status"]: run["run_id"] for run in runs}
            assert (await fleet.runs.approve(ids["waiting"])).final_text == "paid rent"
            assert (await fleet.runs.resume(ids["interrupted"])).final_text == "paid toll"
            assert (await fleet.run("New")).run_id == (await fleet.runs.list())[0]["run_id"]

    asyncio.run(carry_on())
    assert ledger.lines == ["wire production"]


def test_a_journal_that_cannot_be_used_is_named_without_its_password(project, postgres, shared_journal):
    causes = {
        shared_journal.replace(PASSWORD, f"{PASSWORD}x"): "password authentication failed",
        postgres.url("missing"): 'database "missing" does not exist',
        postgres.url(port=9): "127.0.0.1:9/postgres cannot be reached",
        shared_journal.replace(PASSWORD, f"a@{PASSWORD}"): "write @ as %40",
        shared_journal.replace(PASSWORD, f"a/{PASSWORD}"): "write @ as %40",
        shared_journal.replace(PASSWORD, f"%{PASSWORD}"): "write @ as %40",
        f"postgresql://127.0.0.1?user=me@corp&password={PASSWORD}": "write @ as %40",
        f'"{postgres.url("quoted")}"': 'database "quoted" does not exist',
        shared_journal.replace("postgresql", "mysql"): "must begin with postgresql://",
    }
    for url, cause in causes.items():
        said = commonadk("runs", "list", project, status=1, env=os.environ | {"COMMONADK_JOURNAL": url}).stderr
        assert (cause in said, PASSWORD in said) == (True, False), said
    assert json_of("runs", "list", project) == []
    sql(shared_journal, "UPDATE journal SET format = 99")
    assert "has format 99, which needs a newer" in commonadk("run", project, "Go.", status=1).stderr


def test_a_journal_is_one_projects_and_a_fleet_has_one(project, shared_journal, monkeypatch, tmp_path):
    monkeypatch.delenv("COMMONADK_JOURNAL")
    dotenv = write(project / ".env", f"export COMMONADK_JOURNAL='{shared_journal.replace(':', '+psycopg:', 1)}'\r\n")
    with fleet_up(project) as status:
        assert status["coordinator"]["journal"] == f"postgresql://{shared_journal.partition('@')[2]}"
        dotenv.unlink()
        assert "COMMONADK_JOURNAL is not set" in commonadk("runs", "list", project, status=1).stderr
    monkeypatch.setenv("COMMONADK_JOURNAL", shared_journal)
    other = write_project(tmp_path / "other/common", {"a": {}}, name="other")
    assert "and this is `other`" in commonadk("run", other, "Go.", status=1).stderr
    assert sql(shared_journal, "SELECT count(*) FROM runs") == [(0,)]


async def test_format_5_gains_users_and_spending_which_all_machines_share(project, model, shared_journal):
    async with Machine(project, "one").fleet(scripted=model) as one:
        old = await one.run("Old", session="s")
    sql(shared_journal, "DROP TABLE users, spending; ALTER TABLE runs DROP user_name, DROP is_for_approvers")
    sql(shared_journal, "UPDATE journal SET format = 5")
    token = Machine(project, "one").command("users add", "dana").stdout.strip()
    async with Machine(project, "two").fleet(scripted=model) as two:
        new, archive = await two.run("Wire 100%", session="s", user="dana"), two.archive
        assert Users(archive.storage).with_token(token).name == "dana"
        assert (
            archive.storage.use(lambda c: spending.today(c, "dana")).tokens == new.totals["llm_calls"]["total_tokens"]
        )
        assert [each["run_id"] for each in archive.runs_in("s", 5)] == [old.run_id, new.run_id]
        assert (archive.sessions("dana", 5), archive.sessions(None, 5)) == ([("s", "Wire 100%")], [("s", "Old")])
        wanted = Search("lee", with_approvals=True, status="waiting", words="wIRE 0%")
        assert [each["run_id"] for each in archive.page(wanted, 0, 5)] == [new.run_id]
        assert (archive.count_model_calls(new.run_id), archive.progress(new.run_id)[0]) == (1, "waiting")
