"""`build()` and `build_mixed()`, run by the SDK's own runner.

A module of `runners/` gives `run(native, prompt)`, the `TYPES` that `build()` may return, and the roots
of the graphs that the SDK `REFUSES`.
"""

import re
import shutil

import pytest

from commonadk.conformance.kit.ledger import call
from commonadk.conformance.kit.models import MODELS, PARAMS, TRICKY
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.requests import sampling
from commonadk.environments.runtimes import RUNTIMES
from support.commands import json_of
from support.native import Interpreter, delegate

ADD = {"call": {"add": {"a": 3, "b": 4}}}


@pytest.fixture(scope="session")
def interpreter(sdk, native_crew):
    interpreter = Interpreter(sdk, native_crew)
    yield interpreter
    interpreter.close()


@pytest.fixture
def do(interpreter, script):
    def do(code):
        outcome = interpreter(code)
        assert outcome["error"] is None
        do.warnings = outcome["warnings"]
        return outcome["result"]

    return do


def answer(agent, prompt="Go on."):
    return f"result = run(project.build({agent!r}, target=sdk), {prompt!r})"


def test_it_is_the_sdks_own_object_and_runs_more_than_once(do, script):
    script.play({"solo": [ADD, "It is ${add}."]})
    code = """
        native = project.build("solo", target=sdk)
        again = commonadk.get_adapter(sdk).build(project, "solo")
        result = [isinstance(native, TYPES), run(native, "Add."), run(again, "Add."), type(native) is type(again)]
    """
    assert do(code) == [True, "It is 7.", "It is 7.", True]
    assert do.warnings == []


def test_instructions_and_the_prompt_are_no_templates(do, script):
    script.play({"solo": ["Done."]})
    do(answer("solo", "Mind {city} and {{this}}."))
    assert TRICKY in script.heard_by("solo")
    assert "Mind {city} and {{this}}." in script.heard_by("solo")


def test_tools_go_through_the_shared_wrapper(do, script):
    calls = [{"latest": {}}, {"save": {"user": {"name": "Ada"}, "extra": {"k": "v"}}}, {"fail": {"how": "raise"}}]
    script.play({"solo": [*({"call": [call]} for call in calls), "Done."]})
    assert do(answer("solo")) == "Done."
    for result in "0 None", "User(name='Ada', age=0) {'k': 'v'}", "Error: ValueError: out of stock":
        assert result in script.heard_by("solo")


@pytest.mark.parametrize("provider", [name for name in MODELS if name != "litellm"])
@pytest.mark.slow
def test_each_provider_with_its_parameters(interpreter, script, sdk, provider):
    check_provider(interpreter, script, sdk, provider)


@pytest.mark.parametrize("sdk", ["autogen", "openai"], indirect=True)
def test_a_provider_through_litellm(interpreter, script, sdk):
    """It takes long to import. Conformance has it on every runtime, with the same model objects."""
    check_provider(interpreter, script, sdk, "litellm")


def check_provider(interpreter, script, sdk, provider):
    script.play_on(provider, ADD, "It is ${add}.")
    outcome = interpreter(f"project.agents['tuned'].config.model = {MODELS[provider]!r}\n{answer('tuned')}")
    runtime = RUNTIMES[sdk]
    if runtime.only_provider not in (None, provider) or (provider == "litellm" and sdk == "autogen"):
        assert "ValueError" in outcome["error"]["types"]
        return
    assert (outcome["error"], outcome["result"]) == (None, "It is 7.")
    kept = {name: value for name, value in PARAMS.items() if f"`{name}`" not in " ".join(outcome["warnings"])}
    sent = sampling(script.requests[0])
    assert {name: sent.get(name) for name in kept} == kept


def test_a_delegate(do, script):
    script.play({"boss": [delegate("a-helper"), "Heard: ${delegate_to_a-helper}"], "a-helper": [ADD, "It is ${add}."]})
    assert "Heard: It is 7." in do(answer("boss"))
    assert "Help me." in script.heard_by("a-helper")
    assert "Go on." not in script.heard_by("a-helper")


def test_a_handoff_or_a_warning_that_it_returns(do, script):
    steps = [{"call": "secret_code"}, {"call": "transfer_to_a-helper"}, "Back with front."]
    script.play({"front": steps, "a-helper": [ADD, "It is ${add}."]})
    result = do(answer("front"))
    if do.warnings:
        assert (result, "handoff to a-helper" in do.warnings[0]) == ("Back with front.", True)
        assert "It is 7." in script.heard_by("front")
    else:
        assert result == "It is 7."
        assert all(text in script.heard_by("a-helper") for text in ("Go on.", "CODE-4711"))


@pytest.mark.parametrize("root", ["ping", "tick", "fork", "outer"])
def test_a_hard_graph_runs_or_is_refused_by_name(interpreter, do, script, root):
    script.play(
        {
            "ping": [{"call": "transfer_to_pong"}, "The end."],
            "pong": ["The end."],
            "tick": [delegate("tock"), "${delegate_to_tock}"],
            "tock": ["The end."],
            "fork": [{"call": "transfer_to_right"}, "The end."],
            "right": [{"call": "transfer_to_a-helper"}, "The end."],
            "outer": [delegate("front"), "${delegate_to_front}"],
            "front": [{"call": "transfer_to_a-helper"}, "The end."],
            "a-helper": ["The end."],
        }
    )
    outcome = interpreter(answer(root))
    last = {"ping": "pong", "tick": "tock"}.get(root, "a-helper")
    if root in do("result = list(REFUSES)"):
        assert "ValueError" in outcome["error"]["types"]
        assert last in outcome["error"]["message"]
    else:
        assert (outcome["error"], "The end." in outcome["result"]) == (None, True)
        assert script.model.requests_of(last)


@pytest.mark.parametrize("sdk", ["openai"], indirect=True)
@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("approval = ['add']", "agent a-helper: its `approval:` or `ask_user` needs a run that can wait"),
        ("builtins = ['plan']", "agent a-helper: `builtins` works only in a run"),
    ],
)
def test_no_object_is_handed_out_that_would_go_without_what_a_run_provides(interpreter, do, change, said):
    change = f"project.agents['a-helper'].config.{change}"
    error = interpreter(f"{change}\n{answer('boss')}")["error"]
    assert "ValueError" in error["types"] and said in error["message"]
    assert do(f"{change}\nresult = project.build_mixed('boss', sdk).entry_native") is None


def test_a_missing_variable_is_an_os_error(interpreter):
    need = "project.agents['a-helper'].config.requires.env.append(commonadk.EnvRequirement(name='NOT_SET'))"
    error = interpreter(f"{need}\n{answer('boss')}")["error"]
    assert "OSError" in error["types"]
    assert "NOT_SET (needed by a-helper)" in error["message"]


@pytest.mark.slow
def test_a_crossing_edge_under_the_sdks_own_runner(do, script, sdk):
    script.play(
        {
            "asker": [delegate("far"), "Heard: ${delegate_to_far}"],
            "far": [delegate("a-helper"), "far and ${delegate_to_a-helper}"],
            "a-helper": [ADD, "near ${add}"],
        }
    )
    code = """
        with project.build_mixed("asker", sdk) as system:
            units = {root: [unit.members, isinstance(unit.native, TYPES)] for root, unit in system.units.items()}
            result = [units, system.cross_edges, run(system.entry_native, "Go on.")]
    """
    units, crossing, said = do(code)
    assert units == {"asker": [["asker"], True], "far": [["far"], False], "a-helper": [["a-helper"], True]}
    assert (crossing, said) == ([["asker", "far"], ["far", "a-helper"]], "Heard: far and near 7")


@pytest.mark.parametrize("sdk", ["autogen", "openai"], indirect=True)
@pytest.mark.slow
def test_a_mixed_system_runs_and_hands_off_across_sdks(do, script):
    script.play({"giver": [{"call": "secret_code"}, {"call": "transfer_to_far"}], "far": ["Mine now."]})
    code = """
        with commonadk.build_mixed(project, "giver", sdk) as system:
            done = system.run_sync("Go on.", session="s").raise_for_status()
            later = system.run_sync("And now?", session="s").raise_for_status()
        result = [done.final_text, done.agent, done.totals["llm_calls"]["count"], later.trace.events[0].agent_name]
    """
    assert do(code) == ["Mine now.", "far", 3, "far"]
    assert all(text in script.heard_by("far") for text in ("Go on.", "CODE-4711"))
    assert "MixedSystem.run() hands off fully" in do.warnings[0]


@pytest.mark.parametrize("sdk", ["openai"], indirect=True)
def test_a_mixed_system_streams_waits_for_approval_and_is_journalled(do, script, ledger, native_crew):
    script.play({"chief": [delegate("clerk"), "Heard: ${delegate_to_clerk}"], "clerk": [call("wire rent"), "${wire}"]})
    code = """
        import asyncio

        async def main(system):
            *_, waiting = events = [event async for event in system.stream("Go.")]
            done = await system.runs.approve(waiting.run_id)
            return [[type(event).__name__ for event in events[-2:]], done.final_text, done.run_id, system.entry_native]

        with project.build_mixed("chief", sdk) as system:
            result = asyncio.run(main(system))
    """
    kinds, said, run_id, native = do(code)
    assert (kinds, said, native) == (["ToolRequested", "RunWaiting"], "Heard: wired rent", None)
    assert (ledger.lines, json_of("runs", "show", native_crew, run_id)["status"]) == (["wire rent"], "finished")


@pytest.mark.parametrize("sdk", ["openai"], indirect=True)
def test_the_tools_of_a_unit_that_is_built_here_run_here(do, script, tmp_path):
    agent = {"model": "openai/a", "code": 'def pid() -> int:\n    "Say it."\n    return __import__("os").getpid()'}
    root = write_project(tmp_path / "crew", {"a": agent, "b": agent | {"model": "openai/b"}}, [("a", "delegate", "b")])
    script.play({"a": [delegate("b"), "${delegate_to_b}"], "b": [{"call": "pid"}, "${pid}"]})
    code = f"""
        import os
        with commonadk.load({str(root)!r}).build_mixed("a", sdk) as system:
            result = [system.run_sync("Go.").raise_for_status().final_text, str(os.getpid())]
    """
    (root / ".env").write_text(f"OPENAI_BASE_URL={script.model.url}/v1")
    there, here = do(code)
    assert there == here


def test_each_project_sends_its_own_key(do, script, native_crew, tmp_path):
    script.play({"solo": ["Done."]})
    for name in "one", "two":
        copy = shutil.copytree(native_crew, tmp_path / name, ignore=shutil.ignore_patterns(".commonadk"))
        with (copy / ".env").open("a") as file:
            file.write(f"OPENAI_API_KEY=key-{name}\nANTHROPIC_API_KEY=key-{name}\n")
    do(f"""
        import os
        before = dict(os.environ)
        del os.environ["OPENAI_API_KEY"], os.environ["ANTHROPIC_API_KEY"]
        for name in "one", "two":
            run(commonadk.load({str(tmp_path)!r} + "/" + name).build("solo", sdk), "Go on.")
        os.environ.update(before)
    """)
    assert [re.findall(r"key-(one|two)", str(request.headers)) for request in script.requests] == [["one"], ["two"]]


@pytest.mark.parametrize("sdk", ["crewai"], indirect=True)
def test_a_crew_gives_the_root_a_task_that_names_no_agent(do, script):
    script.play({"solo": [ADD, "It is ${add}."]})
    code = """
        from crewai import Task
        crew = project.build("solo", target=sdk)
        crew.agents[0].llm.temperature = 0.25
        crew.tasks = [Task(description="Add {what}.", expected_output="A sum.")]
        result = [crew.kickoff_for_each([{"what": "these"}])[0].raw, crew.kickoff({"what": "those"}).raw]
    """
    assert do(code) == ["It is 7."] * 2
    assert {sampling(request)["temperature"] for request in script.requests} == {0.25}
