"""What is peculiar to the Claude CLI, in which all the agents of a build share one process."""

import json

import pytest

from support.native import Interpreter, write_native_crew


@pytest.fixture(scope="module")
def interpreter(native_model, tmp_path_factory):
    interpreter = Interpreter("claude", write_native_crew(tmp_path_factory.mktemp("cli"), "claude", native_model.url))
    yield interpreter
    interpreter.close()


def task(to, prompt="Help me.", **others):
    return {"Agent": {"subagent_type": to, "prompt": prompt, "description": "A task", **others}}


def answer(agent, prompt="Go on."):
    return f"result = run(project.build({agent!r}, target=sdk), {prompt!r})"


def test_an_agent_has_only_its_own_tools_and_edges(interpreter, script):
    others = [task("a-helper"), task("general-purpose"), {"mcp__front_tools__secret_code": {}}]
    script.play({"outer": [{"call": [*others, task("front", model="opus")]}, "Done."], "front": ["Mine."]})
    without = "outer = project.agents['outer']; outer.tools = [t for t in outer.tools if t.name != 'secret_code']"
    assert interpreter(f"{without}\n{answer('outer')}")["result"] == "Done."
    assert [request.model for request in script.requests] == ["outer", "front", "outer"]
    assert "outer may delegate only to: front" in script.heard_by("outer")
    assert "No such tool available: mcp__front_tools__secret_code" in script.heard_by("outer")
    for request in script.requests:
        assert {name.rpartition("__")[0] or name for name in request.tools} == {"Agent", f"mcp__{request.model}_tools"}


def test_a_mentioned_file_is_not_read(interpreter, script, tmp_path):
    (note := tmp_path / "note.txt").write_text("PRIVATE")
    script.play({"boss": [{"call": task("a-helper", f"See @{note}")}, "Done."], "a-helper": ["Seen."]})
    assert interpreter(answer("boss", f"See @{note}"))["result"] == "Done."
    assert "PRIVATE" not in json.dumps([request.body for request in script.requests])


def test_instructions_too_long_for_a_command_line(interpreter, script):
    script.play({"solo": ["Done."]})
    outcome = interpreter(f"project.agents['solo'].instructions = 'word ' * 60_000\n{answer('solo')}")
    assert outcome["result"] == "Done."
    assert script.heard_by("solo").count("word") >= 60_000


def test_a_parameter_that_agents_do_not_share_is_dropped_with_a_warning(interpreter, script):
    script.play({"boss": ["Done."]})
    outcome = interpreter(f"project.agents['boss'].config.model_params = {{'temperature': 0.5}}\n{answer('boss')}")
    assert "takes no `temperature`" in outcome["warnings"][0]
    assert "temperature" not in script.requests[0].body


def test_printing_the_options_shows_no_key(interpreter):
    code = """
        import os
        os.environ["ANTHROPIC_API_KEY"] = "dummy-unprinted-key"
        result = repr(project.build("solo", target=sdk))
    """
    assert "dummy-unprinted-key" not in interpreter(code)["result"]
