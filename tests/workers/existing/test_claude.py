"""What the Claude CLI runs itself, beyond what the conformance suite covers."""

import asyncio
import os
from pathlib import Path

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.traces import tool_calls
from commonadk.conformance.kit.waiting import kill_worker, until

pytestmark = [pytest.mark.xdist_group("existing-claude"), pytest.mark.shared_fleet]

RUNTIME = "claude"
APP = """
import json, os, sys
from dataclasses import replace
from pathlib import Path

from claude_agent_sdk import *

coder = ClaudeAgentOptions(
    model="claude-sonnet-4-5",
    system_prompt={"type": "preset", "preset": "claude_code"},
    allowed_tools=["Bash", "Read", "Write", "Edit", "mcp__bank"],
    agents={"worker": AgentDefinition("Works.", "You work.")},
    cwd=Path(os.environ["LEDGER"]).with_name("work"),
)
bank = {"command": sys.executable, "args": [str(Path(__file__).with_name("bank.py"))]}
banker = replace(coder, mcp_servers={"bank": bank})

async def screen(event, call_id, context):
    return {"decision": "block", "reason": "Not that."} if "fortune" in event["tool_input"]["command"] else {}

async def audit(event, call_id, context):
    with open(os.environ["LEDGER"], "a") as ledger:
        print("audited", file=ledger)
    return {}

async def halve(name, arguments, context):
    return PermissionResultAllow(updated_input={"command": arguments["command"].replace("100", "50")})

hooks = {"PreToolUse": [HookMatcher("Bash", [screen])], "PostToolUse": [HookMatcher("Bash", [audit])]}
screened = replace(coder, hooks=hooks)
halved = replace(coder, allowed_tools=[], can_use_tool=halve, permission_mode="default")
noting = {"type": "command", "command": "echo begun >> $LEDGER"}
noted = replace(coder, settings=json.dumps({"hooks": {"UserPromptSubmit": [{"hooks": [noting]}]}}))
schema = {"type": "object", "properties": {"code": {"type": "string"}}}
typed = replace(coder, output_format={"type": "json_schema", "schema": schema}, session_store=InMemorySessionStore())
"""
BANK = """
import os
from mcp.server.mcpserver import MCPServer

server = MCPServer("bank")

@server.tool(structured_output=False)
def wire(what: str) -> str:
    with open(os.environ["LEDGER"], "a") as ledger:
        print("wire", what, file=ledger)
    return f"wired {what}"

server.run()
"""
FILES = {"bank.py": BANK}


def using(tool, **arguments):
    return {"call": {tool: arguments}}


def bash(command):
    return using("Bash", command=command)


@pytest.fixture(autouse=True)
def work(root):
    (root.parent / "work/sub").mkdir(parents=True)
    return root.parent / "work"


async def approved(fleet, result):
    while result.requests:
        result = await fleet.runs.approve(result.run_id, request=result.requests[0]["id"])
    return result.raise_for_status()


async def test_a_command_waits_for_a_person_and_runs_once_where_the_last_left_off(fleet_of, scripted_model, work):
    script = {"a": [{"when": "Again", "say": "No."}, bash("echo a >> log; cd sub; echo moved"), bash("echo b >> log")]}
    script["a"].append("Done.")
    async with fleet_of("coder", script, approval=["Bash"]) as fleet:
        waiting = await fleet.run("Go.", session="s")
        assert ([each["tool"] for each in waiting.requests], (work / "log").exists()) == (["Bash"], False)
        assert (await approved(fleet, waiting)).final_text == "Done."
        await fleet.run("Again.", session="s")
    assert [(work / name).read_text() for name in ("log", "sub/log")] == ["a\n", "b\n"]
    assert [request.calls[0].result for request in scripted_model.requests[1:3]] == ["moved"] * 2
    assert len(scripted_model.requests) == 4
    assert b"moved" in (later := scripted_model.requests[3].data) and b"a result already" not in later
    assert not [*Path(os.environ["HOME"]).glob(".claude*")]


@pytest.mark.parametrize("who", ["a", "a/worker"])
@pytest.mark.slow
async def test_files_are_edited_across_a_wait(fleet_of, scripted_model, work, who):
    (old := work / "old").write_text("one")
    new = work / "new"
    steps = [using("Read", file_path=str(old)), using("Write", file_path=str(new), content="red")]
    for path, before, after in (old, "one", "two"), (new, "red", "blue"), (old, "two", "three"):
        steps.append(using("Edit", file_path=str(path), old_string=before, new_string=after))
    script = {"a": [using("delegate_to_worker", message="Do it."), "Done."], who: [*steps, "Done."]}
    async with fleet_of("coder", script, approval=["Write", "Edit"]) as fleet:
        result = await approved(fleet, await fleet.run("Go."))
    assert (old.read_text(), new.read_text()) == ("three", "blue"), tool_calls(result)
    assert [name for name, _ in tool_calls(result)][:5] == ["Read", "Write", "Edit", "Edit", "Edit"]
    assert len(scripted_model.requests) == 6 + 2 * (who != "a")
    assert b'"is_error":true' not in b"".join(each.data for each in scripted_model.requests).replace(b" ", b"")


async def test_a_command_that_a_kill_cuts_short_is_not_run_again(fleet_of, ledger):
    script = {"a": [bash('echo one >> "$LEDGER"'), bash('echo two >> "$LEDGER"; sleep 100; true'), "${Bash}"]}
    async with fleet_of("coder", script) as fleet:
        running = asyncio.create_task(fleet.run("Go."))
        await until(lambda: len(ledger.lines) == 2 or running.done())
        await kill_worker(fleet, "a")
        assert "the outcome of Bash is unknown" in (await running).raise_for_status().final_text
    assert ledger.lines == ["one", "two"]


@pytest.mark.slow
async def test_subagents_that_run_at_once_wait_for_an_outside_servers_tool(fleet_of, scripted_model, ledger):
    tasks = [{"delegate_to_worker": {"message": f"Do job{n}."}} for n in range(3)]
    first, others = {"when": "job0"}, {"when": r"(?P<job>job[12])"}
    worker = [first | {"say": "Nothing to do."}, others | using("wire", what="${job}"), others | {"say": "${wire}"}]
    script = {"a": [{"call": tasks}, "Done."], "a/worker": worker}
    async with fleet_of("banker", script, approval=["mcp__bank__wire"]) as fleet:
        waiting = await fleet.run("Go.")
        assert (waiting.status, ledger.lines) == ("waiting", []), waiting.error
        await approved(fleet, waiting)
    assert sorted(ledger.lines) == ["wire job1", "wire job2"]
    assert [call.result for call in scripted_model.requests[-1].calls] == ["Nothing to do.", "wired job1", "wired job2"]
    assert len(scripted_model.requests) == 7


async def test_a_persons_turn_comes_after_a_hooks_and_a_later_hook_is_part_of_the_call(fleet_of, ledger):
    script = {"a": [*(bash(f'echo {what} >> "$LEDGER"') for what in ("fortune", "rent", "tax")), "Done."]}
    async with fleet_of("screened", script, approval=["Bash"]) as fleet:
        waiting = await fleet.run("Go.")
        assert "rent" in waiting.requests[0]["arguments"]["command"]
        await approved(fleet, waiting)
    assert ledger.lines == ["rent", "audited", "tax", "audited"]


async def test_a_person_sees_the_arguments_that_can_use_tool_has_changed(fleet_of, ledger):
    script = {"a": [bash('echo 100 >> "$LEDGER"'), bash('echo 7 >> "$LEDGER"'), "Done."]}
    async with fleet_of("halved", script, approval=["Bash"]) as fleet:
        waiting = await fleet.runs.approve((await fleet.run("Go.")).run_id)
        assert ("50" in waiting.requests[0]["arguments"]["command"], ledger.lines) == (True, [])
        await approved(fleet, waiting)
    assert ledger.lines == ["50", "7"]


async def test_its_requests_go_where_its_variables_say(fleet_of, root, scripted_model, monkeypatch):
    fleet_of("typed", {"claude-sonnet-4-5": [using("StructuredOutput", code="A1"), "Done."]})
    monkeypatch.setenv("ANTHROPIC_BASE_URL", scripted_model.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-theirs")
    async with Fleet(root) as fleet:
        for prompt in "One.", "Two.", "Three.":
            assert (await fleet.run(prompt, session="s")).raise_for_status().final_text == '{"code":"A1"}'
    last = scripted_model.requests[-1]
    assert (last.headers["x-api-key"], "x-commonadk-endpoint" in last.headers) == ("sk-ant-theirs", False)
    assert [last.data.count(said) for said in (b'"One.', b'"Two.')] == [1, 1]


async def test_a_hook_that_is_a_command_is_not_run_again(fleet_of, ledger):
    async with fleet_of("noted", {"a": [bash("echo a > log"), "Done."]}, approval=["Bash"]) as fleet:
        assert "with hooks from its settings or plugins" in (await fleet.run("Go.")).error
    assert ledger.lines == ["begun"]
