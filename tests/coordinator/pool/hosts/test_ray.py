"""`up --ray`, in a namespace with no route out."""

import os
import subprocess
import sys
import tempfile

import pytest

from commonadk.conformance.kit.projects import write, write_project
from commonadk.conformance.kit.waiting import is_gone, wait_until
from support.commands import commonadk, started, status_of
from support.machine import CHECKOUT
from support.namespaces import a_network

NEEDS = {"cpus": 1, "resources": {"desk": 1}}


@pytest.fixture
def hub():
    with a_network() as network:
        yield network.hub.inside


@pytest.fixture
def ray(hub, cluster, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # short enough for its sockets
        for name, value in {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": folder}.items():
            monkeypatch.setenv(name, value)
        command = [*hub, sys.executable, CHECKOUT / "tests/support/ray_cluster.py"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        with subprocess.Popen(command, env=os.environ | {"LEDGER": str(cluster.ledger.path)}, **pipes) as process:
            process.address = process.stdout.readline().strip()
            assert process.address
            yield process


@pytest.mark.slow
def test_ray_places_restarts_and_scales_workers(hub, ray, cluster):
    def until_ready(count):
        def states():
            return [worker["state"] for worker in status_of(cluster.root)["workers"]]

        wait_until(lambda: states() == ["ready"] * count, lambda: cluster.log)

    cluster.scale(1, **NEEDS)
    cluster.up("--ray", ray.address, inside=hub)
    place = cluster.run("where PLACE")
    [worker] = cluster.ready().values()
    assert place in ("one", "two") and worker["host"] == "ray-1"

    with started("run", cluster.root, "hold") as run:
        wait_until(lambda: cluster.ledger.lines)
        print(place, file=ray.stdin)
        assert "outcome of hold is unknown" in run.communicate()[0]
    assert cluster.ledger.lines == ["hold on", "pay after"] and is_gone(worker["pid"])
    assert {place, cluster.run("where PLACE")} == {"one", "two"}

    for replicas in 2, 1:
        cluster.scale(replicas, **NEEDS)
        cluster.up("--ray", ray.address, inside=hub)
        until_ready(replicas)
    cluster.scale(1, gpus=1)
    said = cluster.run("where PLACE", "--timeout", 1, status=1)
    assert "waiting for Ray to place a worker" in said and "no worker joined within 1 s" in said
    cluster.scale(1, resources={"CPU": 1})
    assert "Ray could not start a worker for mock" in cluster.run("where PLACE", status=1)

    cluster.scale(1, **NEEDS)
    cluster.run("where PLACE")
    [worker] = cluster.ready().values()
    commonadk("down", cluster.root)
    wait_until(lambda: is_gone(worker["pid"]))


@pytest.mark.slow
def test_ray_gets_an_existing_agents_own_project(hub, ray, cluster):
    write(cluster.folder / "theirs/src/app.py", "import os\nmain = lambda text: os.environ['PLACE'] + text")
    agent = {"runtime": "python", "entrypoint": "app:main", "requires": {"project": "../../theirs"}}
    write_project(cluster.root, {"b": agent}, workers={"python": {"replicas": 1, **NEEDS}})
    cluster.up("--ray", ray.address, inside=hub, scripted=False)
    assert cluster.run("!") in ("one!", "two!")


def test_a_cluster_that_is_not_there(hub, cluster):
    done = subprocess.run(
        [*hub, "commonadk", "up", cluster.root, "-d", "--ray", "auto"], capture_output=True, text=True
    )
    assert done.returncode == 1 and "cannot connect to Ray at auto" in done.stderr
