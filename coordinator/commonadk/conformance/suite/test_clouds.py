"""Azure OpenAI, Bedrock and Vertex, and a server that wants headers."""

import json
import re

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.clouds import TOKEN, is_rightly_signed
from commonadk.conformance.kit.ledger import call
from commonadk.conformance.kit.requests import offered, sampling
from commonadk.conformance.kit.traces import tokens
from commonadk.events import LLMCall, TextDelta

from .crew import ADJUSTMENTS, PROVIDERS, RUNTIME
from .outcomes import checks

_ON_VERTEX = "claude-sonnet-4-5@20250929" if RUNTIME.formats.get("vertex") == "anthropic" else "gemini-2.5-pro"
CLOUDS = {
    "azure": ("azure/gpt-4o", "api-key", "dummy-azure-key"),
    "bedrock": (
        "bedrock/eu.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "authorization",
        "AWS4-.*/eu-west-1/bedrock/.*",
    ),
    "vertex": (f"vertex_ai/{_ON_VERTEX}", "authorization", f"Bearer {TOKEN}"),
}
each_cloud = pytest.mark.parametrize(
    "cloud", [pytest.param(name, marks=checks(name)) for name in CLOUDS if name in RUNTIME.formats]
)
pytestmark = checks("errors")


@each_cloud
async def test_a_cloud_runs_a_tool_and_is_streamed_counted_and_priced(crew, model, credentials, cloud):
    label, header, expected = CLOUDS[cloud]
    usage = {"usage": {"input": 1_000, "output": 50}}
    model.play(
        {label.partition("/")[2]: [{"call": {"add": {"a": 3, "b": 4}}} | usage, {"say": "It is ${add}."} | usage]}
    )
    async with Fleet(crew) as fleet:
        events = [event async for event in fleet.stream("Go.", agent="tuned", model=label)]
    assert getattr(events[-1], "final_text", events[-1]) == "It is 7."
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == "It is 7."
    calls = [event for event in events if isinstance(event, LLMCall)]
    assert [(call.model, call.total_tokens, bool(call.cost_usd)) for call in calls] == [(label, 1_050, True)] * 2
    for request in model.requests:
        assert request.format == RUNTIME.formats[cloud]
        assert re.fullmatch(expected, request.headers[header])
        assert sampling(request)["max_tokens"] == 321
        assert cloud != "bedrock" or is_rightly_signed(request)
    assert credentials.metadata_requests == []


@each_cloud
async def test_a_cloud_gets_a_schema_with_all_its_parts(crew, model, cloud):
    label = CLOUDS[cloud][0]
    model.play({label.partition("/")[2]: ["Done."]})
    async with Fleet(crew) as fleet:
        (await fleet.run("Go.", agent="solo", model=label)).raise_for_status()
    schema = json.dumps(offered(model.requests[0], "save")["parameters"])
    assert '"age"' in schema and '"additionalProperties": {"type": "string"}' in schema


@each_cloud
async def test_a_clouds_refusal_is_heard_once(crew, model, cloud):
    label = CLOUDS[cloud][0]
    model.play({label.partition("/")[2]: [{"error": 429, "say": "Slow down."}]})
    async with Fleet(crew) as fleet:
        result = await fleet.run("Go.", agent="solo", model=label)
    assert f"{label} answered 429: Slow down." in result.error
    assert len(model.requests) == 1


@each_cloud
@pytest.mark.parametrize("agent", ["redact_results"] * ("redact_results" in ADJUSTMENTS))
async def test_a_clouds_agent_guards_a_result_after_an_approval(crew, model, cloud, agent):
    label = CLOUDS[cloud][0]
    model.play({label.partition("/")[2]: [call("wire fee"), "${wire}"]})
    async with Fleet(crew) as fleet:
        waiting = await fleet.run("Go.", agent=agent, model=label)
        assert (await fleet.runs.approve(waiting.run_id)).raise_for_status().final_text == "wired ***"


@each_cloud
async def test_a_script_stands_in_for_a_cloud(fleet, model, cloud):
    model.play({"solo": [{"call": "secret_code"}, {"say": "${secret_code}", "usage": {"input": 9, "output": 1}}]})
    result = (await fleet.run("Go.", agent="solo", model=CLOUDS[cloud][0])).raise_for_status()
    assert result.final_text == "CODE-4711"
    assert tokens(result.totals)[1] == 2


@checks("compatible")
@pytest.mark.parametrize("name", ["local/any"] * ("compatible" in PROVIDERS))
async def test_a_providers_headers_are_sent_with_their_variables(crew, model, name):
    model.play({"any": ["Done."]})
    async with Fleet(crew) as fleet:
        (await fleet.run("Go.", agent="bare", model=name)).raise_for_status()
    assert model.requests[0].headers["x-team"] == "of dummy-team"
