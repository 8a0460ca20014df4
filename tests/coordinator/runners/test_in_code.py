"""Agents, tools and projects that exist only in the caller's process."""

import asyncio
import contextvars
import os
import subprocess
import sys
import tempfile
import textwrap
import threading

import pydantic
import pytest

import commonadk
from commonadk import AgentSpec, Fleet, InteractionGraph, Project, ProjectConfig, loop_thread, run_agent, stream_agent
from commonadk.conformance.kit.ledger import delegate
from commonadk.conformance.kit.projects import write, write_script
from commonadk.conformance.kit.waiting import until
from commonadk.errors import InvalidRequest
from commonadk.runners import RunSession, get_runner, warm
from support.commands import commonadk as command

pytestmark = pytest.mark.xdist_group("in code")

CONFIG = ProjectConfig(name="in code", default_model="openai/gpt-4o", targets=["mock"])
user = contextvars.ContextVar("user")


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    """One working directory, so that the tests share a warm fleet."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("cwd"))
        yield folder
    loop_thread.wait(warm.close_all())
    assert list(folder.iterdir()) == []


class Item(pydantic.BaseModel):
    name: str
    count: int = 1


async def test_closures_run_here_with_the_callers_loop_and_context(scripted_model):
    basket, loop = [], asyncio.get_running_loop()

    def put(item: Item) -> str:
        """Put an item in the basket."""
        basket.append(item)
        return user.get()

    async def weigh() -> str:
        """Weigh it."""
        assert asyncio.get_running_loop() is loop
        raise ValueError(f"no scales for {user.get()}")

    user.set("ada")
    calls = [{"put": {"item": {"name": "tea"}}}, {"put": {"item": 7}}, "weigh"]
    scripted_model.play({"shop": [{"call": calls}, '{"name": "tea"}']})
    spec = AgentSpec(name="shop", instructions="Sell.", tools=[put, weigh], output_schema=Item)
    result = await run_agent(spec, runtime="autogen", input="Tea.", scripted=scripted_model)
    assert (result.output, basket) == (Item(name="tea"), [Item(name="tea")])
    done, invalid, raised = (call.result for call in scripted_model.requests[1].calls)
    assert (done, raised) == ("ada", "Error: ValueError: no scales for ada")
    assert invalid.startswith("Error: invalid arguments for put")
    assert result.trace.events[0].target == "autogen"


async def test_different_agents_share_a_warm_worker_and_keep_their_own_tools(scripted_model):
    def agent(name):
        def whose() -> str:
            """Tell."""
            return name

        return {"name": name, "tools": [whose]}

    scripted_model.play({name: [{"call": "whose"}, "${whose}"] for name in "abc"})
    results = await asyncio.gather(*(run_agent(agent(n), "mock", "Go.", scripted=scripted_model) for n in "abc"))
    assert [result.final_text for result in results] == ["a", "b", "c"]
    [kept] = warm._kept.values()
    workers = (await loop_thread.call(kept.fleet.status()))["workers"]
    assert [worker["runtime"] for worker in workers].count("mock") == 1


async def test_mock_needs_no_model_key_or_script(monkeypatch):
    for name in "OPENAI_API_KEY", "OPENAI_BASE_URL":
        monkeypatch.delenv(name)
    session = RunSession()
    events = [event async for event in stream_agent({"name": "echo"}, "mock", "Hello.", session=session)]
    assert [event.kind for event in events if event.kind.startswith(("run", "text"))] == [
        "run_started",
        "text_delta",
        "run_finished",
    ]
    assert (events[-1].final_text, events[-1].total_tokens, session.turns) == ("echo (mock) heard: Hello.", None, 1)


@pytest.mark.parametrize("how", ["cancelled", "timed out"])
async def test_a_tool_here_is_stopped(scripted_model, how):
    started, stopped = threading.Event(), threading.Event()

    def linger() -> None:
        """Run until stopped."""
        try:
            started.set()
            while True:
                stopped.wait(0.02)
        finally:
            stopped.set()

    scripted_model.play({"a": [{"call": "linger"}, "${linger}"]})
    config = {"limits": {"tool_timeout": 0.1 if how == "timed out" else 300}}
    spec = AgentSpec(name="a", tools=[linger])
    running = asyncio.create_task(run_agent(spec, "mock", "Go.", scripted=scripted_model, config=config))
    await until(started.is_set)
    if how == "cancelled":
        running.cancel()
    else:
        assert "is unknown, as linger timed out after 0.1 s" in (await running).final_text
    await until(stopped.is_set)


@pytest.mark.parametrize("style", ["run", "run_sync"])
async def test_a_runner_takes_a_project_that_was_assembled(scripted_model, monkeypatch, style):
    async def pid() -> int:
        """Tell."""
        return os.getpid()

    providers = {"local": {"base_url": f"{scripted_model.url}/v1"}}
    config = ProjectConfig(name="x", default_model="local/a", providers=providers)
    agents = {"a": AgentSpec(name="a"), "b": AgentSpec(name="b", model="local/b", tools=[pid])}
    graph = InteractionGraph(edges=[{"from": "a", "to": "b", "type": "delegate"}])
    scripted_model.play({"a": [{"call": delegate("b")}, "${delegate_to_b}"], "b": [{"call": "pid"}, "${pid}"]})
    trace = getattr(get_runner("mock"), style)(Project(config=config, agents=agents, graph=graph), "a", "Go.")
    assert (await trace if style == "run" else trace).final_event().final_text == str(os.getpid())


async def test_a_fleet_without_a_folder_can_wait_for_approval_and_leaves_nothing(scripted_model, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    paid = []

    def pay() -> str:
        """Pay."""
        paid.append(1)
        return "paid"

    project = Project(config=CONFIG, agents={"a": AgentSpec(name="a", tools=[pay], approval=["pay"])})
    scripted_model.play({"a": [{"call": "pay"}, "${pay}"]})
    async with Fleet(project, scripted=scripted_model) as fleet:
        waiting = await fleet.run("Go.", agent="a")
        assert paid == []
        assert ((await fleet.runs.approve(waiting.run_id)).final_text, paid) == ("paid", [1])
        with pytest.raises(InvalidRequest, match="cannot go on without its caller"):
            await fleet.start("Go.", agent="a")
    assert list(tmp_path.iterdir()) == []


def test_a_call_that_died_with_its_program_is_not_repeated_and_only_that_program_goes_on(tmp_path):
    program = """
        import asyncio, os, sys, commonadk

        def pay() -> str:
            "Pay."
            print("paying", flush=True)
            os._exit(9)

        async def main():
            project = commonadk.load(sys.argv[1])
            project.agents["host"].tools = [commonadk.ToolSpec.from_function(pay)]
            project.agents["host"].config.runtime = project.agents["counter"].config.runtime = "mock"
            async with commonadk.Fleet(project, scripted=sys.argv[2]) as fleet:
                runs = await fleet.runs.list()
                print((await (fleet.runs.resume(runs[0]["run_id"]) if runs else fleet.run("Go."))).final_text)

        asyncio.run(main())
    """
    command("init", tmp_path)
    script = write_script(tmp_path / "s.yaml", {"host": [{"call": "pay"}, "${pay}"]})
    arguments = [sys.executable, write(tmp_path / "p.py", textwrap.dedent(program)), tmp_path, script]
    assert subprocess.run(arguments, stdout=subprocess.PIPE, text=True).stdout == "paying\n"
    run_id = command("runs", "list", tmp_path).stdout.splitlines()[1].split()[0]
    said = command("runs", "resume", tmp_path, run_id, status=1).stderr
    assert "needs pay, a function of the program that started it" in said
    assert subprocess.check_output(arguments, text=True).startswith("Error: the outcome of pay is unknown")


def nothing() -> None:
    """Do nothing."""


def opaque(where: threading.Thread) -> None:
    """Take what JSON cannot express."""


@pytest.mark.parametrize(
    ("spec", "options", "said"),
    [
        ({}, {}, "no runtime; pass `runtime=`"),
        ({}, {"runtime": "openai"}, "no model"),
        ({"tools": [nothing, nothing]}, {"runtime": "mock"}, "two tools are named `nothing`"),
        ({"tools": [opaque]}, {"runtime": "mock"}, "a type that JSON cannot express"),
        ({"tools": [nothing], "idempotent": ["nothin"]}, {"runtime": "mock"}, "did you mean `nothing`?"),
        ({"tools": [nothing], "approval": ["nothing"]}, {"runtime": "mock"}, "use commonadk.Fleet"),
        ({"targets": {"mock": {"configure": "gone:adjust"}}}, {"runtime": "mock"}, "gone.py: FileNotFoundError"),
        ({}, {"runtime": "mock", "output_schema": {"type": "integer", "min": 1}}, "did you mean `minimum`?"),
        ({"targets": {"mock": {"configure": nothing}}}, {"runtime": "mock"}, "configure"),
    ],
)
async def test_a_wrong_spec_names_its_cause(spec, options, said):
    with pytest.raises(commonadk.CommonADKError) as raised:
        await run_agent({"name": "a", **spec}, input="Go.", **options)
    assert said in str(raised.value)


def test_a_setting_that_would_be_lost_is_refused_or_warned_about():
    with pytest.raises(pydantic.ValidationError, match="approval"):
        AgentSpec(config=commonadk.AgentConfig(name="a"), tools=[nothing], approval=["nothing"])
    with pytest.raises(pydantic.ValidationError, match="edges"):
        Project(config=CONFIG, edges=[])
    spec = AgentSpec(name="a", targets={"openai-agents": {}, "openai": {"configur": "x"}}, model_params={"temp": 1})
    spec.tools.append(nothing)
    with pytest.warns(UserWarning, match="agent a") as warned:
        Fleet(project := Project(config=CONFIG.model_copy(deep=True), agents={"a": spec}))
    assert [
        word in str(w.message) for word, w in zip(("`temp`", "`openai-agents`", "`configure`"), warned, strict=True)
    ] == [True] * 3
    project.config.limits.max_model_calls, project.agents = 0, {}
    with pytest.raises(commonadk.ValidationError, match=r"limits\.max_model_calls"):
        Fleet(project)
