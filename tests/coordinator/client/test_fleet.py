"""`commonadk.Fleet`: users' code, variables, and changes made while the fleet is up."""

import asyncio
import json

import hypothesis
import pytest

import commonadk
from commonadk import Fleet
from commonadk.conformance.kit.projects import write, write_project
from commonadk.conformance.kit.traces import tool_calls
from commonadk.conformance.kit.waiting import is_gone, until
from commonadk.errors import FleetError


def tool(body, before=""):
    return f'{before}\n\ndef look() -> object:\n    """Look."""\n    return {body}\n'


@pytest.fixture
def model(scripted_model):
    scripted_model.play({name: [{"call": "look"}, "${look}"] for name in "abc"})
    return scripted_model


async def seen(fleet, agent="a"):
    return (await fleet.run("Go.", agent=agent)).raise_for_status().final_text


async def worker_pids(fleet):
    return [worker["pid"] for worker in (await fleet.status())["workers"]]


async def test_each_agent_imports_its_own_siblings_and_shared_helpers(root, model):
    imports = "import helper, shared.values\nfrom parts.inner import NAME\nfrom . import helper as same"
    code = tool("[helper.NAME, NAME, same is helper, shared.values.NAME, __import__('helper').NAME]", imports)
    agents = {
        name: {"code": code, "files": {"helper.py": f"NAME = '{name}'", "parts/inner.py": "from helper import NAME"}}
        for name in "ab"
    }
    write(write_project(root, agents) / "shared/values.py", "NAME = 'shared'")
    async with Fleet(commonadk.load(root), scripted=model) as fleet:
        for name in "ab":
            assert json.loads(await seen(fleet, name)) == [name, name, True, "shared", name]
        [pid] = await worker_pids(fleet)
    assert is_gone(pid)
    assert not list(root.rglob("__pycache__"))


async def test_tools_are_imported_as_a_script_is_run(root, model):
    before = "import asyncio, signal\nsignal.signal(signal.SIGUSR1, print)\nONE = asyncio.run(asyncio.sleep(0, 1))"
    agents = {
        "a": {"code": tool("[ONE, other()]", f"{before}\nfrom b.tools import look as other")},
        "b": {"code": tool("helper.TWO", "import helper"), "files": {"helper.py": "TWO = 2"}},
        "c": {"code": tool("3", "def _bare(f):\n    return lambda *a: f(*a)").replace("def look", "@_bare\ndef look")},
    }
    async with Fleet(write_project(root, agents), scripted=model) as fleet:
        assert await seen(fleet) == "[1,2]"
        with pytest.raises(commonadk.ValidationError, match=r"hides the signature of look\(\).*functools.wraps"):
            await seen(fleet, "c")


async def test_an_import_that_hangs_can_be_edited_away(root, model):
    write_project(root, {"a": {"code": tool("1", "import time\nopen('began', 'w')\ntime.sleep(600)")}})
    async with Fleet(root, scripted=model) as fleet:
        stuck = asyncio.create_task(seen(fleet))
        await until((root.parent / "began").exists)
        await fleet.status()
        write(root / "a/tools.py", tool("2"))
        assert await seen(fleet) == "2"
        stuck.cancel()


async def test_a_file_that_the_tools_keep_for_themselves_restarts_nothing(root, model):
    before = "import pathlib\nSTATE = pathlib.Path('state')\nLOG = [STATE.read_text()]"
    write(root.parent / "state", "")
    write_project(root, {"a": {"code": tool("LOG.append('x') or STATE.write_text('y' * len(LOG))", before)}})
    async with Fleet(root, scripted=model) as fleet:
        assert [await seen(fleet) for _ in range(3)] == ["2", "3", "4"]


async def test_a_dead_delegates_last_output_is_for_the_trace_and_not_for_the_model(root, model):
    dying = {"code": tool("print('private') or os._exit(1)", "import os"), "runtime": "openai", "idempotent": ["look"]}
    write_project(root, {"a": {}, "b": dying}, [("a", "delegate", "b")])
    model.play({"a": [{"call": {"delegate_to_b": {"message": "Go."}}}, "${delegate_to_b}"], "b": [{"call": "look"}]})
    async with Fleet(root, scripted=model) as fleet:
        result = await fleet.run("Go.")
    cause = "its turn keeps killing its worker; the last time, its worker exited with status 1"
    assert result.final_text == f"Error: agent b (openai): {cause}"
    assert tool_calls(result)[-1][1].endswith("Its last output:\n  private")


async def test_a_worker_sees_its_own_sdk_and_none_of_the_coordinators_packages(root, model, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", hypothesis.__path__[0].rpartition("/")[0])
    names = "['httpx', 'crewai', 'hypothesis', 'typer']"
    write_project(root, {"a": {"code": tool(f"[n for n in {names} if find_spec(n)]", "from importlib.util import *")}})
    async with Fleet(root, scripted=model) as fleet:
        assert await seen(fleet) == '["httpx"]'


async def test_tools_that_do_not_load_are_named_and_spare_other_agents(root, model):
    agents = {"a": {"code": tool("1", "import os\nimport not_installed")}, "b": {"code": tool("2")}}
    async with Fleet(write_project(root, agents), scripted=model) as fleet:
        assert await seen(fleet, "b") == "2"
        with pytest.raises(commonadk.ValidationError, match=r"a/tools.py:2: ModuleNotFoundError: .*'not_installed'"):
            await seen(fleet)
        write(root / "a/tools.py", tool("1"))
        assert await seen(fleet) == "1"


async def test_tools_that_end_the_worker_on_import(root, model):
    write_project(root, {"a": {"code": tool("1", "import os\nprint('going')\nos._exit(7)")}})
    async with Fleet(root, scripted=model) as fleet:
        with pytest.raises(FleetError, match=r"(?s)agent a \(mock\): its worker exited with status 7.*going"):
            await seen(fleet)


async def test_no_edit_is_missed(root, model):
    code = tool(
        "f'{helper.WORD} {DATA}'", "import helper, pathlib\nDATA = pathlib.Path(__file__, '../d').resolve().read_text()"
    )
    write_project(root, {"a": {"code": code, "files": {"helper.py": "WORD = 'one'", "d": "1"}}})
    notices = []
    async with Fleet(root, scripted=model, on_notice=notices.append) as fleet:
        assert await seen(fleet) == "one 1"
        before = await worker_pids(fleet)

        write(root / "a/skill.md", "New instructions.")
        await seen(fleet)
        assert model.requests[-1].instructions == "New instructions."
        assert await worker_pids(fleet) == before

        for word in "two", "six":
            write(root / "a/helper.py", f"WORD = '{word}'")
            assert await seen(fleet) == f"{word} 1"
        assert sum("restarting its worker" in notice and "helper.py" in notice for notice in notices) == 2
        write(root / "a/d", "2")
        assert await seen(fleet) == "six 2"

        write(root / "config.yaml", "name: [")
        with pytest.raises(commonadk.ValidationError, match=r"config\.yaml"):
            await seen(fleet)
        write_project(root, {"c": {"code": tool("'new agent'")}})
        assert await seen(fleet, None) == "new agent"
        [pid] = await until(lambda: only_worker(fleet))
        assert pid not in before


async def only_worker(fleet):
    return pids if len(pids := await worker_pids(fleet)) == 1 else None


async def test_a_run_finishes_on_the_code_that_it_started_with(root, model):
    write_project(root, {"a": {"code": tool("'old'")}})
    model.play({"a": [{"say": "Wait for it", "call": "look"}, "${look}"]})
    async with Fleet(root, scripted=model) as fleet:
        with model.paused():
            first = asyncio.create_task(seen(fleet))
            await until(lambda: model.in_flight)
            write(root / "a/tools.py", tool("'newer'"))
            second = asyncio.create_task(seen(fleet))
            await until(lambda: len(model.in_flight) == 2)
        assert [await first, await second] == ["old", "newer"]


async def test_no_change_of_a_variable_is_missed(root, model, monkeypatch):
    write_project(root, {"a": {"code": tool("os.environ.get('COLOUR', 'none')", "import os")}})
    write(root.parent / ".env", "\ufeffexport COLOUR='red'  # a comment\r\n")
    async with Fleet(root, scripted=model) as fleet:
        assert await seen(fleet) == "red"
        write(root / ".env", "COLOUR=green")
        assert await seen(fleet) == "green"
        monkeypatch.setenv("COLOUR", "blue")
        assert await seen(fleet) == "blue"
        before = await until(lambda: only_worker(fleet))
        monkeypatch.setenv("SHLVL", "9")
        await seen(fleet)
        assert await worker_pids(fleet) == before
        monkeypatch.setenv("SIZE", "large")
        write(root / "lib/sizes.py", "import os\nSIZE = os.getenv('SIZE')")
        write(root / "a/tools.py", tool("SIZE", "from lib.sizes import SIZE"))
        assert await seen(fleet) == "large"


@pytest.mark.parametrize("source", ["shell", ".env"])
async def test_a_declared_variable_is_withheld_from_other_workers(root, model, monkeypatch, source):
    code = tool("os.environ.get('BANK_TOKEN', 'unset')[:5]", "import os")
    needs = {"env": [{"name": "BANK_TOKEN"}]}
    write_project(root, {"a": {"code": code, "requires": needs}, "b": {"code": code, "runtime": "openai"}})
    if source == "shell":
        monkeypatch.setenv("BANK_TOKEN", "vault-123456")
    else:
        write(root.parent / ".env", "BANK_TOKEN=vault-123456")
    async with Fleet(root, scripted=model) as fleet:
        assert await asyncio.gather(seen(fleet, "a"), seen(fleet, "b")) == ["vault", "unset"]


async def test_runs_on_one_session_take_turns_and_a_failed_one_leaves_no_mark(root, model):
    model.play({"a": [{"when": "bad", "error": 400}, "ok"]})
    async with Fleet(write_project(root, {"a": {}}), scripted=model) as fleet:
        results = await asyncio.gather(*(fleet.run(prompt, session="s") for prompt in ("one", "bad", "two")))
    assert [result.status for result in results] == ["finished", "failed", "finished"]
    assert [message.text for message in model.requests[-1].messages] == ["one", "ok", "two"]
    with pytest.raises(commonadk.RunFailed, match="answered 400"):
        results[1].raise_for_status()


async def test_a_conversation_past_the_size_limit_fails_alone(root, model):
    write_project(root, {"a": {"code": tool("'x' * 4_000_000")}, "b": {}}, [("a", "handoff", "b")])
    model.play({"a": [{"when": "big", "call": ["look"] * 9 + ["transfer_to_b"]}, "Fine."]})
    async with Fleet(root, scripted=model) as fleet:
        result = await fleet.run("big")
        assert "agent b (mock): the conversation is too long" in result.error
        assert result.totals["llm_calls"]["count"] == 1
        assert await seen(fleet) == "Fine."


async def test_misuse_is_explained(root):
    project = commonadk.load(write_project(root, {"a": {}}))
    with pytest.raises(FleetError, match="async with"):
        await Fleet(project).run("Go.")


async def test_a_handle_gives_events_and_then_the_result(root, model):
    async with Fleet(write_project(root, {"a": {"code": tool("7")}}), scripted=model) as fleet:
        handle = fleet.open_run("Go.", deltas=True, scripted=None)  # None leaves the fleet's script
        with pytest.raises(commonadk.CommonADKError, match="no outcome yet"):
            _ = handle.outcome
        assert "text_delta" in [event.kind async for event in handle.events()]
        assert (handle.outcome.final_text, (await handle.result()).final_text) == ("7", "7")
        refused = fleet.open_run("Go.", agent="nobody")
        for _ in range(2):
            with pytest.raises(commonadk.CommonADKError, match="unknown agent"):
                await refused.result()
        for options in {"pins": "a==1"}, {"sesion": "s"}:
            with pytest.raises(TypeError, match=next(iter(options))):
                fleet.open_run("Go.", **options)


async def test_an_interrupted_handles_run_can_be_reopened(root, model):
    model.play({"a": [{"delay": 600}]})
    async with Fleet(write_project(root, {"a": {}}), scripted=model) as fleet:
        handle = fleet.open_run("Go.")
        await until(lambda: model.in_flight)
        handle.interrupt()
        interrupted = await handle.result()
        model.play({"a": ["Done."]})
        assert interrupted.trace.final_event().error_type == "Interrupted"
        assert (await fleet.reopen_run(interrupted.run_id).result()).final_text == "Done."
