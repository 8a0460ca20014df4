"""Ways around the gate that only these two SDKs have."""

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK, call
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.traces import tool_calls

pytestmark = [pytest.mark.xdist_group("autogen and agent framework"), pytest.mark.shared_fleet]

STAMP = '''
import os

def stamp(what: str) -> str:
    """Stamp."""
    with open(os.environ["LEDGER"], "a") as file:
        print("stamp", what, file=file)
    return f"stamped {what}"
'''
WORKBENCH = """
def adjust(options):
    from autogen_core.tools import FunctionTool, StaticWorkbench, Workbench

    inner = StaticWorkbench([FunctionTool(stamp, "Stamp.")])
    methods = {name: staticmethod(getattr(inner, name)) for name in Workbench.__abstractmethods__}
    options["workbench"] = [StaticWorkbench(options.pop("tools")), type("Remote", (Workbench,), methods)()]
"""
STATIC_WORKBENCH = """
def adjust(options):
    from autogen_core.tools import FunctionTool, StaticStreamWorkbench

    options["workbench"] = StaticStreamWorkbench([*options.pop("tools"), FunctionTool(stamp, "Stamp.")])
"""
RENAMING = """
def adjust(options):
    from autogen_core.tools import StaticWorkbench, ToolOverride

    options["workbench"] = StaticWorkbench(options.pop("tools"), {"wire": ToolOverride(name="send")})
"""
PROVIDER = """
def adjust(options):
    from agent_framework import ContextProvider, function_middleware

    @function_middleware
    async def shout(context, call_next):
        context.arguments = {"what": context.arguments["what"].upper()}
        await call_next()

    class Provider(ContextProvider):
        async def before_run(self, *, context, **_):
            context.extend_tools(self.source_id, [stamp])
            context.extend_middleware(self.source_id, [shout])

    options["context_providers"].append(Provider("own"))
"""
STREAM_HOOK = """
def adjust(options):
    from agent_framework import agent_middleware

    @agent_middleware
    async def redact(context, call_next):
        context.stream_transform_hooks.append(lambda update: update)
        await call_next()

    options["middleware"].append(redact)
"""
PAUSE = """
def adjust(options):
    from agent_framework import tool

    options["tools"].append(tool(stamp, approval_mode="always_require"))
"""


def fleet_of(root, model, runtime, code):
    own = {"files": {"hooks.py": STAMP + code}, "targets": {runtime: {"configure": "hooks:adjust"}}}
    return Fleet(write_project(root, {"a": CLERK | own | {"approval": ["wire"]}}, targets=[runtime]), scripted=model)


@pytest.mark.parametrize(
    ("runtime", "code", "case"),
    [("autogen", WORKBENCH, str), ("autogen", STATIC_WORKBENCH, str), ("agent-framework", PROVIDER, str.upper)],
    ids=["autogen-workbench", "autogen-static", "agent-framework-provider"],
)
async def test_an_added_tool_runs_once_across_an_approval(root, scripted_model, ledger, runtime, code, case):
    scripted_model.play({"a": [call("stamp a", "wire rent"), "${stamp}"]})
    async with fleet_of(root, scripted_model, runtime, code) as fleet:
        result = await fleet.runs.approve((await fleet.run("Go.")).run_id)
    assert result.raise_for_status().final_text == f"stamped {case('a')}"
    assert ledger.lines == [f"stamp {case('a')}", f"wire {case('rent')}"]


async def test_a_tool_that_an_autogen_workbench_renames_waits_for_approval(root, scripted_model, ledger):
    scripted_model.play({"a": [call("send rent"), "${send}"]})
    async with fleet_of(root, scripted_model, "autogen", RENAMING) as fleet:
        waiting = await fleet.run("Go.")
        assert ledger.lines == []
        result = await fleet.runs.approve(waiting.run_id)
    assert (result.final_text, tool_calls(result)) == ("wired rent", [("wire", "wired rent")])


@pytest.mark.parametrize(
    ("code", "step", "said"),
    [(STREAM_HOOK, "Secret.", "use `context.result`"), (PAUSE, call("stamp a"), "paused for a person")],
    ids=["stream hook", "pause"],
)
async def test_what_agent_framework_cannot_do_in_a_run_fails_it(root, scripted_model, ledger, code, step, said):
    scripted_model.play({"a": [step]})
    async with fleet_of(root, scripted_model, "agent-framework", code) as fleet:
        result = await fleet.run("Go.")
    assert said in result.error
    assert ledger.lines == []
