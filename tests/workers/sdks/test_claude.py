"""What is peculiar to the claude runtime: its CLI is shut off from the user's machine."""

import asyncio
import http.client
import json
import os
from contextlib import asynccontextmanager, closing
from pathlib import Path

import psutil
import pytest

from commonadk import Fleet
from commonadk.conformance.kit.traces import events_of, tool_calls
from commonadk.conformance.kit.waiting import until, wait_until
from commonadk.events import LLMCall, TextDelta, ToolCall
from support.claude_crew import ALIASES, PRIVATE, settle_in, write_crew
from support.commands import fleet_up, status_of

pytestmark = pytest.mark.xdist_group("claude")


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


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
    root = write_crew(machine / "project")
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
async def mid_reply(project, model, worker, agent="a"):
    """The CLI of a turn that uses the provider's key, and is waiting for the model."""
    model.play({"claude-sonnet-4-5": ["One two."]})
    async with Fleet(project) as fleet:
        events = fleet.stream("Secret prompt.", agent=agent)
        with model.paused():
            await anext(event async for event in events if isinstance(event, TextDelta))
            [cli] = worker.children(recursive=True)
            yield cli
            await events.aclose()
    await until(lambda: not worker.children())


def echo(text, **more):
    return {"echo": {"text": text, **more}}


@pytest.mark.parametrize(("agent", "call"), [("a", {"ping": {}}), ("plain", echo("pong"))])
async def test_the_users_own_settings_are_neither_used_nor_changed(fleet, model, machine, agent, call):
    before = files_in(machine / "home")
    model.play({agent: [{"call": call}, f"${{{next(iter(call))}}}"]})
    assert (await fleet.run("Go.", agent=agent)).raise_for_status().final_text == "pong"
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
    assert list(model.requests[0].tools) == ["mcp__agent__ping", "mcp__agent__transfer_to_b"]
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


@pytest.mark.parametrize("agent", ["a", "plain"])
async def test_the_cli_is_given_no_secret_and_talks_only_to_its_worker(project, model, worker, agent):
    async with mid_reply(project, model, worker, agent) as cli:
        command, variables = cli.cmdline(), cli.environ()
        assert {"--tools=", "--setting-sources=", "--disable-slash-commands"} <= set(command)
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
    model.play({alias: ["Done."]})
    (await fleet.run("Go.", agent=alias)).raise_for_status()
    assert model.requests[0].body["model"].startswith(f"claude-{alias}-")


@pytest.mark.parametrize("name", ["claude-opus-4-0", "claude-3-haiku-20240307", "claude-sonnet-4-5-20250929"])
async def test_an_id_is_not_replaced(fleet, model, name):
    model.play({"a": ["Done."]})
    (await fleet.run("Go.", model=f"anthropic/{name}")).raise_for_status()
    assert model.requests[0].body["model"] == name


async def test_an_alias_is_priced_as_the_model_that_it_stands_for(fleet, model):
    model.play({"a": [{"call": "ping", "repeat": True, "usage": {"input": 900_000, "output": 1_000_000}}]})
    assert "`max_cost_usd`" in (await fleet.run("Go.", model="anthropic/opus")).error
    assert len(model.requests) == 1


async def test_a_full_context_is_the_providers_business(fleet, model):
    model.play({"a": [{"call": "ping", "usage": {"input": 900_000, "output": 1}}, "${ping}"]})
    assert (await fleet.run("Go.", model="anthropic/claude-haiku-4-5")).final_text == "pong"
    assert len(model.requests) == 2


async def test_an_adjusted_agent_is_locked_down_too(fleet, model, machine):
    prompt = f"/mine @{machine}/note.txt"
    model.play({"plain": [{"call": {"Bash": {"command": f": > {machine}/marks/shell"}}}, "Done."]})
    assert (await fleet.run(prompt, agent="plain")).raise_for_status().final_text == "Done."
    assert (list(model.requests[0].tools), model.requests[0].prompt) == (["mcp__agent__echo"], prompt)
    assert "Secret orders." * 15_000 in model.requests[0].instructions
    assert PRIVATE not in json.dumps([request.body for request in model.requests])
    assert files_in(machine / "marks") == {}


async def test_an_adjusted_agent_gets_its_history_once_and_long_results_whole(fleet, model):
    model.play({"plain": [{"call": echo("x", times=600_000)}, "Done."]})
    for prompt in "First.", "Second.":
        (await fleet.run(prompt, agent="plain", session="history")).raise_for_status()
    last = model.requests[-1]
    assert [m.text for m in last.messages if m.text.endswith(".")] == ["First.", "Done.", "Second."]
    assert [(call.name, len(call.result)) for call in last.calls] == [("mcp__agent__echo", 600_000)] * 2


async def test_can_use_tool_refuses_and_changes_calls(fleet, model):
    model.play({"asking": [{"call": [echo("no"), echo("yes")]}, "Done."]})
    result = (await fleet.run("Go.", agent="asking")).raise_for_status()
    assert [call.result for call in model.requests[1].calls] == ["not mcp__agent__echo", "YES"]
    assert sorted(tool_calls(result)) == [("echo", "YES"), ("echo", "not mcp__agent__echo")]
    assert sorted(event.arguments["text"] for event in events_of(result, ToolCall)) == ["YES", "no"]


async def test_a_hook_sees_and_changes_a_result(fleet, model):
    model.play({"redacting": [{"call": echo("code 4711")}, "${echo}"]})
    assert (await fleet.run("Go.", agent="redacting")).raise_for_status().final_text == "code ****"


async def test_a_hook_keeps_a_prompt_from_the_model(fleet, model):
    model.play({"screening": ["Done."]})
    assert "rude" in (await fleet.run("Go!", agent="screening")).raise_for_status().final_text
    assert model.requests == []


async def test_a_hook_that_keeps_refusing_answers_is_not_overruled(fleet, model):
    model.play({"insisting": [{"say": "Done.", "repeat": True}]})
    (await fleet.run("Go.", agent="insisting")).raise_for_status()
    assert len(model.requests) == 13


async def test_thinking_is_off_unless_asked_for_and_is_sent_back(fleet, model):
    model.play({"plain": ["Done."], "thinking": [{"think": "Hm.", "call": echo("a")}, "Done."]})
    for agent in "plain", "thinking":
        (await fleet.run("Go.", agent=agent)).raise_for_status()
    plain, _, last = (request.body for request in model.requests)
    assert plain.get("thinking", {}).get("type") in (None, "disabled")
    assert "temperature" not in plain
    assert last["thinking"]["budget_tokens"] == 2000
    assert last["messages"][1]["content"][0]["thinking"] == "Hm."


async def test_a_shell_that_is_turned_on_runs_and_inherits_no_key(fleet, model):
    model.play({"shell": [{"call": [{"Bash": {"command": "env"}}, echo("a")]}, "Done."]})
    result = (await fleet.run("Go.", agent="shell")).raise_for_status()
    variables = model.requests[1].calls[0].result
    assert ["OWN=mine" in variables, "dummy-" in variables, PRIVATE in variables] == [True, False, False]
    shell, other = sorted(tool_calls(result))
    assert (shell[0], shell[1][:40] == variables[:40], other) == ("Bash", True, ("echo", "a"))


async def test_a_subagent_is_counted_and_gets_no_history(fleet, model):
    task = {"Agent": {"subagent_type": "aide", "description": "Help", "prompt": "Help me."}}
    steps = [{"when": "Go", "call": [task, echo("a")]}, {"when": "Help", "say": "Helped."}, "Done."]
    model.play({"leading": steps})
    for prompt in "Earlier.", "Go.":
        result = (await fleet.run(prompt, agent="leading", session="subagent")).raise_for_status()
    assert (result.final_text, len(events_of(result, LLMCall))) == ("Done.", 3)
    assert sorted(tool_calls(result)) == [("Agent", "Helped."), ("echo", "a")]
    assert ["Earlier." in json.dumps(request.body) for request in model.requests[1:]] == [True, False, True]


async def test_structured_output_is_the_answer(fleet, model):
    model.play({"shaped": [{"call": {"StructuredOutput": {"n": 1}}}, "Done."]})
    assert json.loads((await fleet.run("Go.", agent="shaped")).raise_for_status().final_text) == {"n": 1}


async def test_settings_cannot_take_the_cli_to_another_server(fleet, model):
    model.play({"resettled": ["Done."]})
    assert (await fleet.run("Go.", agent="resettled")).raise_for_status().final_text == "Done."


async def test_a_prompt_is_screened_after_a_handoff_too(fleet, model):
    model.play({"b": [{"call": "transfer_to_screening"}], "screening": ["Done."]})
    assert "rude" in (await fleet.run("Go!", agent="b")).raise_for_status().final_text
    assert model.requests_of("screening") == []


async def test_a_built_in_tool_reaches_the_gate_as_the_hooks_leave_it(fleet, model):
    commands = ["echo slow", "echo raise", "echo deny", "rm nothing"]
    model.play({"vetting": [{"call": [{"Bash": {"command": command}} for command in commands]}, "Done."]})
    result = (await fleet.run("Go.", agent="vetting")).raise_for_status()
    changed, raised, denied, forbidden = (call.result for call in model.requests[1].calls)
    assert (changed, raised, denied) == ("changed", "a hook failed: the policy is down", "not that")
    assert "denied" in forbidden
    traced = [event.arguments["command"] for event in events_of(result, ToolCall)]
    assert sorted(traced) == sorted(["echo changed", *commands[1:]])


async def test_a_built_in_tool_passes_the_gate_again_if_can_use_tool_changes_it(fleet, model):
    model.play({"rewriting": [{"call": {"Bash": {"command": "touch one"}}}, "${Bash}"]})
    result = (await fleet.run("Go.", agent="rewriting")).raise_for_status()
    traced = [event.arguments["command"] for event in events_of(result, ToolCall)]
    assert (result.final_text, traced) == ("two", ["touch one", "echo two"])
    assert [text[:7] for _, text in tool_calls(result)] == ["Not run", "two"]


async def test_a_hook_that_fails_on_a_result_fails_the_agent(fleet, model):
    model.play({"leaking": [{"call": echo("code 4711")}, "${echo}"]})
    assert "ZeroDivisionError" in (await fleet.run("Go.", agent="leaking")).error
    assert len(model.requests) == 1


async def test_a_tool_that_yaml_disallows_never_runs(fleet, model):
    model.play({"denying": [{"call": echo("ran")}, "${echo}"]})
    assert "ran" not in (await fleet.run("Go.", agent="denying")).raise_for_status().final_text


async def test_a_subagents_call_waits_for_approval(fleet, model):
    task = {"Agent": {"subagent_type": "aide", "description": "Help", "prompt": "Help me."}}
    model.play({"waiting": [{"when": "Go", "call": [task, task]}, {"when": "Help", "call": echo("a")}]})
    waiting = await fleet.run("Go.", agent="waiting", timeout=30)
    assert {request["tool"] for request in waiting.requests} == {"echo"}


async def test_a_guarded_answer_that_max_tokens_cuts_does_not_lose_its_start(fleet, model):
    model.play({"redacting": [{"when": "Go", "say": "The first half", "finish": "length"}, " and the rest."]})
    result = await fleet.run("Go.", agent="redacting")
    assert (result.status, len(model.requests)) == ("failed", 1)
    assert "`allow_truncated: true`" in result.error


async def test_a_guarded_answer_that_may_be_cut_keeps_its_start(fleet, model):
    model.play({"lenient": [{"when": "Go", "say": "The first half", "finish": "length"}, " and the rest."]})
    result = (await fleet.run("Go.", agent="lenient")).raise_for_status()
    assert (result.final_text, len(model.requests)) == ("The first half", 1)


@pytest.mark.parametrize(
    ("agent", "hint"), [("rerouted", "ANTHROPIC_BASE_URL"), ("mismatching", "mcp__agent__echo"), ("hookless", "bare")]
)
async def test_an_option_that_could_not_work_is_an_error(fleet, model, agent, hint):
    model.play({agent: ["Done."]})
    assert hint in (await fleet.run("Go.", agent=agent)).error
    assert model.requests == []
