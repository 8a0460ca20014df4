"""One run cannot hurt the others."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK, call, question
from commonadk.conformance.kit.projects import write_project, write_script
from commonadk.conformance.kit.waiting import is_gone, until, wait_until
from commonadk.project.schemas.checker import SchemaChecker
from commonadk.project.state_folder import StateFolder
from commonadk_protocol.link import MISSED_HEARTBEATS
from support.commands import commonadk, fleet_up

TITLE = "A quick brown fox jumps over the lazy dog near a riverb."
WORDS = "^([A-Za-z0-9]+ ?)+$"
HOG = '''
def hog(seconds: int) -> str:
    """Hold the interpreter's lock."""
    import ctypes
    ctypes.PyDLL(None).sleep(seconds)
    return "hogged"
'''


def test_patterns_and_unique_items_take_linear_time():
    rows = [{"n": number} for number in range(100_000)]
    with closing(SchemaChecker()) as checker:  # which would raise at its time limit
        assert [m.keyword for m in checker.check_blocking({"pattern": WORDS}, json.dumps(TITLE))] == ["pattern"]
        assert checker.check_blocking({"pattern": WORDS}, json.dumps(TITLE[:-1])) == []
        assert checker.check_blocking({"uniqueItems": True}, json.dumps([*rows, 1, True])) == []
        assert checker.check_blocking({"uniqueItems": True}, json.dumps([*rows, {"n": 7.0}]))


async def test_a_check_that_never_ends_fails_only_its_own_run(root, scripted_model):
    endless = {"type": "string", "pattern": f"(?!x){WORDS}"}  # only Python's engine has lookahead
    write_project(root, {"a": {"output_schema": endless}, "b": {}}, limits={"max_output_retries": 0})
    scripted_model.play({"a": [json.dumps(TITLE)], "b": ["Fine."]})
    async with Fleet(root, scripted=scripted_model) as fleet:
        coordinator = psutil.Process((await fleet.status())["coordinator"]["pid"])
        stuck = asyncio.create_task(fleet.run("Go."))
        await until(
            lambda: any("commonadk.project.schemas.checker" in child.cmdline() for child in coordinator.children())
        )
        assert (await fleet.run("Go.", agent="b")).final_text == "Fine."
        assert not stuck.done()
        assert (await stuck).error.endswith("it took over 10 s to check")


@pytest.mark.parametrize(
    ("schema", "cause"),
    [({"type": "size"}, "is not a valid JSON Schema at $.type"), ({"$ref": "http://127.0.0.1:9"}, "may refer only to")],
)
async def test_a_models_unsound_schema_is_an_error_result(root, scripted_model, schema, cause):
    scripted_model.play({"a": [call(question("Well?", schema=json.dumps(schema))), "${ask_user}"]})
    async with Fleet(write_project(root, {"a": {"builtins": ["ask_user"]}}), scripted=scripted_model) as fleet:
        assert f"`schema` {cause}" in (await fleet.run("Go.")).final_text


async def test_a_busy_worker_is_not_a_frozen_one(root, scripted_model, ledger):
    write_project(root, {"a": CLERK | {"code": CLERK["code"] + HOG}})
    hogging = [call({"hog": {"seconds": MISSED_HEARTBEATS + 3}}, when="Hog"), {"when": "Hog", "say": "${hog}"}]
    scripted_model.play({"a": [*hogging, call("hold x"), "${hold}"]})
    async with Fleet(root, scripted=scripted_model) as fleet:
        neighbours = asyncio.gather(*(fleet.run("Pay.") for _ in range(10)))
        await until(lambda: len(ledger.lines) == 10)
        assert (await fleet.run("Hog.")).final_text == "hogged"
        ledger.let_go()
        assert {result.final_text for result in await neighbours} == {"held x"}


async def test_a_worker_that_stays_busy_is_replaced_after_tool_timeout(root, scripted_model):
    write_project(root, {"a": {"code": HOG}}, limits={"tool_timeout": 1})
    scripted_model.play({"a": [call({"hog": {"seconds": 3600}}), "${hog}"]})
    async with Fleet(root, scripted=scripted_model) as fleet:
        assert "is unknown, as its worker did not answer for 9 s" in (await fleet.run("Go.")).final_text


def _is_sleep(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.name() == "sleep"


@pytest.mark.parametrize("sandbox", [True, False])
async def test_a_command_whose_reaper_is_killed_has_an_unknown_outcome(root, scripted_model, sandbox):
    write_project(root, {"a": {"builtins": ["execute"], "unattended": ["execute"], "sandbox": sandbox}})
    scripted_model.play({"a": [call({"execute": {"command": "sleep 3600 & wait"}}), "${execute}"]})
    async with Fleet(root, scripted=scripted_model) as fleet:
        running = asyncio.create_task(fleet.run("Go."))
        coordinator = psutil.Process((await fleet.status())["coordinator"]["pid"])
        [orphan] = await until(lambda: [each for each in coordinator.children(recursive=True) if _is_sleep(each)])
        next(each for each in orphan.parents() if each.ppid() == coordinator.pid).kill()
        assert (await running).final_text.startswith("Error: the outcome of execute is unknown")
        await until(lambda: is_gone(orphan.pid))


@pytest.mark.parametrize("folder", ["sockets", ".commonadk"])
def test_a_fleet_outlasts_the_deletion_of_its_folders(root, folder):
    with fleet_up(write_project(root, {"a": {}}), "--scripted", write_script(root / "s.yaml", {"a": ["Here."]})) as up:
        sockets = Path(StateFolder(root).running().address.removeprefix("ipc://")).parent
        shutil.rmtree(sockets if folder == "sockets" else root / folder)
        os.kill(up["workers"][0]["pid"], signal.SIGKILL)
        wait_until(StateFolder(root).running)
        assert commonadk("run", root, "Go.").stdout == "Here.\n"
        assert sockets.stat().st_mode & 0o077 == 0
    assert is_gone(up["coordinator"]["pid"]) and not sockets.exists()
