"""Agents' own packages, `--pin`, the lock and the cache, with the real uv and a package index."""

import json
import re
import shutil
import sys

import pytest
import yaml
from packaging.version import Version

from commonadk import AgentSpec, Fleet, Project, ValidationError, load
from commonadk.cli import main
from commonadk.conformance.kit.ledger import CLERK, call, delegate
from commonadk.conformance.kit.projects import write, write_project, write_script
from commonadk.environments.recipe import Recipe
from commonadk.environments.requirements import version_in
from commonadk.environments.runtimes import RUNTIMES
from commonadk.errors import FleetError
from commonadk.project.files.report import Report
from commonadk.project.placement.lockfile import read_lock
from commonadk.project.placement.placement import Placement
from support.commands import commonadk, fleet_up, json_of
from support.index import reach_index, write_wheel
from support.machine import CHECKOUT

pytestmark = pytest.mark.xdist_group("pins")

CODE = '''
import cadk_tiny

def version() -> str:
    """Tell it."""
    return cadk_tiny.VERSION
'''
TELLS = [{"call": "version"}, "${version}"]


def needing(*packages, **more):
    return {"code": CODE, "requires": {"packages": list(packages)}, **more}


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shelf")
    for version in "1.0", "2.0":
        write_wheel(folder / "wheels", "cadk_tiny", version)
    write_wheel(folder / "wheels", "cadk_picky", "1.0", "cadk-tiny<2")
    return folder


@pytest.fixture
def index(shelf, monkeypatch):
    """With a cache that this file's tests share."""
    reach_index(monkeypatch)
    monkeypatch.setenv("UV_FIND_LINKS", str(shelf / "wheels"))
    monkeypatch.setenv("COMMONADK_CACHE_DIR", str(shelf / "cache"))


@pytest.fixture
def script(tmp_path):
    return "--scripted", write_script(tmp_path / "script.yaml", {"a": TELLS})


async def test_agents_share_a_worker_only_if_they_require_the_same(root, index, scripted_model):
    agents = {"a": {}, "b": needing("cadk-tiny==1.0"), "c": needing("cadk-tiny==2.0"), "d": needing("CADK_Tiny == 1.0")}
    write_project(root, agents, [("a", "delegate", name) for name in "bcd"])
    asking = [{"call": [delegate(name) for name in "bcd"]}, "${delegate_to_b} ${delegate_to_c} ${delegate_to_d}"]
    scripted_model.play({"a": asking, **dict.fromkeys("bcd", TELLS)})
    async with Fleet(root, scripted=scripted_model) as fleet:
        assert (await fleet.run("Go.")).final_text == "1.0 2.0 1.0"
        assert sorted(worker["agents"] for worker in (await fleet.status())["workers"]) == [["a"], ["b", "d"], ["c"]]
        write(root / "b/agent-config.yaml", {"name": "b", "tools": ["version"], "requires": agents["c"]["requires"]})
        assert (await fleet.run("Go.")).final_text == "2.0 2.0 1.0"


async def test_two_versions_of_one_sdk_run_in_one_crew(root, monkeypatch, scripted_model):
    reach_index(monkeypatch)
    runtime = RUNTIMES["pydantic-ai"]
    old = {"requires": {"packages": [f"{runtime.distribution}=={runtime.oldest}"]}}
    write_project(root, {"new": {}, "old": old}, [("new", "delegate", "old")], targets=[runtime.name])
    scripted_model.play({"new": [{"call": delegate("old")}, "${delegate_to_old}"], "old": ["From the past."]})
    async with Fleet(root, scripted=scripted_model) as fleet:
        assert (await fleet.run("Go.")).final_text == "From the past."
        versions = {worker["agents"][0]: worker["sdk_version"] for worker in (await fleet.status())["workers"]}
    assert versions == {"new": version_in(runtime.pins, runtime.distribution), "old": runtime.oldest}
    assert versions["new"] != versions["old"]


def test_a_pin_lasts_for_one_command_and_a_synced_project_needs_no_index(root, index, script, monkeypatch):
    write_project(root, {"a": needing("cadk-tiny==1.0")})
    for pins in [], ["--pin", "cadk-tiny==2.0"]:
        commonadk("env", "sync", root, *pins)
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.delenv("UV_FIND_LINKS")
    with fleet_up(root, *script) as status:
        assert commonadk("run", root, "Go.", "--pin", "cadk-tiny==2.0").stdout == "2.0\n"
        assert commonadk("run", root, "Go.").stdout == "1.0\n"
        assert status["workers"][0]["pid"] in [worker["pid"] for worker in json_of("status", root)["workers"]]
        assert "holds that package" in commonadk("run", root, "Go.", "--pin", "cadk-tinny==2", status=1).stderr


async def test_a_conflict_names_the_agent_and_both_requirements(root, index, scripted_model):
    agents = {"a": needing("cadk-picky", "cadk-tiny==2.0"), "b": {"requires": {"packages": ["pydantic<2"]}}}
    write_project(root, agents)
    first, second = " ".join(commonadk("env", "lock", root, status=1).stderr.split()).split("agent b:")
    assert all(part in first for part in ("agent a:", "cadk-tiny<2", "cadk-tiny==2.0"))
    assert all(part in second for part in ("pydantic<2", "pydantic>=2.9"))
    assert not (root / "commonadk.lock").exists()
    async with Fleet(root, scripted=scripted_model) as fleet:
        with pytest.raises(FleetError, match=r"(?s)agent a \(mock\).*cadk-tiny<2"):
            await fleet.run("Go.")


def test_a_conflict_is_not_met_by_taking_an_older_sdk(root, index):
    write_project(root, {"a": {"runtime": "openai", "requires": {"packages": ["openai<3"]}}})
    said = " ".join(commonadk("env", "lock", root, status=1).stderr.split())
    assert f"openai-agents=={version_in(RUNTIMES['openai'].pins, 'openai-agents')}" in said
    assert "The SDK stays at its locked version unless `openai-agents` is named too." in said


@pytest.mark.slow
def test_the_lock_holds_versions_until_it_is_upgraded(root, index, script, tmp_path, monkeypatch):
    write_project(root, {"a": needing("cadk-tiny"), "b": {}})
    assert "there is no commonadk.lock" in commonadk("env", "lock", root, "--locked", status=1).stderr
    with monkeypatch.context() as earlier:
        earlier.setenv("UV_FIND_LINKS", str(write_wheel(tmp_path / "then", "cadk_tiny", "1.0").parent))
        commonadk("env", "lock", root)
    lock = root / "commonadk.lock"
    text = lock.read_text()
    assert tuple(yaml.safe_load(text)["environments"][0]["pins"]) == RUNTIMES["mock"].pins  # so no second environment
    assert [entry.get("packages") for entry in yaml.safe_load(text)["environments"]] == [None, ["cadk-tiny"]]
    assert "/" not in text
    commonadk("env", "lock", root)
    assert lock.read_text() == text
    lock.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    commonadk("env", "lock", root, "--locked")
    assert commonadk("run", root, "Go.", *script, "--locked").stdout == "1.0\n"

    write_project(root, {"a": needing("cadk-tiny<3"), "b": {}})
    for command in ["env", "lock", root], ["env", "sync", root], ["run", root, "Go.", *script], ["up", root, "-d"]:
        said = commonadk(*command, "--locked", status=1).stderr
        assert "commonadk.lock lacks mock with cadk-tiny<3, for agent a" in said
    done = commonadk("run", root, "Go.", *script)
    assert (done.stdout, "warning: commonadk.lock lacks" in done.stderr) == ("1.0\n", True)
    commonadk("env", "lock", root, "--upgrade")
    assert "cadk-tiny==2.0" in lock.read_text()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda text: text.replace("version: 1", "version: 3"), "has format 3, which needs a newer commonadk"),
        (lambda text: text.replace("  pins:", "<<<<<<< HEAD\n  pins:"), "`commonadk env lock --upgrade` writes"),
        (lambda text: text.replace("- httpx==", "- --index-url=x httpx=="), "is not a requirement"),
        (lambda text: text.replace("- httpx==", "- httpx>="), "httpx needs one exact version"),
        (lambda text: text.replace("- pydantic==2", "- pydantic==1"), "does not meet pydantic>=2.9,<3, for agent a"),
        (lambda text: text + "- {runtime: mock, packages: [x], pins: [x==1]}", "that no agent needs"),
    ],
)
def test_a_damaged_lock_names_its_cause(root, change, said, capsys):
    assert main(["env", "lock", str(write_project(root, {"a": {}}))]) == 0
    write(root / "commonadk.lock", change((root / "commonadk.lock").read_text()))
    assert main(["env", "lock", str(root), "--locked"]) == 1
    assert said in capsys.readouterr().err


async def test_the_lock_reaches_a_resumed_run_and_an_assembled_project(root, scripted_model, ledger):
    write_project(root, {"a": CLERK})
    for flags in ["--target", "openai"], ["--upgrade"]:
        assert "with 2 environments" in commonadk("env", "lock", root, *flags).stdout
    loaded = load(root)
    assembled = Project(config=loaded.config, agents={"a": AgentSpec(name="a")}, graph=loaded.graph, root=root)
    scripted_model.play({"a": [call("wire rent"), "Done."]})
    async with Fleet(assembled, scripted=scripted_model, locked=True) as fleet:
        assert (await fleet.run("Go.")).final_text == "Done."
    async with Fleet(root, scripted=scripted_model, locked=True) as fleet:
        waiting = await fleet.run("Go.")
    (root / "commonadk.lock").unlink()
    assert "--locked: there is no" in commonadk("runs", "approve", root, waiting.run_id, status=1).stderr
    assert ledger.lines == []


def test_a_stored_lock_of_format_1_opens(root):
    write_project(root, {"a": {"requires": {"packages": ["idna>=3"], "python": ">=3.11"}}})
    shutil.copy(CHECKOUT / "tests/coordinator/environments/stored/lock-1.yaml", root / "commonadk.lock")
    [entry] = read_lock(root, Report())
    assert entry.is_for(Placement(load(root)).declared("a"))
    assert (len(entry.pins), version_in(entry.pins, "idna")) == (17, "3.22")


@pytest.mark.slow
def test_prune_spares_what_is_in_use_and_what_it_is_told_to(root, index, script, tmp_path):
    other = write_project(tmp_path / "other", {"a": needing("cadk-tiny==2.0")})
    unused = write_project(tmp_path / "unused", {"a": {}})
    folders = [commonadk("env", "sync", path).stdout.partition(": ")[2].strip() for path in (other, unused)]
    with fleet_up(write_project(root, {"a": needing("cadk-tiny==1.0")}), *script):
        [busy] = (found for found in json_of("env", "list") if found["in_use"])
        assert (busy["runtime"], busy["python"]) == ("mock", "{}.{}".format(*sys.version_info))
        assert json_of("env", "prune", "--older-than", "1")["removed"] == []
        would = json_of("env", "prune", other, "--dry-run")["removed"]
        assert folders[1] in [found["path"] for found in would]
        assert json_of("env", "prune", other)["removed"] == would
        assert {found["path"] for found in json_of("env", "list")} == {busy["path"], folders[0]}
        assert commonadk("run", root, "Go.").stdout == "1.0\n"
    assert "Deleted 2" in commonadk("env", "prune").stdout
    assert json_of("env", "list") == []


@pytest.mark.parametrize(
    ("requires", "said"),
    [
        ("packages: [pip install httpx]", ":4: `requires.packages`: `pip install httpx` is not a requirement"),
        ("packages: [-e .]", "is not a requirement"),
        ("packages: httpx", "must be a list"),
        ("packages: [lib @ ./lib]", "needs a whole URL"),
        ("packages: ['lib @ git+https://me:hunter2@example.invalid/lib']", "holds a login"),
        ("python: '3.9'", "workers need Python 3.11 or newer"),
        ("python: 3.10", "workers need Python 3.11 or newer"),
        ("python: latest", "is not a version of Python"),
        ("python: '>=3.14'", "crewai needs 3.13 or older"),
    ],
)
def test_a_wrong_requirement_names_its_line(root, requires, said):
    write_project(root, {"a": {}})
    write(root / "a/agent-config.yaml", f"name: a\nruntime: crewai\nrequires:\n  {requires}\n")
    with pytest.raises(ValidationError) as raised:
        load(root)
    assert said in str(raised.value)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(("written", "minor"), [(3.13, 13), ("3.13.1", 13), ("python3.13", 13), (">3.13,<3.15", 13)])
def test_python_chooses_the_interpreter(root, written, minor, monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, 11, 7))
    write_project(root, {"a": {"requires": {"python": written}}, "b": {"requires": {"python": ">=3.11"}}})
    placement = Placement(load(root))
    assert placement.recipe("a").python_version == (3, minor)
    assert f"==3.{minor}.*" in placement.recipe("a").interpreter
    assert placement.recipe("b").interpreter == sys.executable


def test_a_pin_of_an_sdk_stays_with_that_sdk(root):
    agents = {"a": {"runtime": "autogen", "requires": {"packages": ["autogen-ext[ollama]==0.7.4", "six"]}}, "b": {}}
    project = load(write_project(root, agents))
    pinned = Placement(project, pins=["autogen-agentchat==0.7.2"])
    assert pinned.recipe("a").packages == ("autogen-agentchat==0.7.2", "autogen-ext[ollama]", "six")
    assert pinned.recipe("b") == Recipe(RUNTIMES["mock"])
    assert Placement(project, "openai", everywhere=True).recipe("a").packages == ("six",)


def matrix(*arguments):
    return json.loads(commonadk("env", "matrix", *arguments).stdout)["include"]


def test_the_matrix_has_what_the_workflow_reads():
    rows = matrix("--versions", "oldest,locked")
    assert {row["runtime"] for row in rows} == RUNTIMES.keys()
    assert len({row["cache_key"] for row in rows}) == len(rows)
    for name, runtime in RUNTIMES.items():
        locked = runtime.distribution and version_in(runtime.pins, runtime.distribution)
        assert {row["version"] or None for row in rows if row["runtime"] == name} == {runtime.oldest, locked}
        assert (
            Recipe(runtime)
            .pinned([row["pin"] for row in rows if row["pin"] and "locked" in row["kind"] and row["runtime"] == name])
            .is_settled
        )
    workflow = (CHECKOUT / ".github/workflows/ci.yml").read_text().partition("  conformance:")[2]
    assert set(re.findall(r"\{ matrix\.(\w+)", workflow)) == rows[0].keys()


def test_a_projects_matrix_has_its_runtimes_and_the_newest_release(root, index):
    write_project(root, {"a": {"runtime": "autogen", "requires": {"packages": ["autogen-agentchat==0.7.4"]}}})
    rows = {row["kind"]: row for row in matrix(root, "--versions", "locked,newest", "--target", "autogen")}
    assert rows["locked"]["pin"] == "autogen-agentchat==0.7.4"
    [newest] = (row for kind, row in rows.items() if "newest" in kind)
    assert Version(newest["version"]) >= Version("0.7.5")
