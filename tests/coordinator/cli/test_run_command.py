"""`commonadk run` and `validate`, against one running fleet unless a test says otherwise."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from commonadk import Trace
from commonadk.conformance.kit.projects import write, write_project, write_script
from commonadk.conformance.kit.waiting import wait_until
from support.commands import commonadk, fleet_up, started

pytestmark = pytest.mark.xdist_group("run command")

CODE = '''
import os, pathlib, time

def leak() -> str:
    """Print and return a secret, and an escape code."""
    print("printed", os.environ["OPENAI_API_KEY"], "\\x1b[2J")
    return os.environ["OPENAI_API_KEY"]

def linger(folder: str) -> str:
    """Run until stopped."""
    try:
        pathlib.Path(folder, "started").touch()
        while True:
            time.sleep(0.02)
    finally:
        pathlib.Path(folder, "stopped").touch()
'''
SCRIPT = {
    "a": [
        {"when": "^leak", "call": "leak"},
        {"when": "^linger (?P<folder>.*)", "call": {"linger": {"folder": "${folder}"}}},
        {"when": "^loop", "call": "leak", "repeat": True},
        {"when": "^hand", "call": "transfer_to_b"},
        {"when": "^fail", "error": 400, "say": "No \x1b[31mway"},
        "a heard ${prompt}",
    ],
    "b": [{"say": "b heard ${prompt}", "usage": {"input": 10, "output": 5}}],
}


@pytest.fixture(scope="module")
def crew(tmp_path_factory):
    folder = tmp_path_factory.mktemp("with a spacé")
    agents = {"a": {"code": CODE, "model_params": {"top_k": 3}}, "b": {}}
    write_project(folder / "common", agents, [("a", "handoff", "b")], limits={"max_model_calls": 3, "tool_timeout": 3})
    with fleet_up(folder, "--scripted", write_script(folder / "script.yaml", SCRIPT)):
        yield folder


def test_standard_output_holds_the_answer_alone(crew):
    done = commonadk("run", crew, "leak")
    assert done.stdout == "a heard leak\n"
    assert "the model is scripted" in done.stderr
    assert "warning: agent a: openai/gpt-4o on mock takes no `top_k`" in done.stderr


def test_a_prompt_from_standard_input(crew):
    assert commonadk("run", crew / "common", "-", "--agent", "b", input="日本\n2").stdout == "b heard 日本\n2\n"


def test_an_answer_that_the_locale_cannot_show_is_not_lost(crew):
    assert commonadk("run", crew, "é", env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout == "a heard \\xe9\n"


def test_stream_prints_event_lines_then_the_answer(crew):
    lines = commonadk("run", crew, "hand", "--stream").stdout.splitlines()
    assert [line.partition("] ")[2] for line in lines[:-1]] == [
        "run_started target=mock agent=a",
        "agent_started agent=a",
        "llm_call agent=a model=openai/gpt-4o tokens=5",
        "tool_call agent=a tool=transfer_to_b",
        "agent_finished agent=a",
        "transfer a -> b (handoff)",
        "agent_started agent=b",
        "llm_call agent=b model=openai/gpt-4o tokens=15",
        "agent_finished agent=b",
        "run_finished usage_complete=True",
    ]
    assert [line.partition("] ")[0] for line in lines[:-1]] == [f"[{seq}" for seq in range(1, 11)]
    assert lines[-1] == "b heard hand"


def test_json_and_the_trace_agree(crew, tmp_path):
    printed = json.loads(commonadk("run", crew, "hand", "--json", "--trace", tmp_path / "t.json").stdout)
    trace = Trace.read(tmp_path / "t.json")
    assert printed == {
        "run_id": trace.events[0].run_id,
        "status": "finished",
        "final_text": "b heard hand",
        "output": None,
        "artifacts": [],
        "agent": "b",
        "totals": trace.rollup(),
        "error": None,
        "requests": [],
        "scripted": True,
    }


def test_a_session_goes_on_from_command_to_command(crew):
    commonadk("run", crew, "hand", "--session", "s")
    assert commonadk("run", crew, "more", "--session", "s").stdout == "b heard more\n"


def test_a_failed_run_exits_1_and_still_writes_its_trace(crew, tmp_path):
    done = commonadk("run", crew, "fail", "--trace", tmp_path / "t.json", status=1)
    assert done.stdout == ""
    assert done.stderr.splitlines()[-2].startswith("commonadk: agent a (mock): openai/gpt-4o answered 400")
    assert "\x1b" not in done.stderr
    assert Trace.read(tmp_path / "t.json").final_event().error_type == "ProviderError"


def test_a_trace_that_cannot_be_written_loses_no_answer(crew, tmp_path):
    done = commonadk("run", crew, "hi", "--trace", tmp_path, status=1)
    assert (done.stdout, "Is a directory" in done.stderr) == ("a heard hi\n", True)


def test_the_limit_on_model_calls(crew):
    printed = json.loads(commonadk("run", crew, "loop", "--json", status=1).stdout)
    assert "`max_model_calls` (3) at a" in printed["error"]
    assert printed["totals"]["llm_calls"]["count"] == 3


def test_a_tool_that_times_out_is_a_result(crew, tmp_path):
    assert "as linger timed out after 3 s" in commonadk("run", crew, f"linger {tmp_path}", "--stream").stdout


def test_no_secret_or_escape_code_reaches_the_log_or_a_trace(crew, tmp_path):
    commonadk("run", crew, "leak", "--trace", tmp_path / "t.json")
    log = wait_until(lambda: "printed" in (text := commonadk("logs", crew).stdout) and text)
    assert "printed [secret] \\x1b[2J" in log
    assert os.environ["OPENAI_API_KEY"] not in log + (tmp_path / "t.json").read_text()


def test_logs_can_be_followed(crew):
    with started("logs", crew, "-f") as following:
        assert "started" in following.stdout.readline()
        commonadk("run", crew, "fail", "--model", "openai/followed", status=1)
        assert next(line for line in following.stdout if "openai/followed" in line)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_the_run_ends_with_its_client(crew, tmp_path, number):
    with started("run", crew, f"linger {tmp_path}", "--json") as client:
        wait_until((tmp_path / "started").exists)
        client.send_signal(number)
        printed, _ = client.communicate()
    if number != signal.SIGKILL:
        assert (client.returncode, json.loads(printed)["status"]) == (
            130,
            "cancelled" if number == signal.SIGINT else "failed",
        )
    else:
        wait_until(lambda: "the client disconnected" in commonadk("logs", crew).stdout)
    wait_until((tmp_path / "stopped").exists)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["hi", "--agent", "aa"], 1, "unknown agent `aa`; did you mean `a`?"),
        (["hi", "--target", "lang-graph"], 1, "unknown runtime `lang-graph`; did you mean `langgraph`?"),
        (["hi", "--model", "gpt"], 1, "the model `gpt` is neither `provider/name`"),
        (["hi", "--scripted", "none.yaml"], 1, "none.yaml: this file is missing"),
        ([" "], 1, "the prompt is empty"),
        ([os.fsdecode(b"caf\xe9")], 1, "the prompt is not valid UTF-8"),
        (["hi", "--timeout", "-1"], 2, "expected a positive number of seconds"),
        ([], 2, "Missing argument 'PROMPT'"),
    ],
)
def test_bad_arguments(crew, arguments, status, message):
    done = commonadk("run", crew, *arguments, status=status)
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_an_oversize_prompt_is_refused(crew):
    assert "over the limit of 32 MiB" in commonadk("run", crew, "-", input="x" * 2**25, status=1).stderr


def test_run_imports_only_what_it_needs(crew):
    code = f"import sys, commonadk.cli as c; c.main(['run', {str(crew)!r}, 'hi']); print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "heard" in imported
    assert not imported & {"commonadk_protocol.messages", "commonadk_workers", "dotenv", "filelock", "rich", "yaml"}


def test_without_a_fleet_a_missing_key_is_reported_before_anything_is_built(root, monkeypatch, tmp_path):
    write_project(root, {"a": {"requires": {"env": [{"name": "DB_URL"}]}}})
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("COMMONADK_CACHE_DIR", str(tmp_path / "cache"))
    for arguments in ("run", root, "hi"), ("up", root, "-d"):
        said = commonadk(*arguments, status=1).stderr
        assert "OPENAI_API_KEY, for openai/gpt-4o (needed by a)" in said
        assert "DB_URL (needed by a)" in said
    assert not (tmp_path / "cache").exists()
    commonadk("status", root, status=1)


def test_without_a_fleet_an_unreachable_provider_is_named(root, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://me:pw@127.0.0.1:9")
    said = commonadk("run", write_project(root, {"a": {}}, limits={"retry_for": 0}), "hi", status=1).stderr
    assert said.startswith("commonadk: agent a (mock): cannot reach openai/gpt-4o at http://127.0.0.1:9")


def test_validate_describes_the_crew_and_needs_no_environment(root, monkeypatch, tmp_path):
    needs = {"env": [{"name": "DB_URL"}, {"name": "EXTRA", "required": False}]}
    agents = {"a": {"model": "fast", "code": CODE, "requires": needs}}
    write_project(root, agents, model_aliases={"fast": "anthropic/small"})
    write(root / ".env", "EXTRA=1\n")
    monkeypatch.setenv("COMMONADK_CACHE_DIR", str(tmp_path / "cache"))
    assert commonadk("validate", root).stdout.splitlines()[3:] == [
        "  a",
        "    runtime: mock",
        "    model: fast -> anthropic/small",
        "    key: ANTHROPIC_API_KEY (set)",
        "    tools: leak, linger",
        "    env:",
        "      DB_URL: not set (required)",
        "      EXTRA: set (optional)",
    ]
    assert not (tmp_path / "cache").exists()


def test_an_invalid_project_exits_1_from_every_command(root):
    write_project(root, {"a": {"modle": "x"}})
    for arguments in ("validate", root), ("run", root, "hi"), ("up", root), ("env", "sync", root):
        assert "common/a/agent-config.yaml:2: unknown key `modle`" in commonadk(*arguments, status=1).stderr


def test_a_folder_that_is_no_project_is_left_as_it_was(tmp_path):
    assert "config.yaml: this file is missing" in commonadk("run", tmp_path, "hi", status=1).stderr
    assert not list(tmp_path.iterdir())


def test_chat_keeps_one_conversation_and_goes_on_after_a_failure(crew):
    done = commonadk("chat", crew, input="fail\nhand\n\ncaf\xe9\nmore\n/exit\nunread\n", encoding="latin-1", status=1)
    assert done.stdout == "b heard hand\nb heard more\n"
    assert "answered 400" in done.stderr


def test_on_a_terminal_chat_streams_and_ctrl_c_cancels_only_the_reply(crew, tmp_path):
    ours, theirs = pty.openpty()
    shown = bytearray()

    def read_until(text):
        while text not in shown:
            shown.extend(os.read(ours, 4096))
        del shown[: shown.index(text) + len(text)]

    with subprocess.Popen(["commonadk", "chat", crew, "-q"], stdin=theirs, stdout=theirs, stderr=theirs) as chat:
        try:
            read_until(b"> ")
            os.write(ours, f"linger {tmp_path}\n".encode())
            wait_until((tmp_path / "started").exists)
            chat.send_signal(signal.SIGINT)
            read_until(b"cancelled")
            read_until(b"> ")
            os.write(ours, b"hello\n/exit\n")
            read_until(b"a: a heard hello")
            assert chat.wait() == 0
        finally:
            chat.kill()
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"targets": ["claude"]}, "claude cannot use `openai/gpt-4o`"),
        ({"default_model": "openai/unheard-of", "limits": {"max_cost_usd": 1}}, "needs a price"),
    ],
)
def test_validate_refuses_what_could_not_run(root, config, message):
    assert message in commonadk("validate", write_project(root, {"a": {}}, **config), status=1).stderr
