"""`commonadk worker`, over loopback."""

import hashlib
import os

import msgpack
import pytest

from commonadk.conformance.kit.ledger import CLERK, call, delegate
from commonadk.conformance.kit.projects import write, write_project, write_script
from commonadk.conformance.kit.waiting import is_gone, wait_until
from commonadk.errors import FleetError
from commonadk.network import bundle
from support.commands import commonadk, json_of, started, status_of
from support.machine import INSTALLER_VARIABLES


def test_it_gets_the_files_builds_its_own_environment_and_shows_in_status(cluster):
    write(cluster.root / "prices/big.txt", "x" * 2**20)
    write(cluster.root / "note.txt", "From the project.")
    write(cluster.root / ".env", "PLACE=coordinator\n")
    cluster.up()
    assert "no worker joined within 0.2 s" in cluster.run("where PLACE", "--timeout", 0.2, status=1)
    installer = INSTALLER_VARIABLES | {"PATH": os.environ["PATH"], "UV_OFFLINE": "0"}
    with started("run", cluster.root, "where PLACE") as waiting:
        cluster.start("far", COMMONADK_CACHE_DIR=str(cluster.folder / "cache"), **installer)
        answer, said = waiting.communicate()
    assert answer == "far\n" and "on far: mock: building its environment" in said
    assert cluster.run("where VIRTUAL_ENV").startswith(str(cluster.folder / "cache"))
    assert cluster.run("where note.txt") == "From the project."
    assert "No such file" in cluster.run("where .env")
    for name in "note.txt", "prices/new.txt":
        write(cluster.root / name, "Changed.")
        assert cluster.run(f"where {name}") == "Changed."
    [host] = status_of(cluster.root)["hosts"]
    assert (host["name"], host["address"], host["runtimes"]) == ("far", "127.0.0.1", ["mock"])
    assert commonadk("status", cluster.root).stdout.splitlines()[2].split()[-3:] == ["ready", "far", "a"]


def test_an_edit_reaches_it_and_a_worker_that_dies_is_replaced(cluster):
    cluster.up()
    cluster.join("far")
    assert "its worker on far was killed by SIGKILL" in cluster.run("burn")
    tools = cluster.root / "a/tools.py"
    write(tools, (sound := tools.read_text()).replace("return os.environ", "return 'new ' + os.environ"))
    assert cluster.run("where PLACE") == "new far"
    write(tools, f"import no_such_module\n{sound}")
    assert "on far: " in (said := cluster.run("where PLACE", status=1)) and "no_such_module" in said
    write(tools, sound)
    assert cluster.run("where PLACE") == "far"


def test_secrets_come_from_its_own_machine_and_stay_there(cluster, scripted_model, monkeypatch):
    cluster.write(requires={"env": [{"name": "SHOP_TOKEN"}]})
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{scripted_model.url}/v1")
    scripted_model.play({"gpt-4o": [call("where SHOP_TOKEN"), call("pay ${where}"), "Done."]})
    cluster.up(scripted=False)
    cluster.join("poor")
    assert "needs OPENAI_API_KEY, SHOP_TOKEN, on the worker poor" in cluster.run("Go.", status=1)
    wait_until(lambda: "poor gets no turn: agent a needs" in cluster.log)
    assert "needs OPENAI_API_KEY" in cluster.ready()["poor"]["problem"]
    own = {"OPENAI_API_KEY": "the-hosts-own-key", "SHOP_TOKEN": "the-hosts-own-token", "DB": "db://a:hosts-own-word@b"}
    cluster.join("rich", **own)
    for _ in range(2):
        run_id = json_of("run", cluster.root, "Go.", "--session", "s")["run_id"]
    last = scripted_model.requests[-1]
    assert (last.headers["authorization"], last.calls[0].result) == ("Bearer the-hosts-own-key", "the-hosts-own-token")
    assert json_of("runs", "show", cluster.root, run_id)["calls"][0]["result"] == "[secret]"
    scripted_model.play({"gpt-4o": [call("where DB", "wire rent"), call("pay ${where}"), "Done."]})
    commonadk("runs", "approve", cluster.root, json_of("run", cluster.root, "Go.", status=3)["run_id"])
    assert cluster.ledger.lines[-1] == f"pay {own['DB']}"
    scripted_model.play({"gpt-4o": [call({"peek": {"what": "it", "deaths": 2}}), "${peek}"]})
    assert cluster.run("The spare worker is not put on poor.") == "saw it #3"
    assert not any(b"hosts-own" in path.read_bytes() for path in cluster.root.glob(".commonadk/*.*"))


def test_sigterm_drains_it(cluster):
    cluster.up()
    leaving = cluster.join("one", "--drain", "600")
    pid = cluster.ready()["one"]["pid"]
    with started("run", cluster.root, "hold") as held:
        wait_until(lambda: cluster.ledger.lines)
        cluster.join("two")
        leaving.terminate()
        wait_until(lambda: "one" not in cluster.ready())
        assert [cluster.run("where PLACE") for _ in range(2)] == ["two"] * 2
        cluster.ledger.let_go()
        assert held.communicate()[0] == "held on\n"
    assert (leaving.wait(), is_gone(pid)) == (0, True)


@pytest.mark.slow
def test_it_shares_turns_with_the_fleets_own_and_rejoins_after_a_restart(cluster):
    cluster.write(replicas=1)
    cluster.up()
    cluster.join("far")
    assert sorted(cluster.run("where PLACE")[:3] for _ in range(2)) == ["Err", "far"]
    commonadk("down", cluster.root)
    cluster.up("--listen", cluster.address)
    wait_until(lambda: "far" in cluster.ready())
    assert "already up" in commonadk("up", cluster.root, "--listen", cluster.address).stderr


def test_a_run_does_not_wait_for_ever_for_a_host_that_goes_before_it_is_ready(cluster):
    write(tools := cluster.root / "a/tools.py", f"import time\ntime.sleep(3600)\n{tools.read_text()}")
    cluster.up()
    host = cluster.start("far")
    wait_until(lambda: [worker["pid"] for worker in status_of(cluster.root)["workers"] if worker["pid"]])
    with started("run", cluster.root, "Go.", "--timeout", 0.1) as run:
        wait_until(lambda: status_of(cluster.root)["coordinator"]["runs"])
        host.kill()
        assert "no worker joined" in run.communicate()[1]


def test_one_host_runs_two_sdks(cluster):
    agents = {"a": {"runtime": "openai"}, "b": CLERK | {"runtime": "autogen"}}
    workers = {name: {"replicas": 0} for name in ("openai", "autogen")}
    write_project(cluster.root, agents, [("a", "delegate", "b")], workers=workers)
    write_script(cluster.script, {"a": [call(delegate("b")), "${delegate_to_b}"], "b": [call("pay rent"), "${pay}"]})
    cluster.up()
    cluster.start("far", runtime="openai,autogen")
    assert cluster.run("Go.") == "paid rent"
    assert [worker["host"] for worker in status_of(cluster.root)["workers"]] == ["far", "far"]


def test_what_travels(tmp_path):
    root = tmp_path / "common"
    for name in ".env", "prod.env", "a/far.key", ".git/HEAD", "venv/pyvenv.cfg", "a/__pycache__/x.pyc", "a/é.py":
        write(root / name, "text")
    write(root / "b/run.sh", "text").chmod(0o755)
    (root / "a/up").symlink_to(root)
    os.mkfifo(root / "pipe")
    packed = bundle.pack(root)
    bundle.unpack(packed.data, packed.digest, copy := tmp_path / "copy")
    found = {str(path.relative_to(copy)): os.access(path, os.X_OK) for path in copy.rglob("*.*")}
    assert found == {"a/é.py": False, "b/run.sh": True}
    with pytest.raises(FleetError, match="wrong hash"):
        bundle.unpack(packed.data.replace(b"text", b"next"), packed.digest, tmp_path / "other")
    outside = msgpack.packb([(b"../escaped", False, b"")])
    with pytest.raises(FleetError, match="outside its folder"):
        bundle.unpack(outside, hashlib.sha256(outside).hexdigest(), tmp_path / "other")
    os.truncate(root / "a/é.py", bundle.MAX_BYTES)
    with pytest.raises(FleetError, match=r"over the 64 MiB.*a/é\.py"):
        bundle.pack(root)


def test_an_existing_agents_own_project_is_sent_with_it(cluster):
    code = write(cluster.folder / "theirs/src/app.py", "import os\nmain = lambda text: os.environ['PLACE'] + text")
    agent = {"runtime": "python", "entrypoint": "app:main", "requires": {"project": "../../theirs"}}
    write_project(cluster.root, {"b": agent}, workers={"python": {"replicas": 0}})
    cluster.up(scripted=False)
    cluster.start("far", runtime="python")
    assert cluster.run("!") == "far!"
    write(code, "main = lambda text: __file__")
    assert cluster.run("!").endswith("/.projects/0/theirs/src/app.py")
