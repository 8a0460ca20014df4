"""What is peculiar to the deepagents runtime: every agent has its harness, which leaves the user's text whole."""

import json

import pytest

from commonadk.conformance.kit.models import MODELS
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.traces import tokens, tool_calls
from support.commands import fleet_up

pytestmark = pytest.mark.xdist_group("deepagents")

BUILT_IN = ("ls", "read_file", "write_file", "task", "execute", "write_todos")
NAMESAKES = "".join(
    f'def {name}(file_path: str) -> str:\n    """Mine."""\n    return "my {name} of " + file_path\n'
    for name in BUILT_IN
)
CODE = '''
def echo(config: str, times: int = 1) -> str:
    """Repeat."""
    return config * times
'''
GUARD = """
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import ToolMessage

@wrap_tool_call
async def refuse(request, handler):
    if request.tool_call["name"] == "echo":
        return ToolMessage("refused", tool_call_id=request.tool_call["id"])
    return await handler(request)

def add(options):
    options["middleware"].append(refuse)

def deny(options):
    from deepagents import FilesystemPermission
    options["permissions"] = [FilesystemPermission(operations=["write"], paths=["/**"], mode="deny")]

def compiled(options):
    from langchain.agents import create_agent
    options["subagents"] = [{"name": "own", "description": "Own.", "runnable": create_agent(options["model"])}]
"""
USAGE = {"usage": {"input": 10, "output": 5}}
CODEX = "openai/gpt-5.2-codex"  # the SDK has further middleware for it


def task(description):
    return {"task": {"description": description, "subagent_type": "general-purpose"}}


def configured(function):
    return {"code": CODE, "files": {"guard.py": GUARD}, "targets": {"deepagents": {"configure": f"guard:{function}"}}}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    agents = {
        "plain": {"code": CODE},
        "namesakes": {"code": NAMESAKES},
        "guarded": configured("add"),
        "denied": configured("deny"),
        "compiled": configured("compiled"),
        "careful": {"code": CODE, "approval": ["echo"]},
    }
    root = write_project(tmp_path_factory.mktemp("project"), agents, targets=["deepagents"])
    with fleet_up(root):
        yield root


async def test_a_long_prompt_and_a_long_result_stay_whole(fleet, model):
    prompt = "word " * 120_000
    model.play({"plain": [{"call": {"echo": {"config": "line\n", "times": 40_000}}}, "Done."]})
    (await fleet.run(prompt)).raise_for_status()
    _, last = model.requests
    assert "You are plain." in last.instructions
    assert {"echo", "read_file", "write_file", "task"} <= set(last.tools)
    assert (last.prompt == prompt, last.calls[0].result == "line\n" * 40_000) == (True, True)


async def test_earlier_arguments_stay_whole(fleet, model):
    path = "x" * 3_000
    model.play({"namesakes": [*[{"call": {"write_file": {"file_path": path}}}] * 15, "Done."]})
    (await fleet.run("Go.", agent="namesakes", model="openai/unheard-of")).raise_for_status()
    assert [call.arguments for call in model.requests[-1].calls] == [{"file_path": path}] * 15


async def test_the_sdk_marks_its_request_for_anthropics_cache(fleet, model):
    model.play({"plain": ["Done."]})
    (await fleet.run("Go.", model=MODELS["anthropic"])).raise_for_status()
    assert "cache_control" in json.dumps(model.requests[0].body)


@pytest.mark.parametrize(("name", "times"), [(CODEX, 1), (MODELS["openai"], 2)])
async def test_a_tool_with_a_built_in_name_is_the_users(fleet, model, name, times):
    model.play({"namesakes": [{"call": [{tool: {"file_path": "/a"}} for tool in BUILT_IN] * times}, "Done."]})
    (await fleet.run("Go.", agent="namesakes", model=name)).raise_for_status()
    assert set(BUILT_IN) <= set(model.requests[0].tools)
    assert [call.result for call in model.requests[1].calls] == [f"my {tool} of /a" for tool in BUILT_IN] * times


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
async def test_a_subagent_shares_the_files_and_the_tools_and_is_counted(fleet, model, project, provider):
    steps = [
        {"when": "Go", "call": {"write_file": {"file_path": "/note.txt", "content": "CODE-4711"}}},
        {"when": "Go", "call": task("Look.")},
        {"when": "Go", "say": "Heard: ${task}"},
        {"when": "Look", "call": [{"read_file": {"file_path": "/note.txt"}}, {"echo": {"config": "ho", "times": 2}}]},
        {"when": "Look", "say": "${echo} ${read_file}"},
    ]
    model.play({"plain": [step | USAGE for step in steps]})
    result = (await fleet.run("Go.", agent="plain", model=MODELS[provider])).raise_for_status()
    assert result.final_text.startswith("Heard: hoho")
    assert "CODE-4711" in result.final_text
    assert sorted(name for name, _ in tool_calls(result)) == ["echo", "read_file", "task", "write_file"]
    assert tokens(result.totals) == (50, 25)
    assert not list(project.rglob("note.txt"))


async def test_a_subagents_call_waits_for_approval(fleet, model):
    steps = [{"when": "Go", "call": task("Look.")}, {"when": "Look", "call": {"echo": {"config": "ho"}}}]
    model.play({"careful": [*steps, "${echo}"]})
    waiting = await fleet.run("Go.", agent="careful")
    assert "echo" not in dict(tool_calls(waiting))
    assert (await fleet.runs.approve(waiting.run_id)).raise_for_status().final_text == "ho"


async def test_the_default_subagent_is_no_way_round_a_guardrail(fleet, model):
    steps = [{"when": "Go", "call": task("Look.")}, {"when": "Go", "say": "${task}"}]
    model.play({"guarded": [*steps, {"call": {"echo": {"config": "ho"}}}, "${echo}"]})
    assert (await fleet.run("Go.", agent="guarded")).raise_for_status().final_text == "refused"


async def test_the_calls_of_parallel_subagents_are_traced_once(fleet, model):
    steps = [{"when": "Go", "call": [task("Look.")] * 4}, {"when": "Go", "say": "Done."}]
    model.play({"plain": [*steps, {"call": {"echo": {"config": "ho"}}}, "${echo}"]})
    result = (await fleet.run("Go.", agent="plain")).raise_for_status()
    assert [outcome for name, outcome in tool_calls(result) if name == "echo"] == ["ho"] * 4


async def test_the_sdk_refuses_two_writes_of_one_file_and_the_turn_goes_on(fleet, model):
    writes = [{"write_file": {"file_path": "/a", "content": content}} for content in ("first", "second")]
    model.play({"plain": [{"call": writes}, {"call": {"read_file": {"file_path": "/a"}}}, "${read_file}"]})
    assert "first" in (await fleet.run("Go.")).raise_for_status().final_text


async def test_the_sdks_permissions_hold(fleet, model):
    model.play({"denied": [{"call": {"write_file": {"file_path": "/a", "content": "x"}}}, "${write_file}"]})
    assert "permission denied" in (await fleet.run("Go.", agent="denied")).raise_for_status().final_text


async def test_a_subagent_whose_tools_cannot_be_gated_is_refused(fleet, model):
    model.play({"compiled": ["Done."]})
    assert "cannot be journalled" in (await fleet.run("Go.", agent="compiled")).error
    assert model.requests == []
