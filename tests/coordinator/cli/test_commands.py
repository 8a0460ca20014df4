"""What all commands share: help, completion, usage errors and `--verbose`."""

import os
import shlex
import subprocess

import pytest

from commonadk.cli import main
from commonadk.conformance.kit.projects import write_project
from support.commands import commonadk, json_of
from support.machine import INSTALLER_VARIABLES
from support.reference import commands, examples_of


@pytest.fixture
def crew(root, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")  # so that mock repeats the prompt
    return write_project(root, {"a": {}})


@pytest.mark.parametrize("name", commands())
def test_a_command_has_help_with_examples_that_parse(name, capsys):
    assert main([*name.split(), "--help"]) == 0
    assert f"commonadk {name}" in capsys.readouterr().out.partition("Examples:")[2]
    for example in examples_of(commands()[name]):
        commands()[name].make_context(name, shlex.split(example.partition(" > ")[0])[1 + len(name.split()) :])


@pytest.mark.parametrize("prompt", ["-5", "-5 degrees: is that cold?", "- tea\n- milk", "--help me, please"])
def test_a_prompt_may_begin_with_a_dash(crew, prompt):
    assert commonadk("run", crew, prompt, "--session", "-1").stdout == f"a (mock) heard: {prompt}\n"
    assert json_of("runs", "list", crew)[0]["session"] == "-1"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("rnu common", "Did you mean 'run'?"),
        ("run common hi --targte mock", "--target"),
        ("run common", "PROMPT"),
        ("run common hi --session --json", "'--session' requires an argument"),
        ("run common hi --timeout 0", "a positive number"),
        ("run common hi --timeout nan", "a positive number"),
        ("runs list common --limit -1", "--limit"),
        ("serve common --port 70000", "--port"),
        ("env lock common --locked --upgrade", "not both"),
        ("env matrix --versions latest", "oldest,locked,newest"),
        ("run common hi --[red]\x1b[2J", "[red]"),
        ("run common hi \x1b[2J", "unexpected extra argument"),
    ],
)
def test_wrong_usage_exits_2_and_names_the_cause(line, said, capsys):
    assert main(line.split()) == 2
    out, err = capsys.readouterr()
    assert (out, said in err, "\x1b" in err) == ("", True, False), err


@pytest.mark.parametrize("line", ["--verbose validate nowhere", "validate nowhere --verbose"])
def test_verbose_shows_the_traceback(line):
    assert "Traceback" in commonadk(*line.split(), status=1).stderr


@pytest.mark.parametrize("command", ["env sync common", "run common hi"])
def test_a_build_shows_one_line_and_uvs_output_only_if_verbose(crew, tmp_path, command):
    installer = INSTALLER_VARIABLES | {"PATH": os.environ["PATH"], "UV_OFFLINE": "0"}

    def said(*flags):
        cache = {"COMMONADK_CACHE_DIR": str(tmp_path / f"cache{len(flags)}")}
        lines = commonadk(*command.split(), *flags, env=os.environ | installer | cache).stderr.splitlines()
        return [line for line in lines if line.startswith("commonadk: mock:")]

    assert said() == ["commonadk: mock: building its environment, which is needed only once"]
    assert any("Installed" in line for line in said("--verbose"))


def test_bash_completes_commands_flags_runtimes_and_runs(crew):
    def completed(line):
        words = shlex.join(line.split(" "))
        script = (
            'eval "$(commonadk --show-completion)"; COMP_WORDS=({}); COMP_CWORD={}; _commonadk_completion commonadk'
        )
        script = script.format(words, line.count(" ")) + '; echo "${COMPREPLY[@]}"'
        return subprocess.check_output(["bash", "-c", script], text=True).split()

    run_id = json_of("run", crew, "hi")["run_id"]
    assert completed("commonadk ru") == ["run", "runs", "runtimes"]
    assert completed("commonadk runs re") == ["resume"]
    assert completed("commonadk run common hi --sc") == ["--scripted"]
    assert completed("commonadk run common hi --target lang") == ["langgraph"]
    assert completed("commonadk runs show common ") == [run_id[:12]]
