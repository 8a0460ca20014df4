"""The runners and a project's own methods, with no SDK in this process."""

import asyncio
import importlib
import os
import subprocess
import sys
import threading

import psutil
import pytest

import commonadk
from commonadk import loop_thread
from commonadk.conformance.kit.projects import write, write_project
from commonadk.conformance.kit.waiting import until
from commonadk.events import TextDelta
from commonadk.runners import HookRegistry, RunSession, ToolCall, Trace, get_runner, warm

CODE = 'def add(a: int, b: int = 1) -> int:\n    """Add."""\n    return a + b\n'


@pytest.fixture
def project(root, scripted_model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{scripted_model.url}/v1")
    agents = {"a": {"code": CODE, "model": "fast"}, "b": {"model": "openai/b"}}
    write_project(root, agents, [("a", "handoff", "b")], model_aliases={"fast": "openai/a"}, targets=[])
    a = [{"when": "fail", "error": 400}, {"call": {"add": {"a": 6}}}, {"call": "transfer_to_b"}]
    scripted_model.play({"a": a, "b": ["${prompt} ${add}"]})
    yield commonadk.load(root)
    loop_thread.wait(warm.close_all())


def answer(trace):
    return trace.final_event().final_text


async def test_many_turns_across_a_handoff_from_run_and_run_sync_within_a_running_loop(project, scripted_model):
    runner, session = get_runner("mock"), RunSession()
    assert answer(runner.run_sync(project, "a", "one", session=session)) == "one 7"
    family = psutil.Process().children(recursive=True)
    assert answer(await runner.run(project, "a", "two", session=session)) == "two 7"
    assert psutil.Process().children(recursive=True) == family
    await loop_thread.call(warm.close_all())
    trace = runner.run_sync(project, "a", "three", session=session)
    assert (answer(trace), session.turns, trace.rollup()["llm_calls"]["count"]) == ("three 7", 3, 1)
    assert trace.events[0].session_id == session.session_id
    assert [m.text for m in scripted_model.requests[-1].messages if m.role == "user"] == ["one", "two", "three"]


@pytest.mark.parametrize("style", ["run", "run_sync"])
def test_hooks_watch_from_the_callers_thread_and_cannot_stop_a_run(project, style):
    hooks, seen, deltas = HookRegistry(), [], []
    hooks.register(lambda event: seen.append((event, threading.current_thread())))
    hooks.register(lambda event: seen.append("typed") or 1 / 0, ToolCall)
    hooks.register(lambda event: deltas.append(event.text), TextDelta)
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        trace = getattr(get_runner("mock"), style)(project, "a", "one", hooks=hooks)
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as loop:
            trace = trace if style == "run_sync" else loop.run(trace)
    assert [item for item in seen if item != "typed"] == [(e, threading.current_thread()) for e in trace.events]
    assert seen[seen.index("typed") + 1][0].tool_name == "add"
    assert ("".join(deltas), [type(error) for _, _, error in hooks.errors]) == ("one 7", [ZeroDivisionError] * 2)


def test_errors_have_the_types_of_0_0_2(project, monkeypatch):
    runner, session, hooks, seen = get_runner("mock"), RunSession(), HookRegistry(), Trace()
    hooks.register(seen.append)
    with pytest.raises(commonadk.RunFailed, match="answered 400"):
        runner.run_sync(project, "a", "fail", session=session, hooks=hooks)
    assert (seen.events.pop().kind, session.turns) == ("run_error", 0)
    seen.events.clear()
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(OSError, match="OPENAI_API_KEY"):
        runner.run_sync(project, "a", "one", hooks=hooks)
    assert seen.events == []
    for unknown in project.resolve_model, project.check_env, lambda name: runner.run_sync(project, name, "one"):
        with pytest.raises(KeyError, match="unknown agent `c`"):
            unknown("c")
    for unknown in get_runner, commonadk.get_adapter, project.resolve_model_string:
        with pytest.raises(ValueError, match="nonsense"):
            unknown("nonsense")


def test_a_missing_sdk_names_its_extra(project, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with pytest.raises(ImportError, match=r"commonadk needs its `google` extra"):
        project.build("a", target="google-adk")


def test_a_project_changed_in_memory_runs_as_changed(project, scripted_model):
    project.agents["b"].instructions = "Only in memory."
    scripted_model.play({"b": ["Hi."]})
    get_runner("mock").run_sync(project, "b", "one")
    assert scripted_model.requests[0].instructions == "Only in memory."


def test_a_projects_own_methods(project, root):
    project.agents["a"].config.requires.env += [commonadk.EnvRequirement(name=name) for name in ("SET", "UNSET")]
    write(root / ".env", "SET=1")
    assert (project.resolve_model("a"), project.check_env("a")) == ("openai/a", ["UNSET"])
    assert project.effective_runtime("a", "crewai") == "crewai"
    [tool] = project.agents["a"].tools
    assert tool.func(2) == 3
    assert commonadk.ToolSpec.from_function(tool.func).model_dump() == tool.model_dump()


@pytest.mark.parametrize("module", ["commonadk", "commonadk.events", "commonadk.runners"])
def test_every_public_name_can_be_imported(module):
    found = importlib.import_module(module)
    assert [name for name in found.__all__ if not hasattr(found, name)] == []


def test_a_forked_child_and_a_thread_that_outlives_the_main_one(project):
    code = """if True:
        import multiprocessing, threading, commonadk
        project = commonadk.load("common")
        def ask(prompt):
            print(commonadk.get_runner("mock").run_sync(project, "a", prompt).final_event().final_text, flush=True)
        def late():
            threading.main_thread().join()
            commonadk.loop_thread.wait(commonadk.runners.warm.close_all())
            ask("late")
        ask("parent")
        child = multiprocessing.get_context("fork").Process(target=ask, args=["child"])
        child.start()
        child.join()
        threading.Thread(target=late).start()
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "parent 7\nchild 7\nlate 7\n"


async def test_hooks_see_the_end_of_a_run_that_is_given_up(project, scripted_model):
    scripted_model.play({"a": [{"delay": 600}]})
    hooks, seen = HookRegistry(), []
    hooks.register(lambda event: seen.append(event.kind))
    running = asyncio.create_task(get_runner("mock").run(project, "a", "one", hooks=hooks))
    await until(lambda: scripted_model.in_flight and "agent_started" in seen)
    running.cancel()
    await until(lambda: not scripted_model.in_flight)
    assert seen == ["run_started", "agent_started", "run_error"]


@pytest.mark.parametrize("runtime", ["claude", "strands"])  # no part of a runner is peculiar to one
@pytest.mark.slow
def test_a_runner_of_a_real_sdk_has_sessions_and_hooks(project, scripted_model, monkeypatch, runtime):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", scripted_model.url)
    for name, agent in project.agents.items():
        agent.config.model = f"anthropic/{name}"
    runner, session, hooks, called = get_runner(runtime), RunSession(), HookRegistry(), []
    hooks.register(lambda event: called.append(event.tool_name), ToolCall)
    traces = [runner.run_sync(project, "a", prompt, session=session, hooks=hooks) for prompt in ("one", "two")]
    assert [(trace.events[0].target, answer(trace)) for trace in traces] == [(runtime, "one 7"), (runtime, "two 7")]
    assert called == ["add", "transfer_to_b"]
