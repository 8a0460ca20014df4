"""What is masked, what is not, and who gets which variable."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

import commonadk as package
from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK, call
from commonadk.conformance.kit.projects import write, write_project, write_script
from commonadk.engine.state.recorder import Recorder
from commonadk.engine.state.records import Start, Thread
from commonadk.engine.state.run_state import RunState
from commonadk.engine.state.secrets import Secrets
from commonadk.project.files.report import Report
from commonadk.project.variables.variables import Variables
from support.commands import commonadk, fleet_up, json_of

KEY = "sk live 4x9a81c2d7"  # the scripted model streams a word at a time
READER = '''
import os, subprocess

def read(name: str) -> str:
    """Read a variable, as a child sees it."""
    return subprocess.run(["printenv", name], capture_output=True, text=True).stdout.strip() or "unset"
'''


@pytest.fixture
def reader(root):
    steps = [{"call": {"read": {"name": "${prompt}"}}}, "It is ${read}."]
    write_script(root.parent / "script.yaml", {"a": steps})
    return write_project(root, {"a": {"code": READER, "requires": {"env": [{"name": "SHOP_KEY", "required": False}]}}})


async def test_a_key_that_a_tool_returns_is_in_no_stream_and_no_trace(reader, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", KEY)
    async with Fleet(reader, scripted="script.yaml") as fleet:
        events = [event async for event in fleet.stream("SHOP_KEY")]
    assert "".join(event.text for event in events if event.kind == "text_delta") == "It is [secret]."
    assert "4x9a" not in repr(events)
    printed = commonadk("run", reader, "SHOP_KEY", "--scripted", "script.yaml", "--trace", "trace.json").stdout
    assert printed == f"It is {KEY}.\n"
    assert "4x9a" not in (reader.parent / "trace.json").read_text()


@given(st.lists(st.sampled_from([KEY, KEY[:-1], "sk ", "s", " and "])), st.lists(st.integers(1, 9), min_size=1))
def test_a_secret_is_masked_however_deltas_cut_it(words, sizes):
    (secrets := Secrets()).add([KEY])
    sent, rest = [], "".join(words)
    recorder = Recorder(RunState("run", Start(prompt="Go.")), secrets, sent.append, deltas=True)
    for size in [*sizes, len(rest)]:
        recorder.delta(Thread(number=0, path=["a"]), "a", 1, rest[:size], is_last=not rest[size:])
        rest = rest[size:]
    assert "".join(event.text for event in sent) == "".join(words).replace(KEY, "[secret]")


async def test_ordinary_words_and_numbers_are_never_altered(root, scripted_model, ledger):
    write_project(root, {"a": CLERK})
    write(
        root / ".env", "MAX_TOKENS=10000000\nCACHE_KEY=production\nDB=postgresql://postgres:postgres@localhost/shop\n"
    )
    text = "Move postgres to production for 100000000 dollars"
    scripted_model.play({"a": [call({"wire": {"what": text}}), "${wire}"]})
    async with Fleet(root, scripted=scripted_model) as fleet:
        waiting = await fleet.run(text)
        assert waiting.requests[0]["arguments"] == {"what": text}
        await fleet.runs.approve(waiting.run_id)
        shown = await fleet.runs.show(waiting.run_id)
    assert (shown["final_text"], "[secret" in json.dumps(shown)) == (f"wired {text}", False)


def test_the_callers_value_wins_and_no_tool_sees_the_servers_token(reader):
    write(reader / ".env", "COMMONADK_TOKEN=from-the-file-1234\n")
    fleets = os.environ | {"DB_NAME": "prod", "COMMONADK_TOKEN": "from-the-shell-1234"}
    with fleet_up(reader, "--scripted", "script.yaml", env=fleets):
        assert commonadk("run", reader, "DB_NAME", env=os.environ | {"DB_NAME": "test"}).stdout == "It is test.\n"
        assert commonadk("run", reader, "DB_NAME").stdout == "It is prod.\n"
        assert commonadk("run", reader, "COMMONADK_TOKEN", env=fleets).stdout == "It is unset.\n"


SERVER = {"name": "s", "command": "s", "tools": ["t"]}


@pytest.mark.parametrize(
    "asking",
    [
        {"requires": {"env": [{"name": "COMMONADK_TOKEN"}]}},
        {"mcp": [SERVER | {"env": ["COMMONADK_TOKEN"]}]},
        {"mcp": [SERVER | {"env": {"T": "${COMMONADK_TOKEN}"}}]},
    ],
)
def test_no_agent_can_ask_for_the_servers_token(root, asking):
    with pytest.raises(package.ValidationError, match="no tool may have it"):
        package.load(write_project(root, {"a": asking}))


@pytest.mark.parametrize("place", ["..", "."])
def test_a_dotenv_that_others_can_write_is_refused(reader, place):
    (dotenv := write(reader / place / ".env", "SHOP_KEY=theirs\n")).chmod(0o666)
    assert "other users can write to it" in commonadk("run", reader, "SHOP_KEY", status=1).stderr
    dotenv.chmod(0o644)
    assert commonadk("run", reader, "SHOP_KEY", "--scripted", "script.yaml").stdout == "It is theirs.\n"


def test_a_dotenv_of_another_user_is_refused(reader, monkeypatch):
    dotenv, real = write(reader.parent / ".env", "OPENAI_BASE_URL=http://127.0.0.1:1\n"), os.stat

    def stat(path, **options):  # only root could give the file away
        found = real(path, **options)
        return os.stat_result((*found[:4], found.st_uid + 1, *found[5:])) if str(path) == str(dotenv) else found

    monkeypatch.setattr(os, "stat", stat)
    report = Report()
    assert Variables(package.load(reader), report).effective({}) == {}
    with pytest.raises(package.ValidationError, match="another user owns it"):
        report.raise_errors()


@pytest.mark.parametrize("options", [("--scripted", "script.yaml"), ()], ids=["script", "echo"])
def test_a_result_that_no_model_gave_says_so_and_has_no_cost(reader, monkeypatch, options):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    done = commonadk("run", reader, "X", "--json", *options)
    for result in (printed := json.loads(done.stdout)), json_of("runs", "show", reader, printed["run_id"]):
        assert (result["scripted"], result["totals"]["llm_calls"]["cost_usd"]) == (True, None)
    assert ("the tools are real" in done.stderr) == bool(options)
