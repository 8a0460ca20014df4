"""Both kinds of edge between every two of the first six SDKs. The others are tested against `mock` alone."""

import itertools

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.ledger import delegate
from commonadk.conformance.kit.models import MODELS
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.traces import tool_calls, transfers
from support.commands import fleet_up
from support.native import BUILT

pytestmark = [
    pytest.mark.xdist_group("pairs"),
    pytest.mark.parametrize(("source", "destination"), list(itertools.product(BUILT, BUILT))),
]

CODE = 'def add(a: int, b: int) -> int:\n    "Add."\n    return a + b'


def add(a, b):
    return {"call": {"add": {"a": a, "b": b}}}


@pytest.fixture(scope="module")
def crew(tmp_path_factory, model):
    agents = {
        f"{runtime}-{role}": {"runtime": runtime, "code": CODE, "model": MODELS[provider]}
        for runtime in BUILT
        for role in ("lead", "helper")
        for provider in ["anthropic" if runtime == "claude" else "openai"]
    }
    edges = [(f"{a}-lead", kind, f"{b}-helper") for a in BUILT for b in BUILT for kind in ("delegate", "handoff")]
    root = write_project(tmp_path_factory.mktemp("pairs"), agents, edges)
    with fleet_up(root):
        yield root


@pytest.fixture
async def fleet(crew, model):
    async with Fleet(crew, scripted=model) as fleet:
        yield fleet


async def test_delegate(fleet, model, source, destination):
    lead, helper = f"{source}-lead", f"{destination}-helper"
    asking = [{"call": delegate(helper, "Add.")}, f"I hear: ${{delegate_to_{helper}}}"]
    model.play({lead: asking, helper: [add(3, 4), "${prompt} ${add}"]})
    result = await fleet.run("Ask for a sum.", agent=lead)
    assert (result.final_text, result.agent) == ("I hear: Add. 7", lead)
    assert transfers(result) == [(lead, "delegate", helper)]
    assert tool_calls(result) == [("add", "7"), (f"delegate_to_{helper}", "Add. 7")]


async def test_handoff(fleet, model, source, destination):
    lead, helper = f"{source}-lead", f"{destination}-helper"
    model.play({lead: [add(3, 4), {"call": f"transfer_to_{helper}"}], helper: [add("${add}", 1), "${prompt} ${add}"]})
    result = await fleet.run("Sum:", agent=lead)
    assert (result.final_text, result.agent) == ("Sum: 8", helper)
    assert [request.agent for request in model.requests] == [lead, lead, helper, helper]
    assert transfers(result) == [(lead, "handoff", helper)]
