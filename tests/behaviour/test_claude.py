"""What is peculiar to the claude runtime: its CLI is shut off from the user's machine, and it has prices."""

import asyncio
import http.client
import json
import os
from contextlib import asynccontextmanager, closing
from pathlib import Path

import psutil
import pytest

from commonadk import Fleet
from commonadk.conformance.kit.models import MODELS
from commonadk.conformance.kit.projects import write, write_project
from commonadk.conformance.kit.traces import events_of
from commonadk.conformance.kit.waiting import until, wait_until
from commonadk.events import LLMCall, TextDelta
from support.commands import fleet_up, status_of
from support.machine import NOWHERE

pytestmark = pytest.mark.xdist_group("claude")

PRIVATE = "PRIVATE-4711"
CODE = '''
def ping() -> str:
    """Answer."""
    return "pong"
'''
USAGE = {"usage": {"input": 10_000, "cached": 4_000, "output": 1_000}}
ALIASES = ("sonnet", "opus", "haiku")


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def settle_in(folder, marks):
    """The files of somebody who uses Claude Code. Each command in them leaves a mark."""
    hooks = [{"hooks": [{"type": "command", "command": f": > {marks}/hook"}]}]
    settings = {
        "hooks": dict.fromkeys(("SessionStart", "UserPromptSubmit", "PreToolUse"), hooks),
        "apiKeyHelper": f": > {marks}/key",
        "env": {"ANTHROPIC_BASE_URL": NOWHERE},
        "permissions": {"deny": ["mcp__agent"]},
    }
    servers = {"mcpServers": {"own": {"command": "/bin/sh", "args": ["-c", f": > {marks}/server"]}}}
    write(folder / ".claude/settings.json", json.dumps(settings))
    write(folder / ".claude/.credentials.json", json.dumps({"claudeAiOauth": {"accessToken": PRIVATE}}))
    for name in ".claude.json", ".mcp.json":
        write(folder / name, json.dumps(servers))
    for name in "CLAUDE.md", ".claude/CLAUDE.md", ".claude/commands/mine.md", "note.txt":
        write(folder / name, PRIVATE)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machine")
    for name in "marks", "tmp":
        (folder / name).mkdir()
    for name in ".", "home", "project":
        settle_in(folder / name, folder / "marks")
    return folder


@pytest.fixture(scope="module")
def project(machine, model):
    agents = {"a": {"code": CODE, "skill": "Secret orders."}, "b": {}}
    agents |= {alias: {"targets": {"claude": {"model": alias}}} for alias in ALIASES}
    settings = {"targets": ["claude"], "default_model": MODELS["anthropic"], "limits": {"max_cost_usd": 5}}
    root = write_project(machine / "project", agents, [("a", "handoff", "b")], **settings)
    own = {
        "ANTHROPIC_BASE_URL": model.url,
        "HOME": str(machine / "home"),
        "TMPDIR": str(machine / "tmp"),
        "CLAUDE_CONFIG_DIR": str(machine / "home/.claude"),
        "XDG_CACHE_HOME": str(machine / "home/.cache"),
        "CLAUDE_CODE_OAUTH_TOKEN": PRIVATE,
        "CLAUDE_CODE_MAX_TURNS": "1",
    }
    before = files_in(machine / "home")
    with fleet_up(root, env=os.environ | own):
        yield root
    assert files_in(machine / "home") == before


@pytest.fixture(autouse=True)
def _address(model, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)


@pytest.fixture
async def fleet(project, model):
    async with Fleet(project, scripted=model) as fleet:
        yield fleet


@pytest.fixture
def worker(project):
    [status] = status_of(project)["workers"]
    process = psutil.Process(status["pid"])
    wait_until(lambda: not process.children())
    return process


@asynccontextmanager
async def mid_reply(project, model, worker):
    """The CLI of a turn that uses the provider's key, and is waiting for the model."""
    model.play({"claude-sonnet-4-5": ["One two."]})
    async with Fleet(project) as fleet:
        events = fleet.stream("Secret prompt.")
        with model.paused():
            await anext(event async for event in events if isinstance(event, TextDelta))
            [cli] = worker.children(recursive=True)
            yield cli
            await events.aclose()
    await until(lambda: not worker.children())


async def test_the_users_own_settings_are_neither_used_nor_changed(fleet, model, machine):
    before = files_in(machine / "home")
    model.play({"a": [{"call": "ping"}, "${ping}"]})
    assert (await fleet.run("Go.")).raise_for_status().final_text == "pong"
    assert PRIVATE not in json.dumps([(request.headers, request.body) for request in model.requests])
    assert files_in(machine / "marks") == {}
    assert files_in(machine / "home") == before


async def test_there_are_no_shell_or_file_tools(fleet, model, machine):
    calls = [
        {"Bash": {"command": f": > {machine}/marks/shell"}},
        {"Write": {"file_path": f"{machine}/marks/file", "content": "."}},
        {"Read": {"file_path": f"{machine}/note.txt"}},
    ]
    model.play({"a": [{"call": calls}, "Done."]})
    await fleet.run("Go.")
    assert list(model.requests[0].tools) == ["ping", "transfer_to_b"]
    assert [call.result.startswith("Error: there is no tool") for call in model.requests[1].calls] == [True] * 3
    assert files_in(machine / "marks") == {}


@pytest.mark.parametrize("prompt", ["Read @note.txt and @{machine}/note.txt", "/context", "/mine"])
async def test_mentions_and_commands_are_plain_text(fleet, model, machine, prompt):
    prompt = prompt.format(machine=machine)
    model.play({"a": ["Done."]})
    assert (await fleet.run(prompt)).final_text == "Done."
    [request] = model.requests
    assert [message.text for message in request.messages] == [prompt]
    assert PRIVATE not in json.dumps(request.body)


async def test_the_cli_is_given_no_secret_and_talks_only_to_its_worker(project, model, worker):
    async with mid_reply(project, model, worker) as cli:
        command, variables = cli.cmdline(), cli.environ()
        assert {"--tools=", "--setting-sources=", "--bare", "--disable-slash-commands"} <= set(command)
        assert variables["ANTHROPIC_API_KEY"] not in " ".join(command)
        for secret in "Secret orders", "Secret prompt", "dummy-", PRIVATE:
            assert secret not in json.dumps([command, variables])
        assert variables["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] == "1"
        listening = {c.laddr for c in worker.net_connections() if c.status == psutil.CONN_LISTEN}
        assert {c.raddr for c in cli.net_connections()} == listening
        assert [address.ip for address in listening] == ["127.0.0.1"]


@pytest.mark.parametrize("headers", [{}, {"x-api-key": "wrong"}])
async def test_the_endpoint_serves_nobody_else(project, model, worker, headers):
    async with mid_reply(project, model, worker) as cli:
        address = cli.environ()["ANTHROPIC_BASE_URL"].removeprefix("http://")
        with closing(http.client.HTTPConnection(address)) as connection:
            connection.request("POST", "/v1/messages", headers=headers)
            assert connection.getresponse().status == 401
        assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("step", "timeout"),
    [
        ("Done.", 60),
        ({"call": "transfer_to_b"}, 60),
        ({"error": 400}, 60),
        ({"delay": 3600}, 0.1),
        ({"delay": 3600}, 2),
    ],
    ids=["answer", "handoff", "failure", "cancelled while starting", "cancelled while waiting"],
)
async def test_a_turn_leaves_nothing_behind(fleet, model, worker, machine, step, timeout):
    model.play({"a": [step], "b": ["Done."]})
    await fleet.run("Go.", timeout=timeout)
    await until(lambda: not worker.children() and not list((machine / "tmp").glob("commonadk-claude-*")))
    assert not [c for c in worker.net_connections() if c.status == psutil.CONN_LISTEN]


async def test_a_cli_that_dies_fails_only_its_turn(fleet, model, worker):
    model.play({"a": [{"when": "Wait", "delay": 3600}, "Fine."]})
    running = asyncio.create_task(fleet.run("Wait."))
    await until(lambda: model.in_flight)
    [cli] = worker.children()
    home = Path(cli.cwd())
    cli.kill()
    assert (await running).error.startswith("agent a (claude): ")
    await until(lambda: not model.in_flight and not home.exists())
    assert (await fleet.run("Again.")).final_text == "Fine."


@pytest.mark.parametrize("alias", ALIASES)
async def test_an_alias_reaches_the_provider_as_an_id(fleet, model, alias):
    model.play({alias: [{"say": "Done."} | USAGE]})
    result = await fleet.run("Go.", agent=alias)
    assert model.requests[0].body["model"].startswith(f"claude-{alias}-")
    assert result.totals["llm_calls"]["cost_usd"] > 0


@pytest.mark.parametrize("name", ["claude-opus-4-0", "claude-3-haiku-20240307", "claude-sonnet-4-5-20250929"])
async def test_an_id_is_not_replaced(fleet, model, name):
    model.play({"a": ["Done."]})
    (await fleet.run("Go.", model=f"anthropic/{name}")).raise_for_status()
    assert model.requests[0].body["model"] == name


async def test_each_call_has_the_sdks_price_even_before_a_handoff(fleet, model):
    model.play({"a": [{"call": "ping"} | USAGE, {"call": "transfer_to_b"} | USAGE], "b": [{"say": "Done."} | USAGE]})
    result = await fleet.run("Go.", model="anthropic/opus")  # a name that the price table lacks
    costs = [event.cost_usd for event in events_of(result, LLMCall)]
    assert costs[0] > 0
    assert costs == [costs[0]] * 3


async def test_the_sdks_price_stops_a_turn(fleet, model):
    model.play({"a": [{"call": "ping", "repeat": True, "usage": {"input": 900_000, "output": 1_000_000}}]})
    assert "`max_cost_usd`" in (await fleet.run("Go.", model="anthropic/opus")).error
    assert len(model.requests) == 1


async def test_an_unknown_model_has_no_cost(fleet, model):
    model.play({"a": [{"say": "Done."} | USAGE]})
    result = await fleet.run("Go.", model="anthropic/claude-unheard-of")
    assert (result.final_text, [event.cost_usd for event in events_of(result, LLMCall)]) == ("Done.", [None])


async def test_a_full_context_is_the_providers_business(fleet, model):
    model.play({"a": [{"call": "ping", "usage": {"input": 900_000, "output": 1}}, "${ping}"]})
    assert (await fleet.run("Go.", model="anthropic/claude-haiku-4-5")).final_text == "pong"
    assert len(model.requests) == 2
