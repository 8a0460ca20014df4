"""Workers are forked from a parent that has imported the SDK."""

import json
import os
import signal

import psutil
import pytest

from commonadk import Fleet
from commonadk.conformance.kit.projects import write, write_project
from commonadk.conformance.kit.waiting import is_gone, until
from commonadk.environments.runtimes import get_runtime
from support.commands import commonadk
from support.index import reach_index

ADAPTER = """
import os, threading

RUNTIME = {"sdk": "msgpack", "lock": "lock.txt", "forks": %s}
IMPORTED_BY = os.getpid()
if os.environ.get("WITH_THREAD"):
    threading.Thread(target=threading.Event().wait, name="exporter", daemon=True).start()

def connect(model):
    pass

async def run(turn, client):
    await turn.before_model()
    turn.stream(f"{IMPORTED_BY} {os.getpid()} {'exporter' in [thread.name for thread in threading.enumerate()]}")
    await turn.replied([], None, "stop")
"""
CODE = '''
import os, random, uuid

LOADS = os.environ["LOADS"] = os.environ.get("LOADS", "") + "x"

def look() -> list:
    """Look."""
    return [os.getpid(), LOADS, random.random(), str(uuid.uuid4())]
'''


def parent_of(worker):
    return psutil.Process(worker).parent().ppid()  # the keeper is in between


async def kill(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    await until(lambda: all(map(is_gone, pids)))


@pytest.fixture
async def look(root, scripted_model):
    scripted_model.play({"a": [{"call": "look"}, "${look}"]})
    async with Fleet(write_project(root, {"a": {"code": CODE}}), scripted=scripted_model) as fleet:

        async def look():
            return json.loads((await fleet.run("Go.")).raise_for_status().final_text)

        yield look


async def test_one_parent_outlasts_kills_and_edits_and_passes_on_nothing_of_a_workers(root, look):
    first = await look()
    parent = parent_of(first[0])
    await kill(first[0])
    second = await look()
    assert parent_of(second[0]) == parent
    write(root / "a/tools.py", f"{CODE}\n# edited\n")
    third = await look()
    assert parent_of(third[0]) == parent
    pids, loads, numbers, ids = map(set, zip(first, second, third, strict=True))
    assert (len(pids), loads, len(numbers), len(ids)) == (3, {"x"}, 3, 3)


async def test_a_worker_outlives_its_parent_and_the_next_one_gets_another(look):
    [worker, *_] = await look()
    await kill(parent_of(worker))
    assert (await look())[0] == worker
    await kill(worker)
    assert (await look())[0] != worker


@pytest.mark.parametrize(
    ("forks", "with_thread", "is_preloaded"), [(True, "", True), (False, "", False), (True, "1", False)]
)
async def test_an_sdk_is_preloaded_only_if_it_may_be_and_starts_no_thread(
    root, tmp_path, monkeypatch, forks, with_thread, is_preloaded
):
    write(tmp_path / "site/forky-1.dist-info/METADATA", "Name: forky\nVersion: 1\n")
    write(tmp_path / "site/forky-1.dist-info/entry_points.txt", "[commonadk.runtimes]\nforky = forky\n")
    write(tmp_path / "site/forky.py", ADAPTER % forks)
    write(tmp_path / "site/lock.txt", "\n".join(get_runtime("mock").pins))
    reach_index(monkeypatch)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("WITH_THREAD", with_thread)
    async with Fleet(write_project(root, {"a": {"runtime": "forky"}})) as fleet:
        importer, worker, has_thread = (await fleet.run("Go.")).raise_for_status().final_text.split()
        assert int(importer) == (parent_of(int(worker)) if is_preloaded else int(worker))
    assert has_thread == str(bool(with_thread))
    assert ("has started a thread (exporter)" in commonadk("logs", root).stdout) == bool(with_thread)
