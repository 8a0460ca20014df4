"""A real model drives a mixed crew: `make live LIVE_URL=http://127.0.0.1:8080/v1 LIVE_MODEL=NAME`.

The prompts are short and plain, so that a very small model can follow them. `make test` does not collect this file.
"""

import asyncio
import os
import signal

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.traces import tool_calls, transfers
from commonadk.environments.runtimes import RUNTIMES
from support.apps import APPS, existing

URL, MODEL, KEY = os.environ["LIVE_URL"], os.environ["LIVE_MODEL"], os.environ.get("LIVE_KEY", "not-needed")
REACHING = [name for name, runtime in RUNTIMES.items() if "compatible" in runtime.formats]
QUESTION = "What is the weather in Paris?"
CODE = '''
import os
import time
from pathlib import Path

FOLDER = Path(os.environ["LIVE_FOLDER"])


def get_weather(city: str) -> str:
    """Get the weather in a city."""
    with (FOLDER / "ledger").open("a") as ledger:
        print(city, file=ledger)
    while (FOLDER / "hold").exists():
        time.sleep(0.05)
    return "Sunny, 31 degrees"
'''


@pytest.fixture
def crew(tmp_path, monkeypatch):
    monkeypatch.setenv("LIVE_FOLDER", str(tmp_path))
    monkeypatch.setenv("LIVE_KEY", KEY)
    (tmp_path / "ledger").touch()

    def write(agents, edges=()):
        tuned = {"model": f"live/{MODEL}", "model_params": {"temperature": 0, "max_tokens": 200}}
        providers = {"live": {"base_url": URL, "api_key_env": "LIVE_KEY"}}
        own = {"model": tuned["model"]}  # an existing agent has its own parameters
        agents = {name: (own if "entrypoint" in agent else tuned) | agent for name, agent in agents.items()}
        return write_project(tmp_path / "crew", agents, edges, providers=providers, limits={"max_model_calls": 8})

    return write


def forecaster(runtime, **more):
    skill = "Use your tool to tell the weather."
    return {"runtime": runtime, "code": CODE, "skill": skill, "description": "Tells the weather.", **more}


def assert_answered(result, tmp_path, calls=1):
    assert "31" in result.raise_for_status().final_text
    assert (tmp_path / "ledger").read_text().split() == ["Paris"] * calls


@pytest.mark.parametrize("runtime", REACHING)
async def test_a_tool_call(crew, tmp_path, runtime):
    async with Fleet(crew({"weather": forecaster(runtime)})) as fleet:
        result = await fleet.run(QUESTION)
    assert_answered(result, tmp_path)
    assert tool_calls(result) == [("get_weather", "Sunny, 31 degrees")]
    assert result.totals["llm_calls"]["usage_complete"]


async def ask_the_desk(crew, kind, runtime, weather):
    desk = {"runtime": runtime, "skill": "You know nothing about the weather. Always use your tool."}
    async with Fleet(crew({"desk": desk, "weather": weather}, [("desk", kind, "weather")])) as fleet:
        result = await fleet.run(QUESTION, agent="desk")
    assert transfers(result) == [("desk", kind, "weather")]
    return result


async def test_a_delegation(crew, tmp_path):
    assert_answered(await ask_the_desk(crew, "delegate", "google-adk", forecaster("crewai")), tmp_path)


async def test_a_handoff(crew, tmp_path):
    """A very small model answers after any result, also a handoff's. So here the destination needs no tool."""
    weather = {"runtime": "langgraph", "description": "Tells the weather.", "skill": "In Paris it is 31 degrees."}
    result = await ask_the_desk(crew, "handoff", "openai", weather)
    assert result.agent == "weather"
    assert_answered(result, tmp_path, calls=0)


async def test_an_approval_across_a_restart(crew, tmp_path):
    root = crew({"weather": forecaster("pydantic-ai", approval=["get_weather"])})
    async with Fleet(root) as fleet:
        waiting = await fleet.run(QUESTION)
    assert (waiting.status, (tmp_path / "ledger").read_text()) == ("waiting", "")
    async with Fleet(root) as fleet:
        assert_answered(await fleet.runs.approve(waiting.run_id), tmp_path)


@pytest.mark.parametrize("runtime", [name for name in APPS if name != "google-adk"])  # whose app speaks Gemini's format
async def test_an_existing_agent_waits_for_approval_across_a_restart(crew, tmp_path, runtime):
    app = existing(runtime, CODE, ["get_weather"], "Use your tool to tell the weather.")
    root = crew({"weather": app | {"approval": ["get_weather"]}})
    async with Fleet(root) as fleet:
        waiting = await fleet.run(QUESTION)
    assert (waiting.status, (tmp_path / "ledger").read_text()) == ("waiting", ""), waiting.error
    async with Fleet(root) as fleet:
        assert_answered(result := await fleet.runs.approve(waiting.run_id), tmp_path)
    assert result.totals["llm_calls"]["usage_complete"]


async def test_a_worker_that_is_killed_within_a_tool(crew, tmp_path):
    (tmp_path / "hold").touch()
    async with Fleet(crew({"weather": forecaster("strands", idempotent=["get_weather"])})) as fleet:
        running = asyncio.create_task(fleet.run(QUESTION))
        while not (running.done() or (tmp_path / "ledger").read_text()):
            await asyncio.sleep(0.1)
        [worker] = (await fleet.status())["workers"]
        os.kill(worker["pid"], signal.SIGKILL)
        (tmp_path / "hold").unlink()
        assert_answered(await running, tmp_path, calls=2)
