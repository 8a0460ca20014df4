"""`model: [first, backup]`."""

import json

import pytest

from commonadk import Trace
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.traces import events_of
from commonadk.events import LLMCall, ModelSwitched

pytestmark = pytest.mark.xdist_group("backups")

FIRST, SECOND, THIRD = "openai/gpt-4o", "anthropic/claude-sonnet-4-5", "gemini/gemini-2.5-flash"
TOOLS = '''
import itertools
_paid = itertools.count(1)

def pay() -> int:
    """Pay."""
    return next(_paid)
'''
TOO_LONG = {"error": 400, "say": "prompt is too long: 210000 tokens > 200000 maximum"}


@pytest.fixture(scope="module")
def project(folder):
    agents = {
        "clerk": {"code": TOOLS, "model": [FIRST, SECOND, THIRD]},
        "careful": {"code": TOOLS, "approval": ["pay"]},
        "other": {},
    }
    settings = {"default_model": [FIRST, SECOND], "limits": {"retry_for": 0.2}}
    return write_project(folder / "common", agents, [("clerk", "handoff", "other")], **settings)


def switches(result):
    return [(event.from_model, event.to_model) for event in events_of(result, ModelSwitched)]


@pytest.mark.parametrize(
    "fault",
    [
        {"error": 429},
        {"error": 429, "say": "You exceeded your current quota (insufficient_quota)"},
        {"error": 503},
        {"say": "Half a reply", "finish": "broken"},
        TOO_LONG,
        {"error": 400, "say": "This model's maximum context length is 128000 tokens."},
        {"error": 400, "say": "The input token count (1200000) exceeds the maximum number of tokens allowed"},
    ],
)
async def test_a_turn_goes_on_with_the_backup_and_repeats_no_tool(fleet, model, fault):
    model.play({"clerk": [{"call": "pay"}, fault | {"model": FIRST}, "Paid ${pay}."]})
    result = await fleet.run("Go.")
    assert [request.model for request in model.requests] == ["gpt-4o", "gpt-4o", "claude-sonnet-4-5"]
    assert result.final_text == f"Paid {model.requests[1].calls[0].result}."
    assert result.totals["tool_calls"]["count"] == 1
    assert switches(result) == [(FIRST, SECOND)]
    assert events_of(result, LLMCall)[-1].model == SECOND


@pytest.mark.parametrize("fault", [{"error": 401}, {"error": 400, "say": "Bad schema."}, {"finish": "blocked"}])
async def test_a_fault_that_needs_a_person_is_not_hidden_by_a_backup(fleet, model, fault):
    model.play({"clerk": [fault | {"model": FIRST}, "Fine."]})
    result = await fleet.run("Go.")
    assert (result.status, switches(result), len(model.requests)) == ("failed", [], 1)


async def test_it_waits_only_once_all_have_failed_and_then_skips_one_that_is_too_small(fleet, model):
    model.play({"clerk": [TOO_LONG | {"model": FIRST}, {"error": 503}]})
    result = await fleet.run("Go.")
    assert switches(result) == [(FIRST, SECOND), (SECOND, THIRD), (THIRD, SECOND), (SECOND, THIRD)]
    assert "limits.retry_for" in result.error
    model.play({"clerk": ["Back."]})
    assert (await fleet.runs.resume(result.run_id)).final_text == "Back."
    assert model.requests[0].model == "gpt-4o"


async def test_a_conversation_that_no_model_takes_fails_with_the_cause(fleet, model):
    model.play({"clerk": [TOO_LONG]})
    assert f"{THIRD} answered 400: prompt is too long" in (await fleet.run("Go.")).error
    assert len(model.requests) == 3


async def test_the_backup_lasts_through_a_wait_and_not_beyond_its_turn(fleet, model):
    model.play(
        {
            "careful": [
                {"error": 503, "model": FIRST},
                {"call": "pay", "model": SECOND},
                {"say": "Done.", "model": SECOND},
            ]
        }
    )
    waiting = await fleet.run("Go.", agent="careful")
    assert switches(await fleet.runs.approve(waiting.run_id)) == [(FIRST, SECOND)]
    model.play({"clerk": [{"error": 503, "model": FIRST}, {"call": "transfer_to_other"}], "other": ["Hello."]})
    await fleet.run("Go.")
    assert model.requests_of("other")[0].model == "gpt-4o"


async def test_a_trace_has_the_switch_and_only_then_a_newer_format(fleet, model):
    for replies, version in (["Fine."], 1), ([{"error": 429, "say": "Slow down.", "model": FIRST}, "Fine."], 2):
        model.play({"clerk": replies})
        written = (await fleet.run("Go.")).trace.to_json()
        assert json.loads(written)["format_version"] == version
    [switch] = (event for event in Trace.from_json(written).events if isinstance(event, ModelSwitched))
    assert (switch.agent_name, switch.error) == ("clerk", f"{FIRST} answered 429: Slow down.")
