"""`runs export` and `replay`. The conformance suite has what depends on an SDK."""

import json
from datetime import UTC, datetime, timedelta

import pytest

import commonadk
from commonadk import Fleet, ValidationError
from commonadk.conformance.kit.ledger import CLERK, call, delegate, question
from commonadk.conformance.kit.projects import snapshot, write, write_project, write_script
from commonadk.conformance.kit.replays import recorded, replayed, step_of
from commonadk.environments.builder import Environment
from commonadk.environments.recipe import Recipe
from commonadk.environments.runtime import MCP
from commonadk.recordings.differences import as_text, differences
from commonadk.recordings.file import read_recording
from commonadk.recordings.neutral import Neutral
from commonadk.recordings.recording import Recording
from support.commands import commonadk as command
from support.commands import json_of
from support.machine import CHECKOUT
from support.stranger import a_stranger

pytestmark = [pytest.mark.shared_fleet, pytest.mark.xdist_group("replay")]

PAYS = {"a": [call("pay fee"), "I ${pay}."]}
FUNCTION = """
import os
from commonadk import Context

def charge(what: str, ctx: Context) -> dict:
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write("charge\\n")
    ctx.state["charged"] = what
    return {"ok": True}
"""


@pytest.fixture
def impatient(monkeypatch):
    """For a replay that cannot follow the recorded order."""
    monkeypatch.setattr("commonadk.recordings.order._PATIENCE_SECONDS", 0.1)


@pytest.fixture
def record(root, scripted_model, tmp_path):
    """Runs the project. Gives a function that replays the run, and the recording."""

    async def run(script, prompt="Go.", then=None, **options):
        scripted_model.play(script)
        async with Fleet(root, scripted=scripted_model) as fleet:
            result = await fleet.run(prompt, **options)
            recording = recorded(fleet, root, await then(fleet, result) if then else result, tmp_path)

        async def again():
            async with Fleet(root) as fleet:
                return await replayed(fleet, root, recording)

        scripted_model.play({})
        return again, recording

    return run


@pytest.mark.own_fleet
def test_a_live_run_replays_with_no_key_and_no_effect_and_a_change_shows_until_it_is_accepted(
    root, ledger, scripted_model, monkeypatch
):
    needs = {"requires": {"env": [{"name": "BANK_TOKEN"}]}, "code": CLERK["code"] + "\nos.environ['BANK_TOKEN']"}
    write_project(root, {"a": CLERK | needs | {"skill": "Be brief.\nPay at once."}})
    scripted_model.play({"gpt-4o": PAYS["a"]})
    with monkeypatch.context() as live:
        live.setenv("OPENAI_BASE_URL", f"{scripted_model.url}/v1")
        live.setenv("BANK_TOKEN", "bank-7f3a9c1e")
        run_id = json_of("run", root, "Go.")["run_id"]
    assert command("runs", "export", root, run_id, "--out", "recordings/pay.yaml").stdout == "recordings/pay.yaml\n"
    for name in "OPENAI_API_KEY", "OPENAI_BASE_URL":
        monkeypatch.delenv(name)
    before = snapshot(root.parent)
    assert command("replay", root, "recordings").stdout == "recordings/pay.yaml: the same\n"
    assert snapshot(root.parent) == before

    write(root / "a/skill.md", "Be brief.\nPay later.")
    assert command("replay", root, "recordings", status=1).stdout == (
        "recordings/pay.yaml: differs\n"
        "  request 1 of a, at messages[0].content (and 1 more time)\n"
        "    - Pay at once.\n"
        "    + Pay later.\n"
    )
    command("replay", root, "recordings", "--update")
    commonadk.replay(root, "recordings/pay.yaml").raise_for_differences()
    assert (ledger.lines, len(scripted_model.requests)) == (["pay fee"], 2)


async def test_a_recording_that_lacks_what_the_run_needs_is_not_updated(root, ledger, record, tmp_path):
    write_project(root, {"a": CLERK, "b": {}})
    await record(PAYS)
    write(root / "interactions.yaml", {"entry": "b"})
    before = (path := tmp_path / "recording.yaml").read_text()
    done = command("replay", root, path, "--update", "--json", status=1)
    [found] = json.loads(done.stdout)
    assert found["gaps"] == ["b: the recording has no reply to this request"]
    assert {each["kind"] for each in found["differences"]} == {"requests", "tools", "answer"}
    assert ("was not updated" in done.stderr, path.read_text()) == (True, before)


async def test_peoples_decisions_are_made_again_and_a_lost_approval_shows(root, ledger, record):
    async def decide(fleet, waiting):
        await fleet.runs.deny(waiting.run_id, request="r2", reason="Too much.")
        await fleet.runs.approve(waiting.run_id, request="r1")
        return await fleet.runs.answer(waiting.run_id, 7, request="r3")

    write_project(root, {"a": CLERK})
    script = {"a": [call("wire a", "wire b", question("How many?", schema='{"type": "integer"}')), "${ask_user}"]}
    again, recording = await record(script, then=decide)
    assert (await again(), recording.turns[0].answer, ledger.lines) == ("", "7", ["wire a"])
    write_project(root, {"a": CLERK | {"approval": []}})
    assert 'no longer waits for a person\n  + wire(what="a")' in await again()
    assert ledger.lines == ["wire a"]


async def test_one_calls_approval_is_not_given_to_another(root, ledger, record, impatient):
    async def approve(fleet, waiting):
        return await fleet.runs.approve(waiting.run_id)

    write_project(root, {"a": CLERK | {"approval": [{"tool": "wire", "when": "what == 'much'"}]}})
    again, _ = await record({"a": [call("wire little", "wire much"), "Done."]}, then=approve)
    write_project(root, {"a": CLERK | {"approval": [{"tool": "wire", "when": "what != 'much'"}]}})
    found = await again()
    assert ('no longer waits for a person\n  + wire(what="much")' in found, "+ waiting" in found) == (True, True)


async def test_a_run_that_now_stops_early_does_not_replace_its_recording(root, ledger, record, tmp_path):
    write_project(root, {"a": CLERK})
    await record(PAYS)
    write_project(root, {"a": CLERK}, limits={"max_model_calls": 1})
    before = (path := tmp_path / "recording.yaml").read_text()
    assert "no longer gets as far" in command("replay", root, path, "--update", status=1).stderr
    assert path.read_text() == before


async def test_steps_that_have_changed_places_are_a_difference(root, record, impatient):
    def write_flow(*names):
        steps = [{"run": name, "input": "Go."} for name in names]
        write_project(root, {"flow": {"steps": steps, "output": "a", "skill": ""}, "a": {}, "b": {}})

    write_flow("a", "b")
    again, _ = await record({"a": ["Charged."], "b": ["Shipped."]})
    write_flow("b", "a")
    assert (await again()).endswith("- request 1 of a, then request 1 of b\n  + request 1 of b, then request 1 of a")


def test_a_model_that_only_the_address_names_is_compared():
    def on(model):
        step = {"agent": "a", "model": model, "format": "gemini", "request": {"contents": []}}
        return Recording(
            version=1, recorded_at=datetime.now(UTC), turns=[{"prompt": "Go.", "steps": [step], "status": "finished"}]
        )

    found = differences(on("gemini/gemini-2.5-flash"), on("gemini/gemini-2.5-pro"))
    assert as_text(found) == "the model of request 1 of a\n  - gemini-2.5-flash\n  + gemini-2.5-pro"


def test_what_claudes_cli_says_of_the_machine_is_no_difference():
    def said(system, branch, folder, reminder):
        return Neutral(datetime.now(UTC)).text(
            f" - OS Version: {system}\nMemory is at `/tmp/commonadk-claude-{folder * 8}/projects/-{folder}/memory/`.\n"
            f"This is the git status at the start of it.\nCurrent branch: {branch}\n</system-reminder>\nPay.{reminder}"
        )

    left = "\n\n<system-reminder>\n<total_tokens>149 tokens left</total_tokens>\n</system-reminder>"
    assert said("Darwin 25", "main", "a", left) == said("Linux 6", "other", "b", "")
    assert said("Linux 6", "main", "a", "").endswith("Pay.")


async def test_a_function_that_has_raised_fails_again(root, ledger, record):
    failing = FUNCTION.replace('return {"ok": True}', 'raise ValueError("declined")')
    function = {"runtime": "python", "entrypoint": "app:charge", "files": {"app.py": failing}}
    write_project(root, {"a": {}, "charge": function}, [("a", "delegate", "charge")])
    again, recording = await record({"a": [call(delegate("charge")), "${delegate_to_charge}"]})
    assert (await again(), "declined" in recording.turns[0].answer, ledger.lines) == ("", True, ["charge"])


@pytest.mark.own_fleet
async def test_secrets_in_a_text_file_and_in_the_state_are_masked(root, record, tmp_path, monkeypatch):
    code = """
        import os
        from commonadk import Context, File

        def log_in(ctx: Context) -> File:
            "Log in."
            ctx.state["access_token"] = "tok-77q1z9w3"
            return File(f"key={os.environ['SHOP_TOKEN']} tok-77q1z9w3".encode(), "login.txt")
    """
    monkeypatch.setenv("SHOP_TOKEN", "sk-5y8k2m0q")
    write_project(root, {"a": {"code": code}})
    again, recording = await record({"a": [{"call": "log_in"}, "${log_in}"]})
    assert [file.text for file in recording.files.values()] == ["key=[secret] [secret]"]
    assert ("77q1z9w3" in (tmp_path / "recording.yaml").read_text(), await again()) == (False, "")


async def test_a_run_that_waits_and_one_that_was_resumed_replay(root, ledger, record, scripted_model):
    async def resume(fleet, failed):
        scripted_model.play({"a": [call("pay fee"), call("wire rent")]})
        return await fleet.runs.resume(failed.run_id)

    write_project(root, {"a": CLERK})
    again, recording = await record({"a": [call("pay fee"), {"error": 401}]}, then=resume)
    assert (await again(), recording.turns[0].status, ledger.lines) == ("", "waiting", ["pay fee"])


@pytest.mark.parametrize("fault", [{"error": 503}, {"say": "Half of it", "finish": "broken"}])
async def test_an_outage_replays_without_its_pauses(root, record, fault):
    write_project(root, {"a": {}}, limits={"retry_for": 0.2})
    again, recording = await record({"a": [fault]})
    assert (await again(), recording.turns[0].status) == ("", "failed")


@pytest.mark.parametrize("slow", ["a", "b"])
async def test_a_background_task_ends_when_it_did(root, ledger, record, slow):
    write_project(root, {"a": CLERK, "b": {}}, [("a", "delegate", "b", {"background": True})])
    late = {name: {"delay": 0.3 * (name == slow)} for name in "ab"}
    steps = [call(delegate("b")), call("pay 1") | late["a"], call("pay 2"), {"say": "Done.", "repeat": True}]
    again, _ = await record({"a": steps, "b": [{"say": "Ready."} | late["b"]]})
    assert [await again() for _ in range(5)] == [""] * 5


async def test_the_order_of_parallel_results_is_no_difference(root, ledger, record):
    write_project(root, {"a": CLERK})
    again, recording = await record({"a": [call("pay a", "pay b", "peek c", "peek c"), "Done."]})
    steps = recording.turns[0].steps
    steps[-1].request["messages"][-4:] = steps[-1].request["messages"][:-5:-1]
    one, other = (step for step in steps if getattr(step, "tool", "") == "peek")
    one.result, other.result = other.result, one.result
    assert await again() == ""


async def test_a_function_that_acts_gets_its_answer_and_its_state_without_running(root, ledger, record):
    function = {"runtime": "python", "entrypoint": "app:charge", "files": {"app.py": FUNCTION}}
    steps = ["charge", {"run": "a", "if": "charge.ok", "input": "Charged ${state.charged}"}]
    write_project(root, {"flow": {"steps": steps, "skill": ""}, "charge": function, "a": {}})
    again, recording = await record({"a": ["${prompt}"]}, "rent")
    assert (await again(), recording.turns[0].answer, ledger.lines) == ("", "Charged rent", ["charge"])


async def test_a_remote_agent_is_not_asked_again(root, record):
    async with a_stranger() as stranger:
        write_project(root, {"a": {}}, [("a", "delegate", "far")])
        write(root / "far/agent-config.yaml", {"name": "far", "runtime": "a2a", "url": stranger.url})
        again, recording = await record({"a": [call(delegate("far", "hi")), "${delegate_to_far}"]})
        assert (await again(), recording.turns[0].answer, stranger.heard) == ("", "heard hi", ["hi"])


async def test_an_mcp_server_is_not_started(root, ledger, record):
    server = {
        "name": "shop",
        "args": [str(CHECKOUT / "tests/support/mcp_server.py")],
        "env": ["LEDGER"],
        "tools": ["picture"],
    }
    write_project(root, {"a": {"mcp": [server | {"command": str(Environment(Recipe(MCP)).python)}]}})
    again, recording = await record({"a": [{"call": "picture"}, "Seen."]})
    write_project(root, {"a": {"mcp": [server | {"command": "false"}]}})
    assert (await again(), len(recording.files)) == ("", 1)


async def test_ids_and_the_days_of_both_runs_are_no_difference_and_another_date_is(root, record):
    def skill(day, number):
        clock = f"{day:%A, %B %d, %Y} at {day:%H:%M}. {day.isoformat()} {day.timestamp():.0f}"
        return f"Ticket {number * 8}-0000-4000-8000-{'a' * 12}, on {clock}"

    then = datetime.now(UTC) - timedelta(days=400, hours=3)
    write_project(root, {"a": {"skill": skill(then, "1")}})
    again, recording = await record({"a": ["Hi."]})
    write_project(root, {"a": {"skill": skill(datetime.now(UTC), "2")}})
    assert f"- Ticket <id>, on {then:%A, %B %d, %Y}" in await again()
    recording.went_on_at = [then]
    assert await again() == ""


@pytest.mark.parametrize("suffix", [".yaml", ".json"])
async def test_any_text_comes_back_from_the_file_which_names_no_folder_of_this_machine(root, record, tmp_path, suffix):
    text = "no\n\xa0- a:\xa0b \n\ttab\r\n\x1b\x85\u2028 \U0001f600 1e5\n\n"
    code = 'def where() -> str:\n    "Tell."\n    return __file__'
    write_project(root, {"a": {"code": code}})
    _, recording = await record({"a": [{"call": "where"}, text]}, text, context={"n": 1e-7, "day": "2026-01-01"})
    command(
        "runs", "export", root, json_of("runs", "list", root)[0]["run_id"], "--out", path := tmp_path / f"r{suffix}"
    )
    assert read_recording(path) == recording
    assert (recording.turns[0].prompt, recording.turns[0].answer) == (text, text)
    assert step_of(recording, "where").result == "<project>/common/a/tools.py"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("version: 1", "version: 2", "it has version 2, and this commonadk reads only 1"),
        ("turns:", "cases:", "unknown key `cases`"),
        ("<1-2 as before>", "<1-9 as before>", "does not fit the agent's last request"),
        ("status: finished", "status: finished\n<<<<<<< HEAD", "invalid YAML"),
    ],
)
def test_a_damaged_recording_names_its_cause(tmp_path, old, new, said):
    text = (CHECKOUT / "tests/coordinator/recordings/stored/version-1.yaml").read_text()
    assert (
        read_recording(write(tmp_path / "whole.yaml", "\ufeff" + text.replace("\n", "\r\n"))).turns[0].answer
        == "I paid fee."
    )
    with pytest.raises(ValidationError, match=said):
        read_recording(write(tmp_path / "r.yaml", text.replace(old, new)))


def test_what_is_no_recording_is_refused_before_anything_runs(root, tmp_path):
    write_project(root, {"a": {}})
    (tmp_path / "empty").mkdir()
    for path, said in (
        (write_script(tmp_path / "s.yaml", {}), "this is no recording"),
        (tmp_path / "empty", "has no recording"),
    ):
        assert said in command("replay", root, path, status=1).stderr
