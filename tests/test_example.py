"""The examples. The support desk is run by a commonadk that is installed outside the checkout."""

import os
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from uv import find_uv_bin

from commonadk import Fleet, evaluate, load, replay
from commonadk.conformance.kit.projects import snapshot
from commonadk.project.placement.placement import Placement
from support.commands import commonadk, fleet_up, json_of
from support.machine import CHECKOUT, EXAMPLE, INSTALLER_VARIABLES, KEYS

REFUND = "The kettle in order A123 leaks. Can I get a refund?"
PARCEL = "Order A123 (1 x kettle, 4 x mug) was delivered on"


@pytest.fixture
def source(tmp_path):
    """A repository of the checkout's files as they are now."""
    folder = tmp_path / "source"
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "*.db", "dist")
    shutil.copytree(CHECKOUT, folder, ignore=unwanted)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in ["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Test"]:
        subprocess.run(["git", *command], cwd=folder, check=True)
    return folder


@pytest.fixture
def install(source, tmp_path, monkeypatch):
    def uv(*arguments):
        subprocess.run([find_uv_bin(), "--quiet", *arguments], cwd=tmp_path, env=INSTALLER_VARIABLES, check=True)

    def install(origin):
        if origin == "wheel":
            uv("build", source, "--out-dir", "dist")  # by way of the sdist
        uv("venv", "--python", sys.executable, "venv")
        what = next(tmp_path.glob("dist/*.whl")) if origin == "wheel" else f"git+{source.as_uri()}"
        uv("pip", "install", "--python", "venv", what)
        shutil.copytree(source / EXAMPLE.relative_to(CHECKOUT), tmp_path / "desk")
        shutil.rmtree(source)
        monkeypatch.setenv("PATH", f"{tmp_path / 'venv' / 'bin'}{os.pathsep}{os.defpath}")
        monkeypatch.chdir(tmp_path)
        monkeypatch.delenv("OPENAI_API_KEY")

    return install


@pytest.mark.slow
def test_installed_from_git_it_has_its_locks_and_starter_files(install):
    install("git")
    commonadk("init", "first")
    assert "counter" in commonadk("validate", "first").stdout
    assert "building" not in commonadk("env", "sync", "desk").stderr  # they name the environments that exist


def test_installed_from_a_wheel_it_runs_the_example_on_its_database(install):
    install("wheel")
    commonadk("init", "first")  # its files are package data
    with fleet_up("desk", "--scripted", "desk/script.yaml") as status:
        assert [worker["runtime"] for worker in status["workers"]] == [
            "autogen",
            "crewai",
            "google-adk",
            "langgraph",
            "openai",
        ]
        result = json_of("run", "desk", REFUND)
        assert result["final_text"].startswith(f"Hello Corner Cafe. {PARCEL}")
        assert result["final_text"].endswith("We have refunded $75.00, reference R-0001.")
        assert list(result["totals"]["per_agent"]) == ["orders", "policy", "refunds", "triage", "writer"]
        assert "We have already refunded" in commonadk("run", "desk", REFUND).stdout
        assert "75 days ago, and the limit is 30" in commonadk("run", "desk", "Refund B200 please").stdout
        assert "(1 x coffee grinder) is on its way" in commonadk("run", "desk", "Where is a124?").stdout
        assert "Which order" in commonadk("run", "desk", "Hello?").stdout
        assert commonadk("run", "desk", "Refund Z999").stdout == "Sorry, we have no order Z999.\n"
    with closing(sqlite3.connect("desk/common/shop/orders.db")) as db:
        assert db.execute("SELECT order_id, cents, reason FROM refunds").fetchall() == [("A123", 7500, REFUND)]


@pytest.mark.parametrize("runtime", ["autogen", "mock"])
def test_the_research_crew_runs_unmodified_on_any_target(runtime, monkeypatch, tmp_path):
    monkeypatch.setenv("COMMONADK_STATE_DIR", str(tmp_path))
    crew = CHECKOUT / "examples/research-crew"
    arguments = ("--target", runtime, "--scripted", crew / "script.yaml", "--stream")
    lines = commonadk("run", crew, "When do neap tides come?", *arguments).stdout.splitlines()
    assert lines[0].endswith(f"target={runtime} agent=lead")
    assert lines[-1] == "Neap tides come at the quarter moons, when the two pull at right angles. (tides.txt)"


@pytest.mark.slow
def test_the_solution_architect_survives_down_and_up_in_the_middle(monkeypatch, tmp_path):
    monkeypatch.setenv("COMMONADK_STATE_DIR", str(tmp_path))
    crew = CHECKOUT / "examples/solution-architect"
    scripted = "--scripted", crew / "script.yaml"
    with fleet_up(crew, *scripted) as status:
        assert [worker["runtime"] for worker in status["workers"]] == ["google-adk", "langgraph"]
        run_id = json_of("run", crew, "A web shop for tea.", status=3)["run_id"]
        [first] = json_of("runs", "answer", crew, run_id, "12000", status=3)["requests"]
    assert (first["kind"], first["result"]) == ("review", "Stateless servers and PostgreSQL, in 1 zone.")
    with fleet_up(crew, *scripted):
        reason = "--reason", "It must outlast a zone."
        shown = commonadk("runs", "deny", crew, run_id, "--request", first["id"], *reason, status=3).stderr
        assert "design has a result for you to review\n  | Stateless servers and PostgreSQL, in 2 zones." in shown
        answer = commonadk(*next(line for line in shown.splitlines() if "runs approve" in line).split()[1:]).stdout
    assert answer == "The proposal is in report.md. 6 servers and 2 databases cost 480 dollars a month.\n"
    run = json_of("runs", "show", crew, run_id)
    report = Path(run["workspace"], "report.md").read_text()
    assert all(part in report for part in ("12000 orders", "a standby database", "480 dollars"))
    assert [call["tool"] for call in run["calls"]].count("ask_user") == 1


@pytest.mark.slow
def test_three_teams_settle_a_claim_though_their_pins_conflict(tmp_path):
    example = shutil.copytree(
        CHECKOUT / "examples/three-teams", tmp_path / "teams", ignore=shutil.ignore_patterns(".*")
    )
    before = [snapshot(example / team) for team in ("desk", "policy", "payments")]
    waiting = json_of("run", example, "Settle C7.", "--scripted", example / "script.yaml", "--locked", status=3)
    assert [request["arguments"] for request in waiting["requests"]] == [{"customer": "Corner Cafe", "amount": 750}]
    answer = commonadk("runs", "approve", example, waiting["run_id"]).stdout
    assert answer == "We pay 750 dollars, which is 900 less the excess. $750 is on its way to Corner Cafe.\n"
    assert [snapshot(example / team) for team in ("desk", "policy", "payments")] == before
    assert "policy/assessor" in commonadk("runs", "show", example, waiting["run_id"], "--html").stdout

    recipes = Placement(load(example)).groups
    together = "\n".join(package for recipe in recipes for package in recipe.packages)
    command = [find_uv_bin(), "pip", "compile", "--quiet", "--python", sys.executable, "-"]
    resolving = subprocess.run(command, input=together, env=INSTALLER_VARIABLES, capture_output=True, text=True)
    assert "No solution found" in resolving.stderr


@pytest.mark.slow
async def test_a_claim_goes_from_its_form_to_a_letter(tmp_path, scripted_model, monkeypatch):
    """The commands are the README's."""
    example = tmp_path / "examples/claims"
    shutil.copytree(CHECKOUT / "examples/claims", example, ignore=shutil.ignore_patterns(".commonadk", "*.db"))
    monkeypatch.chdir(tmp_path)
    commands = (example / "README.md").read_text().split("```")[1].replace("\\\n", "").splitlines()[1:]
    run, approve, save = (shlex.split(command)[1:] for command in commands)
    scripted_model.play(example / "script.yaml")
    async with Fleet(example, scripted=scripted_model) as fleet:
        refused = await fleet.run("Settle.", user="sam", attach=example / "claim.pdf")
        assert "sam does not hold the policy H-1042" in refused.error
        shown = [(request.model, request.files) for request in scripted_model.requests_of("extract")]
        form = [("application/pdf", (example / "claim.pdf").read_bytes())]
        assert shown == [("gemini-2.5-flash", form), ("gpt-5-mini", form)]
        assert {worker["runtime"] for worker in (await fleet.status())["workers"]} == {
            "google-adk",
            "langgraph",
            "openai",
            "python",
        }

        run_id = json_of(*run, "--session", "today", status=3)["run_id"]
        answer = commonadk(*(run_id if word == "RUN_ID" else word for word in approve)).stdout
        assert answer == "We have paid 1,500.00. To appeal, answer this letter within 30 days.\n"
        commonadk(*(run_id if word == "RUN_ID" else word for word in save))
        assert Path("out/letter.txt").read_text() == f"Example Mutual\n\nDear dana,\n\n{answer}"
        again = json_of(*run, "--session", "today")  # it is now taken for a false claim
        assert ("pay" in again["totals"]["per_agent"], again["status"]) == (False, "finished")
    with closing(sqlite3.connect(example / "common/pay/bank.db")) as bank:
        assert bank.execute("SELECT payee, amount FROM payments").fetchall() == [("dana", 1500)]
    page = commonadk("runs", "show", example, run_id, "--html").stdout
    assert all(
        text in page
        for text in ("loop until judge.ok, max 3", "<bdi>judge</bdi> \u00d7 2", "went on with openai/gpt-5-mini")
    )
    drawn = (example / "common/interaction-layer.md").read_text()
    commonadk("render", example)
    assert (example / "common/interaction-layer.md").read_text() == drawn


@pytest.mark.parametrize("example", sorted(path.parent.name for path in CHECKOUT.glob("examples/*/common")))
@pytest.mark.slow
def test_an_examples_recordings_of_a_real_model_replay(example, monkeypatch):
    for name in KEYS:
        monkeypatch.delenv(name)
    folder = CHECKOUT / "examples" / example
    if (cases := folder / "cases.yaml").exists():  # which fail on any difference too
        evaluate(folder, cases, recordings=folder / "recordings").raise_for_failures()
    else:
        replay(folder, folder / "recordings").raise_for_differences()
