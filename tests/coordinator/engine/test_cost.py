"""The limits on tokens and cost."""

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from commonadk import Fleet
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.traces import events_of
from commonadk.engine.limits.prices import listed_cost_usd
from commonadk.errors import InvalidRequest
from commonadk.events import LLMCall
from commonadk.scripted.script import ScriptedReply
from commonadk_protocol.messages import Usage
from support.provider import Provider

pytestmark = [pytest.mark.xdist_group("cost"), pytest.mark.shared_fleet]

USAGE = {"usage": {"input": 600, "output": 400}}  # 0.0055 dollars on gpt-4o
ASK = {"call": {"delegate_to_b": {"message": "Go."}}}


def crew(root, **config):
    return write_project(root, {"a": {}, "b": {}}, [("a", "delegate", "b")], **config)


@pytest.mark.parametrize(("limit", "value"), [("max_tokens", 2500), ("max_cost_usd", 0.0165)])
async def test_a_limit_stops_a_run_with_its_delegates_counted(root, scripted_model, limit, value):
    scripted_model.play({"a": [ASK | USAGE | {"repeat": True}], "b": [{"say": "Hi."} | USAGE]})
    async with Fleet(crew(root, limits={limit: value}), scripted=scripted_model) as fleet:
        result = await fleet.run("Go.")
    assert result.error.startswith(f"the run reached `{limit}` ({value}) at a -> b")
    assert len(scripted_model.requests) == 3


async def test_an_answer_that_is_paid_for_is_kept_and_unknown_usage_is_warned_of(root, scripted_model):
    scripted_model.play({"a": [ASK | {"usage": None}, "Done."], "b": [{"usage": None}]})
    notices = []
    async with Fleet(crew(root, limits={"max_tokens": 1}), scripted=scripted_model, on_notice=notices.append) as fleet:
        assert (await fleet.run("Go.")).final_text == "Done."
    assert sum("reported no usage" in notice for notice in notices) == 1


async def test_a_cap_on_cost_needs_a_price(root):
    async with Fleet(crew(root, limits={"max_cost_usd": 1}, default_model="openai/unheard-of")) as fleet:
        with pytest.raises(InvalidRequest, match="needs a price for openai/unheard-of"):
            await fleet.run("Go.")


async def test_on_claude_a_cap_stops_a_run_at_the_first_call_that_nobody_can_price(root, scripted_model):
    scripted_model.play({"a": [ASK | USAGE]})
    crew(root, limits={"max_cost_usd": 1}, default_model="anthropic/unheard", targets=["claude"])
    async with Fleet(root, scripted=scripted_model) as fleet:
        assert "cannot be kept without a price for anthropic/unheard" in (await fleet.run("Go.")).error
    assert len(scripted_model.requests) == 1


async def test_on_claude_an_alias_has_the_price_of_the_model_that_it_stands_for(root, monkeypatch):
    def step(request):
        steps = [{"call": "ping"}, {"call": "transfer_to_b"}, {"say": "Done."}]
        return ScriptedReply(**steps[len(request.calls)], **USAGE)

    agents = {"a": {"code": 'def ping() -> None:\n    "Ping."'}, "b": {}}
    write_project(root, agents, [("a", "handoff", "b")], default_model="anthropic/opus", targets=["claude"])
    with Provider() as provider:  # the price table lacks that name
        provider.fault = step
        monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
        async with Fleet(root) as fleet:
            costs = [event.cost_usd for event in events_of((await fleet.run("Go.")).raise_for_status(), LLMCall)]
            unknown = await fleet.run("Go.", model="anthropic/claude-unheard-of")
    assert (unknown.final_text, unknown.totals["llm_calls"]["priced_count"]) == ("Done.", 0)
    assert costs[0] > 0
    assert costs == [costs[0]] * 3


def test_listed_models_cost_what_the_library_says():
    """Plain prices are kept as rates, and the library is not asked again."""
    models = [(provider.id, model.id) for provider in get_snapshot().providers for model in provider.models]
    usage = Usage(prompt_tokens=300_007, cached_tokens=1_009, cache_write_tokens=101, completion_tokens=13)
    counts = {"input_tokens": 300_007, "cache_read_tokens": 1_009, "cache_write_tokens": 101, "output_tokens": 13}
    compared = 0
    for provider, name in models[::3]:
        try:
            theirs = genai_prices.calc_price(genai_prices.Usage(**counts), name, provider_id=provider).total_price
        except (LookupError, ValueError):
            continue
        assert listed_cost_usd(provider, name, usage) == pytest.approx(float(theirs), abs=1e-9), name
        compared += 1
    assert compared > 100
